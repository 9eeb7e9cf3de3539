//! What the recording lacks, said once on the terminal and once in the file.

use rustc_hash::FxHashSet;

use crate::model::{Mark, MarkKind, Record, Timestamp, printable};

/// A machine full of unreadable binaries must not flood the terminal.
const MAX_WARNINGS: usize = 20;

#[derive(Default)]
pub struct Warnings {
    given: FxHashSet<String>,
    unrecorded: Vec<String>,
}

impl Warnings {
    pub fn give(&mut self, text: &str) {
        if self.given.len() > MAX_WARNINGS || self.given.contains(text) {
            return;
        }
        self.given.insert(text.to_owned());
        let text = match self.given.len() {
            ..=MAX_WARNINGS => text,
            _ => "further warnings about missing names are left out",
        };
        log::warn!("{}", printable(text));
        self.unrecorded.push(text.to_owned());
    }

    /// The warnings given since the last call.
    pub fn marks(&mut self, time: Timestamp) -> impl Iterator<Item = Record> {
        self.unrecorded.drain(..).map(move |text| Record::Mark(Mark::new(time, MarkKind::Warning, &text)))
    }
}
