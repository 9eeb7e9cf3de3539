//! Several sources as one, in time order: the files of a `--split-cpus` folder, or the inputs of a merge.

mod adopt;
mod folder;
mod merge;

use std::time::Duration;

use anyhow::Context;
use rustc_hash::FxHashMap;

use self::adopt::Adopter;
pub use self::folder::open_folder;
pub use self::merge::merge;
use crate::model::{
    Batch, ClockPair, Damage, Description, EventId, HostId, Interner, Record, Source, SourceStatus, Tables,
    Timestamp,
};

/// The joined tables start afresh after this long or this many entries, as the segments of a file do.
const TABLES_AGE: Duration = Duration::from_secs(10);
const TABLES_ENTRIES: usize = 1 << 21;

/// How the terms of one source become those of the whole.
struct Terms {
    /// Nanoseconds to add to each time.
    shift: i128,
    hosts: Vec<HostId>,
    events: Vec<EventId>,
}

impl Terms {
    fn unchanged(description: &Description) -> Self {
        let hosts = (0..description.hosts.len() as u16).map(HostId).collect();
        Self { shift: 0, hosts, events: (0..description.events.len() as u16).map(EventId).collect() }
    }

    fn time(&self, time: Timestamp) -> Timestamp {
        Timestamp((i128::from(time.0) + self.shift).clamp(0, u64::MAX.into()) as u64)
    }
}

struct Input {
    name: String,
    /// Its last status, once it has ended.
    source: Result<Box<dyn Source>, SourceStatus>,
    terms: Terms,
    /// The input before it from the same recorder, if it is part of a merge. Snapshots of one run may overlap.
    predecessor: Option<usize>,
    start: Timestamp,
    adopter: Adopter,
    /// Its latest batch, in the terms and the tables of the whole, and how much of that has been given.
    records: Vec<Record>,
    payloads: Vec<u8>,
    given: usize,
    until: Timestamp,
}

impl Input {
    fn new(name: String, source: Box<dyn Source>, terms: Terms) -> Self {
        let until = terms.time(source.description().start.monotonic);
        let (adopter, records, payloads, given) = Default::default();
        Self {
            name,
            source: Ok(source),
            terms,
            predecessor: None,
            start: until,
            adopter,
            records,
            payloads,
            given,
            until,
        }
    }

    fn refill(&mut self, joined: &mut Batch, interner: &mut Interner) -> anyhow::Result<()> {
        let Ok(source) = &mut self.source else { return Ok(()) };
        let Some(batch) = source.next_batch().with_context(|| format!("cannot read {}", self.name))? else {
            self.source = Err(source.status());
            return Ok(());
        };
        self.given = 0;
        self.records.clone_from(&batch.records);
        self.payloads.clone_from(&batch.payloads);
        self.adopter.adopt(&mut self.records, &batch.tables, &self.terms, &mut joined.tables, interner);
        self.until = self.until.max(self.terms.time(batch.until));
        if self.terms.shift == 0 {
            joined.clock = batch.clock;
        }
        Ok(())
    }

    /// Moves the records up to `watermark` into `joined`.
    fn give(&mut self, watermark: Timestamp, joined: &mut Batch) {
        // Samples may share a payload, and still do afterwards.
        let mut copies = FxHashMap::default();
        let is_due = |record: &&Record| record.time().min(self.until) <= watermark;
        for record in self.records[self.given..].iter().take_while(is_due) {
            let mut record = record.clone();
            if let Record::Sample(sample) = &mut record {
                let (start, len) = (sample.payload.start as usize, sample.payload.len as usize);
                let copy = || joined.push_payload(&self.payloads[start..][..len]);
                sample.payload = if len == 0 {
                    Default::default()
                } else {
                    *copies.entry((start, len)).or_insert_with(copy)
                };
            }
            joined.records.push(record);
            self.given += 1;
        }
    }
}

struct Joined {
    description: Description,
    inputs: Vec<Input>,
    /// Inputs that should be there, and are not.
    absent: Vec<Damage>,
    batch: Batch,
    interner: Interner,
    tables_from: Timestamp,
}

impl Joined {
    fn new(description: Description, inputs: Vec<Input>, absent: Vec<Damage>) -> Self {
        let clock @ ClockPair { monotonic: start, .. } = description.start;
        let batch = Batch { until: start, clock, ..Batch::default() };
        Self { description, inputs, absent, batch, interner: Interner::default(), tables_from: start }
    }

    /// Starts new tables, with only what the waiting records use.
    fn renew_tables(&mut self) {
        let old: Tables = std::mem::take(&mut self.batch.tables);
        (self.interner, self.tables_from) = (Interner::default(), self.batch.until);
        let (mut mover, terms) = (Adopter::default(), Terms::unchanged(&self.description));
        for input in &mut self.inputs {
            input.adopter = Adopter::default();
            mover.adopt(
                &mut input.records[input.given..],
                &old,
                &terms,
                &mut self.batch.tables,
                &mut self.interner,
            );
        }
    }
}

impl Source for Joined {
    fn description(&self) -> &Description {
        &self.description
    }

    fn next_batch(&mut self) -> anyhow::Result<Option<&mut Batch>> {
        self.batch.clear();
        if self.batch.until >= self.tables_from + TABLES_AGE || self.batch.tables.entries() > TABLES_ENTRIES {
            self.renew_tables();
        }
        // These have given all that they held.
        let until = self.batch.until;
        for input in self.inputs.iter_mut().filter(|input| input.until <= until) {
            input.refill(&mut self.batch, &mut self.interner)?;
        }
        let live = self.inputs.iter().filter(|input| input.source.is_ok());
        let Some(watermark) = live.map(|input| input.until).min() else { return Ok(None) };
        self.inputs.iter_mut().for_each(|input| input.give(watermark, &mut self.batch));
        self.batch.records.sort_by_key(Record::time);
        self.batch.until = self.batch.until.max(watermark);
        Ok(Some(&mut self.batch))
    }

    fn status(&self) -> SourceStatus {
        let (end, damage) = (self.batch.until, self.absent.clone());
        let mut whole = SourceStatus { bytes_total: Some(0), end, damage, ..SourceStatus::default() };
        for Input { name, source, terms, .. } in &self.inputs {
            let status = source.as_ref().map_or_else(Clone::clone, |source| source.status());
            whole.format_version = whole.format_version.max(status.format_version);
            whole.bytes_read += status.bytes_read;
            whole.bytes_total = whole.bytes_total.zip(status.bytes_total).map(|(sum, size)| sum + size);
            if source.is_err() {
                whole.end = whole.end.max(terms.time(status.end));
            }
            whole.damage.extend(status.damage.into_iter().map(|damage| Damage {
                cause: format!("in {name}, {}", damage.cause),
                from: terms.time(damage.from),
                to: damage.to.map(|to| terms.time(to)),
                ..damage
            }));
            whole.notes.extend(status.notes);
        }
        for input in &self.inputs {
            if let Some(earlier) = input.predecessor.map(|index| &self.inputs[index])
                && earlier.until > input.start
            {
                let (first, second) = (&earlier.name, &input.name);
                whole.notes.push(format!(
                    "{first} and {second} overlap, so the samples that they share count twice"
                ));
            }
        }
        whole.notes.sort();
        whole.notes.dedup();
        whole
    }
}
