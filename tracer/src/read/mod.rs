//! Opening a recording, whatever holds it, as one stream of records.

mod blocks;
mod dump;
mod native;
pub mod select;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, ensure};

pub use self::dump::dump;
use self::native::Native;
use crate::import;
use crate::model::{Source, printable};

type Stream = Box<dyn Read + Send>;

/// Opens a file of ours, a perf.data, a `--split-cpus` folder, or standard input for `-`.
pub fn open(path: &Path) -> anyhow::Result<Box<dyn Source>> {
    let source = || -> anyhow::Result<Box<dyn Source>> {
        match Opened::new(path)? {
            Opened::Ours(stream, size) => Ok(Box::new(Native::new(stream, size)?)),
            Opened::Perf(source) => Ok(source),
        }
    };
    source().with_context(|| cannot_read(path))
}

fn cannot_read(path: &Path) -> String {
    match path.to_string_lossy() {
        name if name == "-" => "cannot read standard input".into(),
        name => format!("cannot read {}", printable(&name)),
    }
}

enum Opened {
    /// Anything that is not a perf.data, with its size if it is a regular file.
    Ours(Stream, Option<u64>),
    Perf(Box<dyn Source>),
}

impl Opened {
    fn new(path: &Path) -> anyhow::Result<Self> {
        let file = match path.as_os_str() == "-" {
            true => File::from(io::stdin().as_fd().try_clone_to_owned()?),
            false => File::open(path)?,
        };
        ensure!(!file.is_terminal(), "it is a terminal; name a recording, or pipe one in");
        let metadata = file.metadata()?;
        let size = metadata.is_file().then_some(metadata.len());
        let mut magic = Vec::new();
        (&file).take(8).read_to_end(&mut magic)?;
        let is_perf = import::recognises(&magic);
        if is_perf && size.is_some() {
            return import::open_file(file).map(Self::Perf);
        }
        let stream = Box::new(io::Cursor::new(magic).chain(file));
        if is_perf { import::open_stream(stream).map(Self::Perf) } else { Ok(Self::Ours(stream, size)) }
    }
}
