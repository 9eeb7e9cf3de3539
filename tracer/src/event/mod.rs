//! From what the user gives `-e` to what `perf_event_open` needs.

use std::ffi::CString;

use crate::model::{Cpu, Event, Field, FileOffset, Rate};

/// One event to open.
#[derive(Clone, Debug, Default)]
pub struct EventSpec {
    /// `rate` and `call_graph` are still their defaults.
    pub event: Event,
    pub config1: u64,
    pub config2: u64,
    pub precise_ip: u8,
    /// From a `period=` or `freq=` term, which outranks `-c` and `-F`.
    pub rate: Option<Rate>,
    /// The CPUs that have the event's PMU, when not all do.
    pub cpus: Option<Vec<Cpu>>,
    /// `event.perf_type` and `event.perf_config` already name the probe PMU and the return bit.
    pub probe: Option<Probe>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probe {
    User { path: CString, offset: FileOffset },
    Kernel { symbol: CString },
}

/// Every event that the `-e` arguments name, each once: comma lists, globs and sets are expanded.
pub fn parse(_arguments: &[String]) -> anyhow::Result<Vec<EventSpec>> {
    anyhow::bail!("event names are not built yet")
}

/// Plain probes on a function's first instruction and on each instruction that leaves it.
pub struct FunctionProbes {
    pub entry: EventSpec,
    pub exits: Vec<EventSpec>,
}

/// The probes that time `symbol` in `binary`, for `slow(BINARY:SYMBOL)`: one set for each copy of it.
pub fn function_probes(_binary: &str, _symbol: &str) -> anyhow::Result<Vec<FunctionProbes>> {
    anyhow::bail!("probes are not built yet")
}

/// The fields in a tracepoint's `format` file, without the `common_` ones.
pub fn parse_format(_text: &str) -> anyhow::Result<Vec<Field>> {
    anyhow::bail!("tracepoint formats are not built yet")
}

/// `0,2-3,8-`, as users and sysfs write it. An open range ends at `last`.
pub fn parse_cpu_list(_text: &str, _last: Cpu) -> anyhow::Result<Vec<Cpu>> {
    anyhow::bail!("CPU lists are not built yet")
}
