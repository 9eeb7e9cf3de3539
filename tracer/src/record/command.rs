//! The command that is recorded, from its fork to its exit status.

use std::ffi::OsString;
use std::io;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus};

use crate::sys::child::HeldChild;

/// The command could not be run. The exit status is 127 when it was not found, else 126.
#[derive(Debug, thiserror::Error)]
#[error("cannot run `{program}`: {}", if error.kind() == io::ErrorKind::NotFound { "no such command".into() } else { error.to_string() })]
pub struct CannotRun {
    program: String,
    error: io::Error,
}

impl CannotRun {
    pub fn status(&self) -> u8 {
        if self.error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

/// Forks `words[0]` and holds it. When our standard output carries the recording, the command's goes to
/// standard error.
pub fn hold(words: &[OsString], stdout_is_taken: bool) -> io::Result<HeldChild> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    if stdout_is_taken {
        command.stdout(io::stderr());
    }
    HeldChild::fork(command)
}

/// It is reaped only when dropped, so until then its pid is not reused and its CPU time can be read.
pub struct Running(Child);

impl Running {
    pub fn release(held: HeldChild, words: &[OsString]) -> Result<Self, CannotRun> {
        held.release()
            .map(Self)
            .map_err(|error| CannotRun { program: words[0].to_string_lossy().into(), error })
    }

    pub fn ended(&self) -> io::Result<Option<WaitIdStatus>> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(rustix::process::waitid(WaitId::Pid(Pid::from_child(&self.0)), options)?)
    }

    pub fn signal(&self, signal: Signal) {
        // It may have changed its user, and then there is nothing more that we can do.
        let _ = rustix::process::kill_process(Pid::from_child(&self.0), signal);
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.try_wait();
    }
}

/// The command's own status; 0 if it died of the very signal that told us to stop.
pub fn exit_status(ended: &WaitIdStatus, interrupt: Option<Signal>) -> u8 {
    match ended.terminating_signal() {
        Some(signal) if interrupt.map(Signal::as_raw) == Some(signal) => 0,
        Some(signal) => 128 + signal as u8,
        None => ended.exit_status().unwrap_or(0) as u8,
    }
}
