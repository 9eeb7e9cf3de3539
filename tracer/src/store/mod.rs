//! Where encoded blocks go: a file, a pipe, rotating files, a file for each CPU, or the flight recorder.
//!
//! Each of those has two halves. The one on the caller's thread encodes and decides where files and segments
//! end; the one on the writer's thread compresses and does all that can wait on a disk.

mod flight;
mod history;
mod numbering;
mod origin;
mod place;
mod rotate;
mod single;
mod sink;
mod split;
#[cfg(test)]
mod tests;
mod transcode;
mod writer;

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};

use self::flight::Flight;
use self::place::Target;
use self::rotate::Rotating;
use self::single::Single;
use self::sink::Account;
use self::split::Split;
pub use self::transcode::transcode;
use crate::model::{Batch, Description, Timestamp, printable};

/// Columns leave zstd little but entropy coding: higher levels save a few per cent, at many times the cost.
pub const DEFAULT_LEVEL: u8 = 1;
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
    /// `--no-merge`. The format keeps a run for each CPU in any case, so the file is the same.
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

impl Destination {
    fn cannot_write(&self) -> String {
        match self {
            Self::Path(path) => cannot_write(path),
            Self::Stdout => "cannot write to standard output".into(),
        }
    }
}

fn cannot_write(path: &std::path::Path) -> String {
    format!("cannot write {}", printable(&path.to_string_lossy()))
}

/// A destination that has been checked, and not yet touched.
pub struct Prepared {
    options: Options,
    target: Target,
}

impl Prepared {
    /// Like a shell, this waits for the reader of a FIFO.
    pub fn new(options: Options) -> anyhow::Result<Self> {
        let is_split = options.layout == Layout::FilePerCpu;
        if is_split && options.retention != Retention::All {
            bail!("--split-cpus cannot be combined with --keep, --when or rotation; drop one of them");
        }
        let check = || {
            let target = Target::find(&options.destination)?;
            match &target {
                Target::Stream(_) if is_split => bail!("--split-cpus needs a folder; name one with -o"),
                Target::Stream(_) if options.retention != Retention::All => {
                    bail!("snapshots and rotation need a file name to add numbers to; give one with -o")
                }
                Target::Stream(_) => {}
                Target::Place(place) => place.check(is_split)?,
            }
            Ok(target)
        };
        Ok(Self { target: check().with_context(|| options.destination.cannot_write())?, options })
    }

    /// Recording has really begun: moves an earlier file to `FILE.old` and starts the new one.
    pub fn begin(self, description: Description) -> anyhow::Result<Store> {
        let Self { options, target } = self;
        let (failure, account) = (options.destination.cannot_write(), Account::default());
        let setup =
            Setup { level: options.level, in_flight: options.blocks_in_flight, account: account.clone() };
        let single = |file: File, setup| Single::begin(file, failure.clone(), &description, setup);
        let keeper: Box<dyn Keeper> = match (target, options.retention) {
            (Target::Stream(file), _) => Box::new(single(file, setup)?),
            (Target::Place(place), Retention::All) if options.layout == Layout::FilePerCpu => {
                Box::new(Split::begin(&place, description, setup)?)
            }
            (Target::Place(place), Retention::All) => {
                let file = place.create().context(failure.clone())?;
                account.add_file(&place);
                Box::new(single(file, setup)?)
            }
            (Target::Place(place), Retention::Rotate { age, size, max_files }) => {
                Box::new(Rotating::begin(place, description, rotate::Limits { age, size, max_files }, setup)?)
            }
            (Target::Place(place), Retention::Latest { age, size, after }) => {
                Box::new(Flight::begin(place, description, history::Limits { age, size, after }, setup)?)
            }
        };
        Ok(Store { keeper, account })
    }
}

/// What every kind of store needs.
#[derive(Clone)]
struct Setup {
    level: u8,
    in_flight: usize,
    account: Account,
}

/// Whether the open files get their trailers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Clean,
    Cut,
}

/// The caller's half of one kind of store.
trait Keeper: Send {
    fn write(&mut self, batch: &Batch) -> anyhow::Result<()>;

    fn snapshot(&mut self, _cause: Timestamp) -> anyhow::Result<Option<PathBuf>> {
        bail!("there is no history to take a snapshot of; record with --keep")
    }

    fn finish(self: Box<Self>, ending: Ending) -> anyhow::Result<()>;
}

/// Encodes on the caller's thread; compresses and writes on another. It is `Send`.
pub struct Store {
    keeper: Box<dyn Keeper>,
    account: Account,
}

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
    pub fn write(&mut self, batch: &Batch) -> anyhow::Result<()> {
        self.keeper.write(batch)
    }

    /// Saves the history from `age` before `cause` up to the last batch as the next `FILE.N`, in the
    /// background; the file appears when it is whole. The caller has written the trigger's mark and waited out
    /// `after`. `None` when too many snapshots are still being saved.
    pub fn snapshot(&mut self, cause: Timestamp) -> anyhow::Result<Option<PathBuf>> {
        self.keeper.snapshot(cause)
    }

    pub fn progress(&self) -> Progress {
        self.account.lock().clone()
    }

    /// Ends the recording cleanly at the last batch's `until`, and waits until all is written.
    pub fn finish(self) -> anyhow::Result<Progress> {
        self.end(Ending::Clean)
    }

    /// As [`Self::finish`], for a recording whose source broke off: readers will say that it is cut short.
    pub fn abandon(self) -> anyhow::Result<Progress> {
        self.end(Ending::Cut)
    }

    fn end(self, ending: Ending) -> anyhow::Result<Progress> {
        self.keeper.finish(ending)?;
        Ok(self.account.lock().clone())
    }
}
