//! When each trigger fired, and how to look at just the wait or call that fired it.

use crate::model::{Batch, Description, MarkKind, Record, Timestamp};
use crate::text::human::instant;

const MOST_CAUSES: usize = 5;

#[derive(Default)]
pub struct Causes(Vec<Cause>);

struct Cause {
    end: Timestamp,
    /// Of the wait or call, if it was one.
    length: Option<u64>,
    text: String,
}

impl Causes {
    pub fn add(&mut self, description: &Description, batch: &Batch) {
        for record in &batch.records {
            if let Record::Mark(mark) = record
                && mark.kind == MarkKind::Trigger
                && self.0.len() < MOST_CAUSES
            {
                let interval = batch.samples().find(|sample| {
                    sample.time == mark.time && description.events[sample.event.index()].kind.is_interval()
                });
                let length = interval.map(|sample| sample.period);
                self.0.push(Cause { end: mark.time, length, text: mark.text.lossy().into() });
            }
        }
    }

    /// Times count from `origin`.
    pub fn sentences(&self, origin: Timestamp) -> impl Iterator<Item = String> {
        self.0.iter().map(move |Cause { end, length, text }| {
            let end = end.since(origin);
            let advice = length.map_or(String::new(), |length| {
                // An instant is rounded down, and the end of a range is outside it.
                let [from, to] = [end.saturating_sub(length), end.saturating_add(1_000_000)].map(instant);
                format!("; `--time {from}..{to}` shows just that")
            });
            format!("at {}, {text}{advice}", instant(end))
        })
    }
}
