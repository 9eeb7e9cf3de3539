//! A running program that cannot outlive its test.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{self, ChildStdin, ChildStdout};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};

use crate::Output;
use crate::wait::poll;

/// A running program. Dropping it kills its process group, which holds nothing but it and its descendants.
pub struct Child {
    process: process::Child,
    line: String,
    stdout: File,
    stderr: File,
    timeout: Duration,
}

impl Child {
    pub(crate) fn new(
        process: process::Child,
        line: String,
        stdout: File,
        stderr: File,
        timeout: Duration,
    ) -> Self {
        Self { process, line, stdout, stderr, timeout }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.id(), signal).expect("an unreaped child takes signals");
    }

    /// Signals the program and its descendants, as a terminal does on Ctrl-C.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(self.id(), signal).expect("an unreaped child takes signals");
    }

    pub fn take_stdin(&mut self) -> ChildStdin {
        self.process.stdin.take().expect("standard input is piped")
    }

    pub fn take_stdout(&mut self) -> ChildStdout {
        self.process.stdout.take().expect("standard output is piped")
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stdout)).into_owned()
    }

    /// Standard error so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stderr)).into_owned()
    }

    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    /// The child stays unreaped until it is dropped, so that its id cannot pass to another process.
    fn status(&self) -> Option<i32> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(self.id()), options).expect("a child can be waited for")?;
        status.exit_status().or(status.terminating_signal().map(|signal| -signal))
    }

    /// Waits for a condition that the program brings about. The test fails at once if it ends first.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let outcome = poll(self.timeout, || {
            let ended = !self.is_running();
            if condition() { Some(true) } else { ended.then_some(false) }
        });
        assert!(outcome == Some(true), "waited in vain: {what}");
    }

    /// Waits until the program has written `text` to either stream.
    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        self.wait_until(text, || self.stdout().contains(text) || self.stderr().contains(text));
    }

    /// Waits for the program to end. Its descendants are then killed.
    #[track_caller]
    pub fn wait(self) -> Output {
        self.wait_keeping_descendants()
    }

    /// Waits for the program to end. Its descendants live until this is dropped.
    #[track_caller]
    pub fn wait_keeping_descendants(&self) -> Output {
        let Some(status) = poll(self.timeout, || self.status()) else {
            panic!("`{}` still runs after {:?}", self.line, self.timeout)
        };
        self.output(status)
    }

    /// Sends a signal and waits for the program to end.
    #[track_caller]
    pub fn stop(self, signal: Signal) -> Output {
        self.signal(signal);
        self.wait()
    }

    fn output(&self, status: i32) -> Output {
        Output { line: self.line.clone(), status, stdout: contents(&self.stdout), stderr: self.stderr() }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.output(self.status().unwrap_or(-Signal::KILL.as_raw())));
        }
        let _ = kill_process_group(self.id(), Signal::KILL);
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().expect("an open file has a size").len() as usize];
    file.read_exact_at(&mut bytes, 0).expect("captured output only grows");
    bytes
}
