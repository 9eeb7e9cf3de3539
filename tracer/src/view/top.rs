//! The few functions in which one event's samples fall most, for a recording of any length.

use std::cmp::Reverse;

use super::calls::{Catalog, NO_STACK};
use super::wait;
use crate::model::{Batch, Description, EventId, EventKind, Memo, StackId};
use crate::text::human;

/// Beyond this many names, the lighter half is forgotten.
const MOST_FUNCTIONS: usize = 16_384;

#[derive(Debug)]
pub struct TopFunctions {
    event: EventId,
    of_waits: bool,
    pub is_on_cpu: bool,
    names: Catalog<String>,
    /// Indexed like `names`.
    weights: Vec<u64>,
    total: u64,
    slots: Memo<StackId, u32>,
}

impl TopFunctions {
    /// Follows the first event that samples time on a CPU, or else the first event.
    pub fn new(description: &Description) -> Self {
        Self::of(description, description.events.iter().position(|event| event.kind.is_on_cpu()).unwrap_or(0))
    }

    pub fn of_waits(description: &Description) -> Option<Self> {
        description.wait_event().map(|(event, _)| Self::of(description, event.index()))
    }

    fn of(description: &Description, index: usize) -> Self {
        let kind = description.events.get(index).map(|event| event.kind);
        Self {
            event: EventId(index as u16),
            of_waits: kind == Some(EventKind::Wait),
            is_on_cpu: kind.is_some_and(EventKind::is_on_cpu),
            names: Catalog::default(),
            weights: Vec::new(),
            total: 0,
            slots: Memo::default(),
        }
    }

    pub fn add(&mut self, batch: &Batch) {
        let tables = &batch.tables;
        for sample in batch.samples().filter(|sample| sample.event == self.event) {
            let slot = *self.slots.get_or_insert_with(tables, sample.stack, || {
                let stack = if self.of_waits { wait::site(tables, sample.stack).stack } else { sample.stack };
                let name = tables.walk(stack).next().map_or(NO_STACK.into(), |leaf| tables.label(leaf));
                let slot = self.names.id(&*name);
                self.weights.resize(self.names.len(), 0);
                slot
            }) as usize;
            self.weights[slot] = self.weights[slot].saturating_add(sample.period);
            self.total = self.total.saturating_add(sample.period);
        }
        if self.names.len() > MOST_FUNCTIONS {
            let kept = self.heaviest(MOST_FUNCTIONS / 2);
            let mut names = Catalog::default();
            self.weights = kept.iter().map(|&slot| self.weights[slot as usize]).collect();
            for slot in kept {
                names.id(&self.names[slot]);
            }
            self.names = names;
            self.slots = Memo::default();
        }
    }

    /// Up to `count` names, not yet safe for a terminal, with their shares from 0 to 1, the largest first.
    pub fn top(&self, count: usize) -> Vec<(&str, f64)> {
        let entry = |slot| (self.names[slot].as_str(), human::share(self.weights[slot as usize], self.total));
        self.heaviest(count).into_iter().map(entry).collect()
    }

    fn heaviest(&self, count: usize) -> Vec<u32> {
        let mut slots: Vec<u32> = (0..self.weights.len() as u32).collect();
        slots.sort_by_key(|&slot| Reverse(self.weights[slot as usize]));
        slots.truncate(count);
        slots
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::fixture::{CLOCK, Fixture, WAIT};

    #[test]
    fn the_hot_function_outlasts_countless_others() {
        let mut top = TopFunctions::new(&Fixture::new().description);
        for round in 0..5 {
            let mut fixture = Fixture::new();
            fixture.sample(CLOCK, 0, 15_000, "main;hot");
            fixture.sample(WAIT, 0, 99_000, "main;nap");
            for index in 0..5_000 {
                fixture.sample(CLOCK, 0, 1, &format!("jit_{round}_{index}"));
            }
            top.add(&fixture.batch);
            assert!(top.names.len() <= MOST_FUNCTIONS);
        }
        assert_eq!(top.top(1), [("hot", 0.75)]);
    }
}
