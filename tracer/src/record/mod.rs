//! The control plane of `tracer record`: signals, timers, the command and the control socket, on one tokio
//! thread. No sample passes through here.

mod command;
pub mod control;
mod local;
mod output;
mod pipeline;
mod progress;
mod session;
mod triggers;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub use command::CannotRun;
#[cfg(feature = "replay")]
pub use pipeline::replay;
pub use triggers::Trigger;

use crate::capture::{Affinity, Request, Target};
use crate::store::{self, Destination, Prepared, Retention};

pub struct Options {
    pub request: Request,
    /// Empty for none.
    pub command: Vec<OsString>,
    pub store: store::Options,
    pub symbols: bool,
    pub delay: Duration,
    pub duration: Option<Duration>,
    pub affinity: Affinity,
    pub realtime: Option<u8>,
    pub triggers: Vec<Trigger>,
    pub after: Duration,
    pub max_snapshots: usize,
    pub control: Option<PathBuf>,
}

impl Options {
    fn keeps_history(&self) -> bool {
        matches!(self.store.retention, Retention::Latest { .. })
    }
}

/// Records, and gives the exit status.
pub fn run(mut options: Options) -> anyhow::Result<u8> {
    let prepared = Prepared::new(options.store.clone())?;
    // The fork comes first, so that the command inherits nothing that we go on to change.
    let stdout_is_taken = options.store.destination == Destination::Stdout;
    let held = (!options.command.is_empty())
        .then(|| command::hold(&options.command, stdout_is_taken))
        .transpose()?;
    if let Some(held) = &held {
        options.request.target.get_or_insert(Target::Command(held.pid()));
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(session::run(&options, prepared, held))
}
