//! What a finished program gave, and assertions that show all of it when they fail.

use std::fmt;

use serde_json::Value;

use crate::{Info, Sample};

/// The result of a program. Each assertion gives it back, so that they chain.
pub struct Output {
    pub(crate) line: String,
    /// The exit status, or minus the signal that killed the program.
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Output {
    /// Standard output as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert!(self.status == status, "expected status {status}\n{self}");
        self
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        assert!(self.text().contains(text), "expected {text:?} on standard output\n{self}");
        self
    }

    #[track_caller]
    pub fn stdout_lacks(self, text: &str) -> Self {
        assert!(!self.text().contains(text), "expected no {text:?} on standard output\n{self}");
        self
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on standard error\n{self}");
        self
    }

    #[track_caller]
    pub fn stderr_lacks(self, text: &str) -> Self {
        assert!(!self.stderr.contains(text), "expected no {text:?} on standard error\n{self}");
        self
    }

    /// Standard output as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).unwrap_or_else(|error| panic!("bad JSON: {error}\n{self}"))
    }

    /// Standard output as one JSON value a line.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        let parse =
            |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}\n{self}"));
        self.text().lines().map(parse).collect()
    }

    /// The output of `tracer info --json`.
    #[track_caller]
    pub fn info(&self) -> Info {
        Info::from_json(self.json())
    }

    /// The samples in the output of `tracer script --json`.
    #[track_caller]
    pub fn samples(&self) -> Vec<Sample> {
        self.json_lines().into_iter().filter(|line| line["type"] == "sample").map(Sample::from_json).collect()
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 6000;
        writeln!(f, "$ {}\nstatus {}", self.line, self.status)?;
        for (name, text) in [("standard output", &self.text()), ("standard error", &self.stderr)] {
            if !text.is_empty() {
                writeln!(
                    f,
                    "--- {name}, {} bytes\n{}",
                    text.len(),
                    &text[..text.floor_char_boundary(SHOWN)]
                )?;
            }
        }
        Ok(())
    }
}
