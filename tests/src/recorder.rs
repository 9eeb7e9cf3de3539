//! A `tracer record` that a test starts and ends at moments of its own choosing.

use std::ops::Deref;
use std::process::{ChildStdin, Stdio};

use crate::{Child, Cmd, Output};

/// A running recorder, whose COMMAND does nothing but last until [`Self::finish`].
pub struct Recorder {
    child: Child,
    lifeline: ChildStdin,
}

impl Recorder {
    /// Takes a `tracer record` with a target and no COMMAND, and returns once it is recording.
    #[track_caller]
    pub fn start(record: Cmd) -> Self {
        let mut child =
            record.args(["--", "sh", "-c", "echo be''gun; read line; true"]).stdin(Stdio::piped()).spawn();
        child.wait_for_text("begun\n");
        Self { lifeline: child.take_stdin(), child }
    }

    /// Ends the recording, which must succeed.
    #[track_caller]
    pub fn finish(self) -> Output {
        drop(self.lifeline);
        self.child.wait().exits(0)
    }
}

impl Deref for Recorder {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.child
    }
}
