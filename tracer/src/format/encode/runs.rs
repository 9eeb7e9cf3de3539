//! The `RUNS` section: samples and tasks' changes, in a run for each CPU.
//!
//! A record is stored as its difference from an earlier one of its run, which a slot remembers. Any slot
//! would be correct; this encoder keeps one for each thread, event and value of the payload's first field.

use rustc_hash::FxHashMap;

use super::dictionary::Dictionary;
use crate::format::pace::{Gap, Pace, Rhythm};
use crate::format::section::Content;
use crate::format::slot::{self, Layout, Shape};
use crate::format::wire::{Numbers, Put, difference};
use crate::format::{Tag, Unfit, fit, limits};
use crate::model::{Cpu, HostId, StackId, Tables, ThreadId, Timestamp};

/// When a run has this many slots, the first field is evidently no help.
const MOST_SLOTS: usize = 1024;

/// Where a record is in its block.
#[derive(Clone, Copy)]
pub struct Place {
    pub position: usize,
    pub block_start: Timestamp,
}

/// A sample or a task's change, with the producer's ids.
pub struct Entry<'a> {
    pub time: Timestamp,
    pub cpu: Cpu,
    pub shape: Shape,
    pub stack: StackId,
    pub payload: &'a [u8],
    pub layout: Option<&'a Layout>,
}

type RunKey = (Cpu, HostId);

#[derive(Default)]
pub struct Runs {
    runs: Vec<Run>,
    /// The runs that the open block uses, which are the first ones. The rest wait to be used again.
    numbers: FxHashMap<RunKey, usize>,
    /// The last record that sorting by time will put in its place.
    last_in_order: (Timestamp, RunKey),
    /// The bytes of payload in the open block that a reader must build.
    pub weight: usize,
}

#[derive(Clone, Copy)]
struct Slot {
    /// `None` until its first record.
    shape: Option<Shape>,
    stack: StackId,
    /// Its start and end in [`Run::payloads`].
    payload: (usize, usize),
    gap: Gap,
    /// The slot of the record that last followed one of this slot.
    next: usize,
}

#[derive(Default)]
struct Run {
    key: RunKey,
    records: usize,
    pace: Pace,
    slots: Vec<Slot>,
    last_slot: usize,
    payloads: Vec<u8>,
    /// By `what`, thread and the payload's key.
    slot_numbers: FxHashMap<(u64, u64), usize>,
    /// The newest slot for each `what`.
    newest: FxHashMap<u32, usize>,
    heads: Vec<u8>,
    changes: Vec<u8>,
    times: Numbers,
}

impl Runs {
    pub fn latest(&self) -> Timestamp {
        self.last_in_order.0
    }

    /// Tells whether the record's stack must be sent.
    #[inline]
    pub fn push(
        &mut self,
        entry: &Entry<'_>,
        place: Place,
        tables: &Tables,
        dictionary: &mut Dictionary,
    ) -> Result<bool, Unfit> {
        let key = (entry.cpu, tables[ThreadId(entry.shape.thread)].host);
        let number = match self.numbers.get(&key) {
            Some(&number) => number,
            None => self.open(key, place.block_start),
        };
        let run = &mut self.runs[number];
        let in_order = (entry.time, key) >= self.last_in_order;
        if in_order {
            self.last_in_order = (entry.time, key);
        }

        // A busy loop repeats its records, and needs no look-up.
        let likely =
            run.slots.get(run.last_slot).map(|last| last.next).filter(|&next| run.holds(next, entry));
        let number = likely.unwrap_or_else(|| run.choose_slot(entry));
        let has_stack = run.slots[number].stack != entry.stack;
        let has_changes = !in_order || likely.is_none() && !run.holds(number, entry);
        let last = std::mem::replace(&mut run.last_slot, number);
        run.slots[last].next = number;
        if has_changes {
            self.weight +=
                run.change(number, entry, (!in_order).then_some(place.position), tables, dictionary)?;
        }
        let bits = u64::from(has_stack) * slot::HAS_STACK + u64::from(has_changes) * slot::HAS_CHANGES;
        run.heads.varint((number as u64) << slot::SLOT_SHIFT | bits);

        let slot = &mut run.slots[number];
        slot.stack = entry.stack;
        let rhythm = entry.layout.map_or(Rhythm::Reaction, |layout| layout.rhythm);
        let predicted = run.pace.predict(rhythm, entry.shape.value, slot.gap);
        run.times.push(difference(entry.time.0, predicted));
        run.pace.observe(rhythm, &mut slot.gap, predicted, entry.time.0);
        run.records += 1;
        Ok(has_stack)
    }

