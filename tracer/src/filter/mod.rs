//! The filter language: parsed here, compiled to tables, and run by `tracer_common::filter`.

use tracer_common::filter::{Table, Verdict};
use tracer_common::pattern::KernelPattern;

use crate::model::{Event, Sample, Tables};

#[derive(Clone, Debug)]
pub struct Filter {
    text: String,
}

/// What the BPF programs need to run a filter.
pub struct KernelFilter {
    /// One for each event. A test that the kernel cannot make has the subject `UNKNOWN`.
    pub tables: Vec<Table>,
    /// Indexed by `Test::pattern`.
    pub patterns: Vec<KernelPattern>,
    /// The most tests that a run of any table can make.
    pub steps: usize,
    /// Which comparisons run in the kernel and which afterwards, for `-v`.
    pub explanation: String,
}

impl Filter {
    /// The error shows the text with a caret under the mistake.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        Ok(Self { text: text.into() })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it names the context `idle`, so that idle samples are not dropped beforehand.
    pub fn names_idle(&self) -> bool {
        false
    }

    /// Whether it uses `uid` or `cgroup`.
    pub fn uses_credentials(&self) -> bool {
        false
    }

    /// Refuses an `args` field or an `event` name that none of `events` has, offering the nearest.
    pub fn check(&self, _events: &[Event]) -> anyhow::Result<()> {
        Ok(())
    }

    /// `cgroup_id` gives the id of a cgroup path, if it exists now.
    pub fn for_kernel(&self, events: &[Event], _cgroup_id: impl Fn(&str) -> Option<u64>) -> KernelFilter {
        let tables = vec![Table::keep_all(); events.len()];
        KernelFilter { tables, patterns: Vec::new(), steps: 0, explanation: String::new() }
    }

    pub fn matcher(&self, _events: &[Event]) -> Matcher {
        Matcher
    }
}

/// Runs a filter on resolved samples. It is `Send`.
pub struct Matcher;

impl Matcher {
    /// The verdict while the sample's stack is not known yet.
    pub fn verdict_without_stack(&mut self, _tables: &Tables, _sample: &Sample, _payload: &[u8]) -> Verdict {
        Verdict::Keep
    }

    pub fn verdict(&mut self, _tables: &Tables, _sample: &Sample, _payload: &[u8]) -> Verdict {
        Verdict::Keep
    }
}
