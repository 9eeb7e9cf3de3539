//! The control plane of `tracer record`: signals, timers, the command and the control socket, on one tokio
//! thread. No sample passes through here.

mod board;
mod command;
pub mod control;
mod live;
mod local;
mod output;
mod pipeline;
mod progress;
mod recorder;
pub mod remote;
mod session;
mod triggers;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub use command::CannotRun;
#[cfg(feature = "replay")]
pub use pipeline::replay;
pub use triggers::Trigger;

use self::command::Streams;
use self::local::Local;
use self::session::Session;
use crate::capture::{Affinity, Request};
use crate::store::{self, Destination, Prepared};

/// tracer itself failed, or its command line is wrong. The statuses below belong to the command.
pub const FAILED: u8 = 125;

/// What to record, which only the machine that is recorded can make sense of.
pub struct Options {
    pub request: Request,
    /// Empty for none.
    pub command: Vec<OsString>,
    pub symbols: bool,
    pub command_lines: bool,
    pub delay: Duration,
    pub duration: Option<Duration>,
    pub affinity: Affinity,
    pub realtime: Option<u8>,
    pub triggers: Vec<Trigger>,
    pub snapshots: Snapshots,
}

/// What becomes of the recording, on the machine that the user is at.
pub struct Delivery {
    pub store: store::Options,
    /// `None` when no history is kept.
    pub snapshots: Option<Snapshots>,
    pub control: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub struct Snapshots {
    pub after: Duration,
    pub most: usize,
}

/// Records this machine, and gives the exit status.
pub fn run(mut options: Options, delivery: Delivery) -> anyhow::Result<u8> {
    let prepared = Prepared::new(delivery.store.clone())?;
    let streams = match delivery.store.destination {
        Destination::Stdout => Streams::OutputToError,
        Destination::Path(_) => Streams::Ours,
    };
    // The fork comes first, so that the command inherits nothing that we go on to change.
    let held = command::hold(&mut options, streams)?;
    Session::new(&delivery).run(|board| Local::start(&options, &delivery, prepared, held, board))
}
