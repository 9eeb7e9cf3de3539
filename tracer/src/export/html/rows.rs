//! A recording's samples as the rows that the page filters. Time is counted in ticks, and samples that differ
//! only within one tick share a row, so a longer tick makes a smaller page. Weights stay exact.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::model::{
    Batch, Cpu, Description, EventKind, HostId, Memo, Name, Pid, StackId, ThreadId, Tid, Timestamp,
};
use crate::view::calls::{CallTree, Catalog, Grain};
use crate::view::wait;

/// In nanoseconds.
pub const FINEST_TICK: u64 = 1_000;

/// As many as a browser unpacks and weighs in a fraction of a second.
const MOST_ROWS: usize = 400_000;

/// Ticks grow no longer than leaves this many, however many rows that takes.
const FEWEST_TICKS: u64 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    event: u16,
    thread: u32,
    cpu: u32,
    call: u32,
    /// The call that is charged with the sample: `call` itself, or one above it for a wait.
    site: u32,
    /// The first and last tick. They differ only for an interval.
    first: u64,
    last: u64,
}

#[derive(Clone, Copy, Debug)]
struct Row {
    key: Key,
    weight: u64,
    samples: u64,
}

pub struct Rows {
    pub tree: CallTree,
    pub threads: Catalog<(HostId, Pid, Tid)>,
    /// The latest name of each thread.
    pub thread_names: Vec<Name>,
    pub cpus: Catalog<(HostId, Cpu)>,
    origin: Timestamp,
    kinds: Vec<EventKind>,
    thread_of: Memo<ThreadId, u32>,
    site_of: Memo<StackId, StackId>,
    rows: Vec<Row>,
    /// The number of rows after the last shrinking.
    shrunk_to: usize,
    tick: u64,
}