    #[cold]
    fn open(&mut self, key: RunKey, block_start: Timestamp) -> usize {
        let number = self.numbers.len();
        self.numbers.insert(key, number);
        if number == self.runs.len() {
            self.runs.push(Run::default());
        }
        (self.runs[number].key, self.runs[number].pace) = (key, Pace::new(block_start.0));
        number
    }

    pub fn drain(&mut self, content: &mut Content) {
        let runs = &mut self.runs[..self.numbers.len()];
        if runs.is_empty() {
            return;
        }
        runs.sort_by_key(|run| run.key);
        let mut list = Vec::new();
        for run in runs.iter_mut() {
            list.varint(run.key.0.0);
            list.count(run.records);
            run.times.align();
        }
        let column = |piece: fn(&Run) -> &[u8]| runs.iter().map(piece).collect::<Vec<_>>();
        let (changes, heads) = (column(|run| &run.changes), column(|run| &run.heads));
        let (classes, bits) = (column(|run| &run.times.classes), column(|run| &run.times.bits));
        content.columns(Tag::RUNS, &[&[&list], &changes, &heads, &classes, &bits]);
        runs.iter_mut().for_each(Run::clear);
        self.numbers.clear();
        (self.last_in_order, self.weight) = Default::default();
    }
}

impl Run {
    #[inline]
    fn holds(&self, number: usize, entry: &Entry<'_>) -> bool {
        let Slot { shape, payload: (start, end), .. } = self.slots[number];
        shape == Some(entry.shape) && self.payloads[start..end] == *entry.payload
    }

    #[inline]
    fn choose_slot(&mut self, entry: &Entry<'_>) -> usize {
        let Shape { what, thread, .. } = entry.shape;
        let key = entry.layout.map_or(0, |layout| layout.cells.key(entry.payload));
        let key = (u64::from(what) << 32 | u64::from(thread), key);
        self.slot_numbers.get(&key).copied().unwrap_or_else(|| self.add_slot(what, key))
    }

    #[inline(never)]
    fn add_slot(&mut self, what: u32, key: (u64, u64)) -> usize {
        let (number, model) = (self.slots.len(), self.newest.get(&what).copied());
        if let Some(model) = model.filter(|_| number >= MOST_SLOTS) {
            return model;
        }
        self.changes.optional(model.map(|model| model as u32));
        let blank =
            Slot { shape: None, stack: StackId::EMPTY, payload: (0, 0), gap: Gap::default(), next: 0 };
        self.slots.push(model.map_or(blank, |model| self.slots[model]));
        self.slot_numbers.insert(key, number);
        self.newest.insert(what, number);
        number
    }

    /// Makes a slot hold `entry`, and gives the length of its payload if that is new.
    #[inline(never)]
    fn change(
        &mut self,
        number: usize,
        entry: &Entry<'_>,
        position: Option<usize>,
        tables: &Tables,
        dictionary: &mut Dictionary,
    ) -> Result<usize, Unfit> {
        let (slot, out, new) = (&mut self.slots[number], &mut self.changes, entry.shape);
        let was_blank = slot.shape.is_none();
        let old = slot.shape.replace(new).unwrap_or_default();
        let mask = out.len();
        out.push(0);
        let mut put = |bit: u8, value: u64| {
            out[mask] |= bit;
            out.varint(value);
        };
        if new.what != old.what {
            put(slot::WHAT, new.what.into());
        }
        if new.thread != old.thread || was_blank {
            put(slot::THREAD, dictionary.thread(ThreadId(new.thread), tables)?.into());
        }
        if new.value != old.value {
            put(slot::VALUE, difference(new.value, old.value));
        }
        if new.flags != old.flags {
            put(slot::FLAGS, new.flags.into());
        }
        let before = &self.payloads[slot.payload.0..slot.payload.1];
        let mut built = 0;
        if let Some(layout) = entry.layout.filter(|_| before != entry.payload) {
            built = entry.payload.len();
            fit(built <= limits::PAYLOAD_BYTES, "a payload of more than 128 KiB")?;
            put(slot::PAYLOAD, built as u64);
            layout.cells.encode(entry.payload, before, out);
            slot.payload = (self.payloads.len(), self.payloads.len() + built);
            self.payloads.extend_from_slice(entry.payload);
        }
        if let Some(position) = position {
            out[mask] |= slot::POSITION;
            out.count(position);
        }
        Ok(built)
    }

    fn clear(&mut self) {
        (self.records, self.last_slot) = (0, 0);
        self.slots.clear();
        self.payloads.clear();
        self.slot_numbers.clear();
        self.newest.clear();
        self.heads.clear();
        self.changes.clear();
        self.times.clear();
    }
}
