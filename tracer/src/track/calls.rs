//! Raw mode's timing of calls: entry and exit probes are paired by thread and stack pointer.

use std::collections::BTreeMap;

use super::Sink;
use crate::model::{
    Counter, Event, EventId, Observation, Observed, Rate, RawSample, STACK_POINTER, Tid, Timestamp,
};

pub struct Calls {
    /// For each event.
    minimum_ns: Vec<u64>,
    started: BTreeMap<(Tid, u64, EventId), Timestamp>,
}

fn key(observation: &Observation<'_>, sample: &RawSample<'_>) -> Option<(Tid, u64, EventId)> {
    let user = sample.user?;
    let earlier_registers = (user.register_mask & ((1 << STACK_POINTER) - 1)).count_ones();
    Some((observation.tid, *user.registers.get(earlier_registers as usize)?, sample.event))
}

pub(super) fn minimum_ns(event: &Event) -> u64 {
    if let Rate::Period(minimum) = event.rate { minimum } else { 0 }
}

impl Calls {
    pub fn new(events: &[Event]) -> Self {
        Self { minimum_ns: events.iter().map(minimum_ns).collect(), started: BTreeMap::new() }
    }

    pub fn enter(&mut self, observation: &Observation<'_>, sample: &RawSample<'_>, sink: &mut impl Sink) {
        if let Some(key) = key(observation, sample)
            && self.started.insert(key, observation.time).is_some()
        {
            sink.counts().add(Counter::AbandonedCalls, Some(observation.cpu), Some(sample.event), 1);
        }
    }

    pub fn exit(&mut self, observation: &Observation<'_>, sample: &RawSample<'_>, sink: &mut impl Sink) {
        let Some(start) = key(observation, sample).and_then(|key| self.started.remove(&key)) else { return };
        let period = observation.time.since(start);
        if period >= self.minimum_ns[sample.event.index()] {
            // Without a stack, the registers were there only for the pairing.
            let user = sample.user.filter(|user| !user.stack.is_empty());
            sink.observe(&Observation {
                what: Observed::Sample(RawSample { period, user, ..*sample }),
                ..*observation
            });
        }
    }

    pub fn end_thread(&mut self, tid: Tid, sink: &mut impl Sink) {
        let of_thread = (tid, 0, EventId(0))..=(tid, u64::MAX, EventId(u16::MAX));
        for ((_, _, event), _) in self.started.extract_if(of_thread, |_, _| true) {
            sink.counts().add(Counter::AbandonedCalls, None, Some(event), 1);
        }
    }

    pub fn forget(&mut self, lost: EventId) {
        self.started.retain(|&(_, _, event), _| event != lost);
    }

    pub fn forget_all(&mut self) {
        self.started.clear();
    }

    pub fn open(&self) -> impl Iterator<Item = EventId> {
        self.started.keys().map(|&(_, _, event)| event)
    }
}
