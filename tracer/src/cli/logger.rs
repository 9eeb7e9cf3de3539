//! Messages on standard error: errors and warnings always, `info` unless `-q`, `debug` with `-v`.

use std::io::{self, IsTerminal, Write};

use log::{Level, LevelFilter, Metadata, Record};

use crate::model::printable;

struct Logger;

impl log::Log for Logger {
    /// Libraries log too, but only our own messages and those of our BPF programs are meant for users.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("tracer")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let label = match record.level() {
            _ if record.target().starts_with("tracer_ebpf") => "bpf: ",
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            _ => "",
        };
        // A progress line may be showing.
        let erase_line = if io::stderr().is_terminal() { "\r\x1b[K" } else { "" };
        let message = record.args().to_string();
        let lines: Vec<_> = message.lines().map(printable).collect();
        let text = format!("{erase_line}tracer: {label}{}\n", lines.join("\n"));
        // With standard error gone there is nobody left to tell.
        let _ = io::stderr().write_all(text.as_bytes());
    }

    fn flush(&self) {}
}

pub fn install() {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}
