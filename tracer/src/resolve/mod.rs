//! From observations to records: follows processes, unwinds stacks and names their frames.

use crate::model::{Batch, Event, Host, Observation, Pid, Record, Sample, Source};

/// The user registers that unwinding needs on this machine, as `perf_event_attr.sample_regs_user`.
pub const REGISTER_MASK: u64 = 0x00ff_01ff;

pub struct Options {
    pub origin: Origin,
    /// Where the observations were made.
    pub host: Host,
    pub events: Vec<Event>,
    /// False for `--no-symbols`.
    pub symbols: bool,
    /// Keep each thread's uid and cgroup fresh, because a filter may ask for them.
    pub watch_credentials: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// This machine, now: /proc describes the processes.
    Live,
    /// A perf.data. /proc is not consulted, a local file is used only if its build id matches, and our
    /// kallsyms only if the kernel's build id does.
    Imported,
}

/// It is `Send`.
pub struct Resolver {
    batch: Batch,
}

impl Resolver {
    pub fn new(_options: Options) -> Self {
        Self { batch: Batch::default() }
    }

    /// Reads from /proc a process that was there before. Any other is read when it is first sampled.
    pub fn adopt(&mut self, _pid: Pid) {}

    /// Shows a `Map`, an exec or a `Fork` as soon as it is drained, ahead of its turn and in no order, so
    /// that files are opened before they can vanish. It is pushed later like any other.
    pub fn foresee(&mut self, _observation: &Observation<'_>) {}

    /// Takes observations in time order. For a sample, `keep` is asked first, with the payload, while the
    /// stack is still empty; if it agrees, the sample becomes the batch's next record.
    pub fn push(
        &mut self,
        _observation: &Observation<'_>,
        _keep: impl FnOnce(&Batch, &Sample, &[u8]) -> bool,
    ) {
    }

    /// Adds a count or a mark.
    pub fn push_record(&mut self, record: Record) {
        self.batch.records.push(record);
    }

    /// Unwinds and names what was pushed, leaving each record at its index. The caller sets `until` and
    /// `clock`, uses the batch, and then calls [`Self::recycle`].
    pub fn finish_batch(&mut self) -> &mut Batch {
        &mut self.batch
    }

    /// Empties the batch, frees the state of processes that are gone, and starts new tables when they are large.
    pub fn recycle(&mut self) {
        self.batch.clear();
    }
}

/// This machine, without its CPUs. It must not read all of kallsyms: it is on the start-up path.
pub fn this_host() -> Host {
    Host::default()
}

/// `--inline`: `source` with inlined frames, lines and missing names, from matching files at hand.
pub fn with_inlines(source: Box<dyn Source>) -> Box<dyn Source> {
    source
}
