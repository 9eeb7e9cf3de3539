//! The arguments that every reader shares.

use std::process::ExitCode;

use crate::model::Source;

/// FILE or `-i FILE`, `--filter`, `--time` and `--inline`.
#[derive(clap::Args)]
pub struct Input {
    file: Option<std::path::PathBuf>,
}

impl Input {
    /// The file or folder that is read; `-` for standard input.
    pub fn path(&self) -> &std::path::Path {
        self.file.as_deref().unwrap_or("tracer.data".as_ref())
    }

    /// Opens the recording, narrowed and enriched as the flags say.
    pub fn open(&self) -> anyhow::Result<Box<dyn Source>> {
        crate::read::open(self.path())
    }
}

/// Warns of whatever `source`, now read to its end, lacked, and gives the exit status: 0 or 3.
pub fn conclude(source: &dyn Source) -> ExitCode {
    ExitCode::from(if source.status().damage.is_empty() { 0 } else { 3 })
}
