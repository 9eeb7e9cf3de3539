//! The `CNTS` and `MARK` sections: records that belong to no run, and state their position in the block.

use super::runs::Place;
use crate::format::Tag;
use crate::format::section::Content;
use crate::format::wire::{Put, difference};
use crate::model::{Count, Cpu, HostId, Mark, Timestamp};

#[derive(Default)]
pub struct Asides {
    counts: Rows,
    marks: Rows,
    /// How long the last count lasted.
    span: u64,
}

#[derive(Default)]
struct Rows {
    bytes: Vec<u8>,
    /// The position after the last row, and its time.
    last: Option<(usize, Timestamp)>,
}

impl Rows {
    fn begin(&mut self, place: Place, time: Timestamp, host: HostId, cpu: Option<Cpu>) -> &mut Vec<u8> {
        let (position, before) =
            self.last.replace((place.position + 1, time)).unwrap_or((0, place.block_start));
        self.bytes.count(place.position - position);
        self.bytes.varint(difference(time.0, before.0));
        self.bytes.varint(host.0);
        self.bytes.optional(cpu.map(|cpu| cpu.0));
        &mut self.bytes
    }
}

impl Asides {
    pub fn count(&mut self, count: &Count, place: Place) {
        let row = self.counts.begin(place, count.time, count.host, count.cpu);
        row.varint(count.counter as u8);
        row.optional(count.event.map(|event| event.0.into()));
        let span = count.time.0.wrapping_sub(count.since.0);
        row.varint(difference(span, std::mem::replace(&mut self.span, span)));
        row.varint(count.amount);
    }

    pub fn mark(&mut self, mark: &Mark, place: Place) {
        let row = self.marks.begin(place, mark.time, mark.host, mark.cpu);
        row.varint(mark.kind as u8);
        row.bytes(mark.text.as_bytes());
    }

    #[inline]
    pub fn weight(&self) -> usize {
        self.counts.bytes.len() + self.marks.bytes.len()
    }

    pub fn drain(&mut self, content: &mut Content) {
        content.section(Tag::COUNTS, &mut self.counts.bytes);
        content.section(Tag::MARKS, &mut self.marks.bytes);
        *self = Self::default();
    }
}
