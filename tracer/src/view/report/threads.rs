//! Each thread's time on and off the CPU.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::row::Amount;
use crate::model::{Batch, Description, Event, EventId, HostId, Memo, Name, Pid, ThreadId, Tid};
use crate::view::calls::Catalog;
use crate::view::missing::{cpu_time_event, nanoseconds};
use crate::view::wait::WaitFields;

/// Those who wait for a lock hand it on to each other, so its slow holder is often not the first.
const MOST_WAKERS: usize = 3;

#[derive(Clone, Debug)]
pub struct Waker {
    pub tid: Tid,
    /// Empty for a thread that was not recorded.
    pub comm: Name,
    /// All the waiting that it ended.
    pub ns: u64,
}

#[derive(Clone, Debug, Default)]
pub struct ThreadTime {
    pub host: HostId,
    pub pid: Pid,
    pub tid: Tid,
    /// The latest.
    pub comm: Name,
    on_cpu: Amount,
    /// `None` when no event tells.
    pub on_cpu_ns: Option<u64>,
    pub off_cpu: Amount,
    /// The part of `off_cpu` in which the thread could have run: preempted, or woken and waiting for a CPU.
    pub runnable_ns: u64,
    /// The threads that ended most of `off_cpu`, the greatest first.
    pub wakers: Vec<Waker>,
}

impl ThreadTime {
    pub fn wall_ns(&self) -> u64 {
        self.off_cpu.weight.saturating_add(self.on_cpu_ns.unwrap_or(0))
    }
}

pub struct Threads {
    on_cpu: Option<(EventId, Event)>,
    off_cpu: EventId,
    fields: WaitFields,
    ids: Catalog<(HostId, Pid, Tid)>,
    /// Indexed like `ids`.
    times: Vec<ThreadTime>,
    slots: Memo<ThreadId, usize>,
    /// The waiting that each waker ended, by the index of the thread that waited.
    woken_ns: FxHashMap<(usize, Tid), u64>,
}

impl Threads {
    /// `None` for a recording without waits.
    pub fn new(description: &Description) -> Option<Self> {
        let (off_cpu, event) = description.wait_event()?;
        Some(Self {
            on_cpu: cpu_time_event(description).map(|(id, event)| (id, event.clone())),
            off_cpu,
            fields: WaitFields::of(event),
            ids: Catalog::default(),
            times: Vec::new(),
            slots: Memo::default(),
            woken_ns: FxHashMap::default(),
        })
    }

    pub fn add(&mut self, batch: &Batch) {
        let on_cpu = self.on_cpu.as_ref().map(|(id, _)| *id);
        for sample in batch.samples().filter(|it| it.event == self.off_cpu || Some(it.event) == on_cpu) {
            let slot = *self.slots.get_or_insert_with(&batch.tables, sample.thread, || {
                let thread = &batch.tables[sample.thread];
                let slot = self.ids.id(&(thread.host, thread.pid, thread.tid)) as usize;
                self.times.resize_with(self.ids.len(), ThreadTime::default);
                self.times[slot].comm = thread.comm.clone();
                slot
            });
            let (time, amount) = (&mut self.times[slot], Amount { weight: sample.period, samples: 1 });
            if sample.event == self.off_cpu {
                let runnable = self.fields.runnable_ns(batch.payload(sample), sample.period);
                time.off_cpu += amount;
                time.runnable_ns = time.runnable_ns.saturating_add(runnable);
                if let Some(waker) = self.fields.waker(batch.payload(sample)) {
                    let ns = self.woken_ns.entry((slot, waker)).or_default();
                    *ns = ns.saturating_add(sample.period);
                }
            } else {
                time.on_cpu += amount;
            }
        }
    }

    /// Those that ran longest come first: most threads of a server wait all the time.
    pub fn finish(mut self) -> Vec<ThreadTime> {
        for (time, &ids) in self.times.iter_mut().zip(self.ids.values()) {
            (time.host, time.pid, time.tid) = ids;
            let Amount { weight, samples } = time.on_cpu;
            time.on_cpu_ns = self.on_cpu.as_ref().and_then(|(_, event)| nanoseconds(event, samples, weight));
        }
        let names: FxHashMap<_, _> =
            self.times.iter().map(|it| ((it.host, it.tid), it.comm.clone())).collect();
        let mut woken: Vec<_> = self.woken_ns.into_iter().collect();
        woken.sort_unstable_by_key(|&((_, tid), ns)| (Reverse(ns), tid));
        for ((slot, tid), ns) in woken {
            let ThreadTime { host, wakers, .. } = &mut self.times[slot];
            if wakers.len() < MOST_WAKERS {
                wakers.push(Waker { tid, comm: names.get(&(*host, tid)).cloned().unwrap_or_default(), ns });
            }
        }
        self.times.sort_by_key(|time| Reverse((time.on_cpu_ns, time.off_cpu.weight)));
        self.times
    }
}