impl Rows {
    pub fn new(description: &Description) -> Self {
        let mut cpus = Catalog::default();
        for (id, host) in (0..=u16::MAX).map(HostId).zip(&description.hosts) {
            for &cpu in &host.cpus {
                cpus.id(&(id, cpu));
            }
        }
        Self {
            tree: CallTree::merging(Grain::Function),
            threads: Catalog::default(),
            thread_names: Vec::new(),
            cpus,
            origin: description.start.monotonic,
            kinds: description.events.iter().map(|event| event.kind).collect(),
            thread_of: Memo::default(),
            site_of: Memo::default(),
            rows: Vec::new(),
            shrunk_to: 0,
            tick: FINEST_TICK,
        }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn tick(&self) -> u64 {
        self.tick
    }

    pub fn add(&mut self, batch: &Batch) {
        let tables = &batch.tables;
        for sample in batch.samples() {
            let (thread, kind) = (&tables[sample.thread], self.kinds[sample.event.index()]);
            let thread_id = *self.thread_of.get_or_insert_with(tables, sample.thread, || {
                let id = self.threads.id(&(thread.host, thread.pid, thread.tid));
                self.thread_names.resize_with(self.threads.len(), Name::default);
                self.thread_names[id as usize] = thread.comm.clone();
                id
            });
            let site = match kind {
                EventKind::Wait => *self
                    .site_of
                    .get_or_insert_with(tables, sample.stack, || wait::site(tables, sample.stack).stack),
                _ => sample.stack,
            };
            let end = sample.time.since(self.origin);
            let key = Key {
                event: sample.event.0,
                thread: thread_id,
                cpu: self.cpus.id(&(thread.host, sample.cpu)),
                call: self.tree.call(tables, sample.stack),
                site: self.tree.call(tables, site),
                first: end.saturating_sub(if kind.is_interval() { sample.period } else { 0 }) / self.tick,
                last: end / self.tick,
            };
            self.rows.push(Row { key, weight: sample.period, samples: 1 });
        }
        if self.rows.len() > 2 * MOST_ROWS.max(self.shrunk_to) {
            self.shrink(MOST_ROWS);
        }
    }

    /// Lengthens the tick until there are at most `most` rows, or too few ticks.
    fn shrink(&mut self, most: usize) {
        loop {
            self.rows.sort_unstable_by_key(|row| row.key);
            self.rows.dedup_by(|next, kept| {
                if next.key == kept.key {
                    kept.weight = kept.weight.saturating_add(next.weight);
                    kept.samples += next.samples;
                }
                next.key == kept.key
            });
            // 1, 5, 10, 50: round lengths, each a multiple of the one before.
            let factor = if self.tick == 10_u64.pow(self.tick.ilog10()) { 5 } else { 2 };
            let ticks = self.rows.iter().map(|row| row.key.last).max().unwrap_or(0);
            if self.rows.len() <= most || ticks / factor < FEWEST_TICKS {
                break;
            }
            self.tick *= factor;
            for Row { key, .. } in &mut self.rows {
                (key.first, key.last) = (key.first / factor, key.last / factor);
            }
        }
        self.shrunk_to = self.rows.len();
    }

    /// Columns of varints under gzip, in the order in which recording.js reads them.
    pub fn finish(&mut self) -> io::Result<Vec<u8>> {
        self.shrink(MOST_ROWS);
        let mut gzip = GzEncoder::new(Vec::new(), Compression::new(4));
        let mut column = |numbers: &mut dyn Iterator<Item = u64>| {
            let mut bytes = Vec::new();
            for number in numbers {
                // A length delimiter is a plain varint.
                prost::encode_length_delimiter(number as usize, &mut bytes)?;
            }
            gzip.write_all(&bytes)
        };
        let calls = &self.tree.calls;
        column(&mut calls.iter().zip(0..).map(|(call, id)| id - u64::from(call.caller)))?;
        column(&mut calls.iter().map(|call| call.function.into()))?;
        let fields: [fn(&Row) -> u64; 8] = [
            |row| row.key.event.into(),
            |row| row.key.thread.into(),
            |row| row.key.cpu.into(),
            |row| row.key.call.into(),
            |row| (row.key.call - row.key.site).into(),
            |row| row.key.last - row.key.first,
            |row| row.weight,
            |row| row.samples,
        ];
        for field in fields {
            column(&mut self.rows.iter().map(field))?;
        }
        // Twice the step from the row before, and one more when it goes backwards.
        let mut before = 0;
        column(&mut self.rows.iter().map(|row| {
            let from = std::mem::replace(&mut before, row.key.first);
            2 * from.abs_diff(row.key.first) + u64::from(row.key.first < from)
        }))?;
        gzip.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::fixture::{CLOCK, Fixture, WAIT};

    fn shrunk(most: usize) -> Rows {
        let mut fixture = Fixture::new();
        for ms in 0..20_000 {
            fixture.sample(CLOCK, ms, 1, if ms % 4 == 0 { "main;cold" } else { "main;hot" });
        }
        fixture.sample(WAIT, 20_000, 15_000, "main;nap;kernel:schedule");
        let mut rows = Rows::new(&fixture.description);
        rows.add(&fixture.batch);
        rows.shrink(most);
        rows
    }

    #[test]
    fn time_is_coarsened_only_as_far_as_needed_and_no_weight_is_lost() {
        assert_eq!(shrunk(20_001).tick(), FINEST_TICK);
        let rows = shrunk(1_000);
        assert_eq!((rows.tick(), rows.len()), (50_000_000, 801));
        assert_eq!(rows.rows.iter().map(|row| row.samples).sum::<u64>(), 20_001);
        assert_eq!(rows.rows.iter().map(|row| row.weight).sum::<u64>(), 35_000_000_000);
        let wait = rows.rows[800].key;
        assert_eq!((wait.first, wait.last, rows.tree[wait.call].caller), (100, 400, wait.site));
    }

    #[test]
    fn a_timeline_keeps_its_fewest_ticks() {
        assert_eq!(shrunk(1).tick(), 100_000_000);
    }
}
