//! Predicting the time of a record from those before it in its run. All arithmetic wraps.

use crate::model::{Event, EventKind, Rate};

/// How an event's samples are spaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rhythm {
    /// A timer fires each `period` nanoseconds.
    Timer,
    /// A counter overflows about as long after the last time as it did then.
    Counter,
    /// The record follows whichever came before, by about as much as the last one in its slot did.
    Reaction,
}

impl Rhythm {
    pub fn of(event: &Event) -> Self {
        match (event.kind, event.rate) {
            (EventKind::Clock, _) => Self::Timer,
            (EventKind::Cycles, _) | (_, Rate::Frequency(_)) => Self::Counter,
            _ => Self::Reaction,
        }
    }
}

/// A slot's part of the state.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gap(u64);

/// A run's part of the state.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    last: u64,
    tick: u64,
}

impl Pace {
    pub fn new(start: u64) -> Self {
        Self { last: start, tick: start }
    }

    #[inline]
    pub fn predict(&self, rhythm: Rhythm, period: u64, gap: Gap) -> u64 {
        match rhythm {
            Rhythm::Timer => self.tick.wrapping_add(period),
            Rhythm::Counter => self.tick.wrapping_add(gap.0),
            Rhythm::Reaction => self.last.wrapping_add(gap.0),
        }
    }

    #[inline]
    pub fn observe(&mut self, rhythm: Rhythm, gap: &mut Gap, predicted: u64, time: u64) {
        let error = time.wrapping_sub(predicted) as i64;
        match rhythm {
            Rhythm::Timer => self.tick = time,
            Rhythm::Counter => (gap.0, self.tick) = (time.wrapping_sub(self.tick), time),
            Rhythm::Reaction => {
                let most = (gap.0 >> 2).saturating_add(64) as i64;
                gap.0 = gap.0.wrapping_add((error.min(most) >> 2) as u64);
            }
        }
        self.last = time;
    }
}
