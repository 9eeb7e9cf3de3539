//! Drives `tests/workloads/faults.c`, whose page faults give tests an exact answer that no load can change.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::Write;
use std::process::{ChildStdin, Stdio};

use crate::{Child, Cmd, Sample, workload};

/// The options of `tracer record` that sample every page fault.
pub const EVERY_FAULT: [&str; 4] = ["-e", "page-faults", "-c", "1"];
/// The same for user space alone. This spares the recorder the kernel's names, which take a guest a second to read.
pub const USER_FAULTS: [&str; 4] = ["-e", "page-faults:u", "-c", "1"];

/// A running `faults`, whose threads are all stopped at a `wait` or a `hold` step.
pub struct Faults {
    child: Child,
    input: ChildStdin,
    threads: usize,
    stops: Cell<usize>,
}

/// What a thread said when it last stopped.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub pid: i64,
    pub tid: i64,
    /// How many page faults the kernel has charged to it.
    pub faults: u64,
}

impl Faults {
    /// Starts the workload with these steps, and waits until each thread that they name has stopped.
    #[track_caller]
    pub fn start(steps: &str) -> Self {
        Self::start_as(Cmd::new(workload("faults")), steps)
    }

    /// Like [`Self::start`], given the command that runs the workload.
    #[track_caller]
    pub fn start_as(command: Cmd, steps: &str) -> Self {
        let mut child = command.args(steps.split_whitespace()).stdin(Stdio::piped()).spawn();
        let threads = 1 + steps.matches("thread").count();
        let faults = Self { input: child.take_stdin(), child, threads, stops: Cell::new(0) };
        faults.wait_for_stops();
        faults
    }

    /// Lets every thread go on, and waits until each has stopped again.
    #[track_caller]
    pub fn advance(&self) {
        (&self.input).write_all(&vec![b'\n'; self.threads]).expect("the workload is running");
        self.wait_for_stops();
    }

    #[track_caller]
    fn wait_for_stops(&self) {
        self.stops.set(self.stops.get() + self.threads);
        self.child.wait_until("the workload stops", || {
            self.child.stdout().matches('\n').count() >= self.stops.get()
        });
    }

    /// The process id, ready for `-p`.
    pub fn pid(&self) -> String {
        self.child.pid().to_string()
    }

    /// The latest stop of the thread with this name.
    #[track_caller]
    pub fn stop(&self, name: &str) -> Stop {
        let output = self.child.stdout();
        let line = output.lines().rev().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        let numbers =
            line.expect("a thread has that name").split(' ').flat_map(str::parse).collect::<Vec<i64>>();
        Stop { pid: numbers[0], tid: numbers[1], faults: numbers[2].unsigned_abs() }
    }

    pub fn is_running(&self) -> bool {
        self.child.is_running()
    }
}

/// How many faults of `touch` steps each thread name has, as in `alpha=100 beta=200`.
pub fn touches(samples: &[Sample]) -> String {
    let mut counts = BTreeMap::new();
    for sample in samples.iter().filter(|sample| sample.leaf() == Some("touch_pages")) {
        *counts.entry(sample.comm.as_deref().unwrap_or("?")).or_insert(0) += 1;
    }
    counts.iter().map(|(name, count)| format!("{name}={count}")).collect::<Vec<_>>().join(" ")
}
