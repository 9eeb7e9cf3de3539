//! This machine's CPUs and NUMA nodes.

use std::fs;
use std::path::Path;

use anyhow::Context;

use crate::event::{MAX_CPU, parse_cpu_list};
use crate::model::Cpu;

/// A file that holds a list such as `0-3,8`.
pub(super) fn read_list(path: impl AsRef<Path>) -> Option<Vec<Cpu>> {
    parse_cpu_list(&fs::read_to_string(path).ok()?, Cpu(MAX_CPU)).ok()
}

fn cpus(state: &str) -> anyhow::Result<Vec<Cpu>> {
    let path = format!("/sys/devices/system/cpu/{state}");
    read_list(&path).with_context(|| format!("cannot read {path}; is sysfs mounted?"))
}

pub fn online() -> anyhow::Result<Vec<Cpu>> {
    cpus("online")
}

/// Those that are online, or could be brought online.
pub fn present() -> anyhow::Result<Vec<Cpu>> {
    cpus("present")
}

/// The NUMA node of a CPU; 0 on a machine without nodes.
pub fn node_of(cpu: Cpu) -> u32 {
    let mut entries =
        fs::read_dir(format!("/sys/devices/system/cpu/cpu{cpu}")).into_iter().flatten().flatten();
    entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()).unwrap_or(0)
}
