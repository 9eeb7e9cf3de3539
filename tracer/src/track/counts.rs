//! Counters that grow in userspace, gathered so that the recording gets a few records a second.

use rustc_hash::FxHashMap;

use crate::model::{Count, Counter, Cpu, EventId, Timestamp};

#[derive(Default)]
pub struct Counts {
    amounts: FxHashMap<(Counter, Option<Cpu>, Option<EventId>), u64>,
    pub since: Timestamp,
}

impl Counts {
    #[inline]
    pub fn add(&mut self, counter: Counter, cpu: Option<Cpu>, event: Option<EventId>, amount: u64) {
        *self.amounts.entry((counter, cpu, event)).or_default() += amount;
    }

    /// What was added since the last call.
    pub fn take(&mut self, time: Timestamp) -> Vec<Count> {
        let since = std::mem::replace(&mut self.since, time).min(time);
        let mut amounts: Vec<_> = self.amounts.drain().filter(|(_, amount)| *amount != 0).collect();
        amounts.sort_unstable();
        let count =
            |((counter, cpu, event), amount)| Count { since, cpu, event, ..Count::at(time, counter, amount) };
        amounts.into_iter().map(count).collect()
    }
}
