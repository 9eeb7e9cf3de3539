//! Where encoded blocks go: a file, a pipe, rotating files, a file for each CPU, or the flight recorder.

use std::path::PathBuf;
use std::time::Duration;

use crate::model::{Batch, Description, Source, Timestamp};

pub const DEFAULT_LEVEL: u8 = 3;
pub const DEFAULT_BLOCKS_IN_FLIGHT: usize = 4;

#[derive(Clone, Debug)]
pub struct Options {
    pub destination: Destination,
    /// 0 for no compression.
    pub level: u8,
    pub blocks_in_flight: usize,
    pub layout: Layout,
    pub retention: Retention,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Path(PathBuf),
    Stdout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Merged,
    /// `--no-merge`
    RunPerCpu,
    /// `--split-cpus`
    FilePerCpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    All,
    /// `--switch-output`, `--switch-size`, `--switch-max-files`
    Rotate {
        age: Option<Duration>,
        size: Option<u64>,
        max_files: Option<usize>,
    },
    /// `--keep`, `--keep-size`, `--after`
    Latest {
        age: Option<Duration>,
        size: Option<u64>,
        after: Duration,
    },
}

/// A destination that has been checked, and not yet touched.
pub struct Prepared;

impl Prepared {
    pub fn new(_options: Options) -> anyhow::Result<Self> {
        Ok(Self)
    }

    /// Recording has really begun: moves an earlier file to `FILE.old` and starts the new one.
    pub fn begin(self, _description: Description) -> anyhow::Result<Store> {
        anyhow::bail!("the store is not built yet")
    }
}

/// Encodes on the caller's thread; compresses and writes on another. It is `Send`.
pub struct Store;

#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// Bytes written to all files so far.
    pub written_bytes: u64,
    /// Bytes of history in memory.
    pub held_bytes: u64,
    /// The files that exist now, oldest first; or the `--split-cpus` folder.
    pub files: Vec<PathBuf>,
}

impl Store {
    /// Is called at least every 100 ms, with or without records, and goes by `batch.until`, never by a clock
    /// of its own. Blocks while too many blocks are in flight. After an error, all whole blocks are kept.
    pub fn write(&mut self, _batch: &Batch) -> anyhow::Result<()> {
        Ok(())
    }

    /// Saves the history from `age` before `cause` up to the last batch as the next `FILE.N`, in the
    /// background. The caller has written the trigger's mark and waited out `after`. `None` when too many
    /// snapshots are still being saved.
    pub fn snapshot(&mut self, _cause: Timestamp) -> anyhow::Result<Option<PathBuf>> {
        Ok(None)
    }

    pub fn progress(&self) -> Progress {
        Progress::default()
    }

    /// Ends the recording cleanly at the last batch's `until`, and waits until all is written.
    pub fn finish(self) -> anyhow::Result<Progress> {
        Ok(Progress::default())
    }
}

/// Writes all of `source` to `out` as one complete recording: `export --to tracer` and `merge`.
pub fn transcode(_source: &mut dyn Source, _level: u8, _out: &mut dyn std::io::Write) -> anyhow::Result<()> {
    anyhow::bail!("the store is not built yet")
}
