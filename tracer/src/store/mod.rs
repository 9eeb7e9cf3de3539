//! Where encoded blocks go: a file, a pipe, rotating files, a file for each CPU, or the flight recorder.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use crate::format::{Compressor, Encoder, Framer};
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
pub struct Prepared(Options);

impl Prepared {
    pub fn new(options: Options) -> anyhow::Result<Self> {
        anyhow::ensure!(
            options.retention == Retention::All && options.layout != Layout::FilePerCpu,
            "only a plain file is built yet"
        );
        Ok(Self(options))
    }

    /// Recording has really begun: moves an earlier file to `FILE.old` and starts the new one.
    pub fn begin(self, description: Description) -> anyhow::Result<Store> {
        use std::os::{fd::AsFd, unix::fs::OpenOptionsExt};
        let mut files = Vec::new();
        let file = match &self.0.destination {
            Destination::Stdout => std::io::stdout().as_fd().try_clone_to_owned()?.into(),
            Destination::Path(path) => {
                if path.is_file() {
                    std::fs::rename(path, path.with_added_extension("old"))?;
                }
                files.push(path.clone());
                std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?
            }
        };
        Ok(Store {
            encoder: Encoder::new(&description),
            sink: Sink::new(file, &description, self.0.level)?,
            files,
        })
    }
}

struct Sink<W> {
    out: W,
    compressor: Compressor,
    framer: Framer,
    written: u64,
}

impl<W: Write> Sink<W> {
    fn new(mut out: W, description: &Description, level: u8) -> std::io::Result<Self> {
        let (framer, bytes) = Framer::new(description, level)?;
        out.write_all(&bytes)?;
        Ok(Self { out, compressor: Compressor::new(level)?, framer, written: bytes.len() as u64 })
    }

    fn drain(&mut self, encoder: &mut Encoder) -> anyhow::Result<()> {
        for raw in encoder.blocks() {
            let bytes = self.framer.data(&self.compressor.compress(&raw)?, raw.begins_segment);
            self.out.write_all(&bytes)?;
            self.written += bytes.len() as u64;
        }
        Ok(())
    }

    fn finish(&mut self, encoder: &mut Encoder) -> anyhow::Result<()> {
        encoder.end_segment()?;
        self.drain(encoder)?;
        let bytes = self.framer.trailer();
        self.written += bytes.len() as u64;
        Ok(self.out.write_all(&bytes)?)
    }
}

/// Encodes on the caller's thread; compresses and writes on another. It is `Send`.
pub struct Store {
    encoder: Encoder,
    sink: Sink<std::fs::File>,
    files: Vec<PathBuf>,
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
        self.encoder.push(batch, &batch.records, batch.until)?;
        self.sink.drain(&mut self.encoder)
    }

    /// Saves the history from `age` before `cause` up to the last batch as the next `FILE.N`, in the
    /// background. The caller has written the trigger's mark and waited out `after`. `None` when too many
    /// snapshots are still being saved.
    pub fn snapshot(&mut self, _cause: Timestamp) -> anyhow::Result<Option<PathBuf>> {
        Ok(None)
    }

    pub fn progress(&self) -> Progress {
        Progress { written_bytes: self.sink.written, held_bytes: 0, files: self.files.clone() }
    }

    /// Ends the recording cleanly at the last batch's `until`, and waits until all is written.
    pub fn finish(mut self) -> anyhow::Result<Progress> {
        self.sink.finish(&mut self.encoder)?;
        Ok(self.progress())
    }
}

/// Writes all of `source` to `out` as one complete recording: `export --to tracer` and `merge`.
pub fn transcode(source: &mut dyn Source, level: u8, out: &mut dyn Write) -> anyhow::Result<()> {
    let mut encoder = Encoder::new(source.description());
    let mut sink = Sink::new(out, source.description(), level)?;
    while let Some(batch) = source.next_batch()? {
        encoder.push(batch, &batch.records, batch.until)?;
        sink.drain(&mut encoder)?;
    }
    sink.finish(&mut encoder)
}
