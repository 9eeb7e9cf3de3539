//! A drain's share of the ledger: it turns the kernel's running totals into counts.
//!
//! A ring reports loss only for all its events together, and only once there is room again, so never at the
//! very end. Each event's own total is read instead whenever loss is possible; in BPF mode, the programs'.

use std::sync::Arc;
use std::time::Duration;

use tracer_common::maps::Tally;

use crate::capture::bpf::Tallies;
use crate::capture::ring::{Layout, Role, Visit};
use crate::capture::station::Feed;
use crate::model::{Count, Counter, Cpu, EventId, Timestamp};
use crate::sys::clock;

/// How often counters that grow all the time go into the recording.
const ENTRY_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Account {
    /// The ring's newest record, or its last empty visit: no loss that is found next can be earlier.
    sound_until: Timestamp,
    tallies: Vec<Tally>,
}

pub struct Books {
    counts_lost: bool,
    tallies: Option<Arc<Tallies>>,
    accounts: Vec<Account>,
    bytes_read: u64,
    counts: Vec<Count>,
    now: Timestamp,
    last_entry: Timestamp,
    is_due: bool,
    is_last: bool,
}

impl Books {
    pub fn new(rings: usize, counts_lost: bool, tallies: Option<Arc<Tallies>>) -> Self {
        let (now, events) = (clock::now(), tallies.as_ref().map_or(0, |tallies| tallies.events));
        let accounts = (0..rings)
            .map(|_| Account { sound_until: now, tallies: vec![Tally::default(); events] })
            .collect();
        let (is_due, is_last) = (false, false);
        Self {
            counts_lost,
            tallies,
            accounts,
            bytes_read: 0,
            counts: Vec::new(),
            now,
            last_entry: now,
            is_due,
            is_last,
        }
    }

    pub fn open(&mut self, now: Timestamp, is_last: bool) {
        (self.now, self.is_last) = (now, is_last);
        self.is_due = is_last || now >= self.last_entry + ENTRY_INTERVAL;
    }

    /// Accounts for a visit to ring number `ring`. A ring that was not crowded lost nothing since the last.
    pub fn enter(
        &mut self,
        ring: usize,
        cpu: Cpu,
        visit: &Visit,
        was_crowded: bool,
        feeds: &mut Vec<Feed>,
        layouts: &[Layout],
    ) {
        let (now, account) = (self.now, &mut self.accounts[ring]);
        self.bytes_read += visit.bytes_read;
        // Loss that the ring itself reports is from before its last visit; any other follows its newest record.
        let lost_since = visit.newest.filter(|_| visit.lost == 0).unwrap_or(account.sound_until).min(now);
        let mut add = |counter, event, amount, since| {
            if amount != 0 {
                self.counts.push(Count { since, cpu: Some(cpu), event, ..Count::at(now, counter, amount) });
            }
        };
        add(Counter::UnknownRecords, None, visit.unknown, now);
        for throttled in visit.throttled.chunk_by(|a, b| a == b) {
            add(Counter::Throttled, throttled[0], throttled.len() as u64, account.sound_until);
        }

        let may_have_overflowed = was_crowded || visit.lost != 0;
        let may_have_lost = may_have_overflowed || self.is_last;
        if !self.counts_lost && self.tallies.is_none() {
            add(Counter::Lost, None, visit.lost, lost_since);
        } else if self.counts_lost
            && (may_have_lost || (self.is_due && feeds.iter().any(|feed| feed.is_retired)))
        {
            for feed in feeds.iter_mut() {
                let layout = &layouts[feed.layout as usize];
                let (counter, event) = match layout.role {
                    // Newer kernels add a timer's missed ticks to its losses. Under a program it has no others.
                    _ if layout.is_timer && (self.tallies.is_some() || !may_have_overflowed) => {
                        (Counter::Skipped, None)
                    }
                    // The programs count their own. A wait without its stack or waker is still written.
                    Role::Tagged | Role::SwitchStack | Role::Waking { .. } => continue,
                    role => role
                        .event()
                        .map_or((Counter::LostSideband, None), |event| (Counter::Lost, Some(event))),
                };
                let total = feed.event.read_extra().unwrap_or(feed.lost);
                add(counter, event, total - std::mem::replace(&mut feed.lost, total), lost_since);
            }
            feeds.retain(|feed| !feed.is_retired);
        }

        if let Some(tallies) = self.tallies.as_ref().filter(|_| may_have_lost || self.is_due) {
            for (index, before) in account.tallies.iter_mut().enumerate() {
                let (total, event) = (tallies.get(cpu, index), Some(EventId(index as u16)));
                add(Counter::Lost, event, total.lost - before.lost, lost_since);
                before.lost = total.lost;
                if self.is_due {
                    let since = self.last_entry;
                    add(Counter::Filtered, event, total.filtered - before.filtered, since);
                    add(Counter::Idle, event, total.idle - before.idle, since);
                    add(Counter::ShortWaits, event, total.short_waits - before.short_waits, since);
                    add(Counter::ShortWaitNs, event, total.short_wait_ns - before.short_wait_ns, since);
                    add(
                        Counter::AbandonedCalls,
                        event,
                        total.abandoned_calls - before.abandoned_calls,
                        since,
                    );
                    add(Counter::MissedThreads, None, total.missed_threads - before.missed_threads, since);
                    *before = total;
                }
            }
        }
        account.sound_until = now;
    }

    pub fn close(&mut self) -> Vec<Count> {
        if self.is_due {
            let (since, amount) =
                (std::mem::replace(&mut self.last_entry, self.now), std::mem::take(&mut self.bytes_read));
            self.counts.extend(
                (amount != 0).then(|| Count { since, ..Count::at(self.now, Counter::RingBytes, amount) }),
            );
        }
        std::mem::take(&mut self.counts)
    }
}
