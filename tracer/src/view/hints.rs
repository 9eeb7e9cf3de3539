//! What a reader of a profile would otherwise have to guess: why code has no names, and where a trigger's
//! cause is.

use crate::model::{Batch, Description, MarkKind, Mode, ModuleKind, Record, Timestamp};
use crate::text::human::instant;

const MOST_TRIGGERS: usize = 5;

const PYTHON: &str =
    "Python shows as its interpreter's C functions; from 3.12, `python3 -X perf` adds its own";
const GENERATED: &str =
    "generated code has no names; have its runtime write a perf map, as `node --perf-basic-prof` does";

#[derive(Debug, Default)]
pub struct Hints {
    /// The epoch of the tables, and how many of their modules and symbols have been looked at.
    seen: (u64, usize, usize),
    has_python: bool,
    has_generated_code: bool,
    has_generated_names: bool,
    /// When each fired, the length of the wait or call that did it, and its text.
    triggers: Vec<(Timestamp, Option<u64>, String)>,
}

impl Hints {
    pub fn add(&mut self, description: &Description, batch: &Batch) {
        let tables = &batch.tables;
        let (_, modules, symbols) = if self.seen.0 == tables.epoch() { self.seen } else { (0, 0, 0) };
        self.seen = (tables.epoch(), tables.modules().len(), tables.symbols().len());
        // An import says for itself why generated code has no names.
        self.has_generated_code |= description.mode != Mode::Imported
            && tables.modules()[modules..].iter().any(|module| module.kind == ModuleKind::Jit);
        for symbol in &tables.symbols()[symbols..] {
            self.has_python |= symbol.name.as_bytes() == b"_PyEval_EvalFrameDefault";
            self.has_generated_names |= tables[symbol.module].kind == ModuleKind::Jit;
        }

        for record in &batch.records {
            if let Record::Mark(mark) = record
                && mark.kind == MarkKind::Trigger
                && self.triggers.len() < MOST_TRIGGERS
            {
                let cause = batch.samples().find(|sample| {
                    sample.time == mark.time && description.events[sample.event.index()].kind.is_interval()
                });
                self.triggers.push((mark.time, cause.map(|sample| sample.period), mark.text.lossy().into()));
            }
        }
    }

    pub fn on_names(&self) -> impl Iterator<Item = String> {
        let hints = [(self.has_python, PYTHON), (self.has_generated_code, GENERATED)];
        hints.into_iter().filter(|hint| hint.0 && !self.has_generated_names).map(|hint| hint.1.into())
    }

    /// Times count from `origin`.
    pub fn on_triggers(&self, origin: Timestamp) -> impl Iterator<Item = String> {
        self.triggers.iter().map(move |(time, length, text)| {
            let end = time.since(origin);
            let advice = length.map_or(String::new(), |length| {
                // An instant is rounded down, and the end of a range is outside it.
                let [from, to] = [end.saturating_sub(length), end.saturating_add(1_000_000)].map(instant);
                format!("; `--time {from}..{to}` shows just that")
            });
            format!("at {}, {text}{advice}", instant(end))
        })
    }
}
