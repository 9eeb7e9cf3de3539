//! Blocked time outside the kernel. Raw mode pairs each switch out, and the stack taken with it, with the
//! next switch in. In both modes, the waits that are open when recording stops are reported from here.

use std::time::Duration;

use rustc_hash::FxHashMap;
use tracer_common::maps::{WaitFields, WaitState};

use super::Sink;
use crate::capture::ring::Role;
use crate::model::{
    Address, CallGraph, Context, Counter, Cpu, Cut, Event, EventId, Observation, Observed, Pid, RawSample,
    Tid, Timestamp, UserState, unsigned,
};
use crate::sys::procfs::Stat;

/// An exited thread still leaves the CPU once more, and that is no wait.
const AFTERLIFE: Duration = Duration::from_secs(1);

/// The byte of a trace record that has the kernel's `TRACE_FLAG_*`, and those for a hard or soft interrupt and
/// an NMI. The thread that an interrupt happened to find is not the waker.
const COMMON_FLAGS: usize = 2;
const IN_INTERRUPT: u8 = 0x08 | 0x10 | 0x40;

#[derive(Default)]
struct Thread {
    state: WaitState,
    open_start: bool,
    cpu: Option<Cpu>,
    exited: Option<Timestamp>,
    /// Where it last left a CPU. The buffers are reused.
    has_stack: bool,
    ip: Address,
    cut: Option<Cut>,
    chain: Vec<u64>,
    user: Option<(bool, u64)>,
    registers: Vec<u64>,
    stack: Vec<u8>,
}

pub struct Waits {
    reporter: Reporter,
    threads: FxHashMap<Tid, Thread>,
    began: Timestamp,
    /// No switch record has been lost, so a thread that we have not seen leave a CPU left before we began.
    saw_all: bool,
}

struct Reporter {
    event: EventId,
    minimum_ns: u64,
    wants_stacks: bool,
    /// Stands in for a thread that was never seen on any.
    first_cpu: Cpu,
}

impl Thread {
    fn keep_stack(&mut self, sample: &RawSample<'_>) {
        (self.has_stack, self.ip, self.cut) = (true, sample.ip, sample.cut);
        sample.chain.clone_into(&mut self.chain);
        self.user = sample.user.map(|user| {
            user.registers.clone_into(&mut self.registers);
            user.stack.clone_into(&mut self.stack);
            (user.is_32_bit, user.register_mask)
        });
    }

    fn begin_wait(&mut self, pid: Pid, tid: Tid, since: Timestamp, preempted: bool) {
        let (pid, tid, preempted) = (pid.0, tid.0, preempted.into());
        self.state = WaitState { since: since.0, pid, tid, preempted, is_waiting: 1, ..WaitState::default() };
        self.open_start = false;
    }
}

impl Reporter {
    fn end_wait(
        &self,
        thread: &mut Thread,
        time: Timestamp,
        late: bool,
        open_end: bool,
        sink: &mut impl Sink,
    ) {
        let has_stack = std::mem::take(&mut thread.has_stack);
        if std::mem::take(&mut thread.state.is_waiting) == 0 || thread.exited.is_some() {
            return;
        }
        let (period, cpu) = (time.since(Timestamp(thread.state.since)), thread.cpu.unwrap_or(self.first_cpu));
        if period < self.minimum_ns {
            sink.counts().add(Counter::ShortWaits, Some(cpu), Some(self.event), 1);
            return sink.counts().add(Counter::ShortWaitNs, Some(cpu), Some(self.event), period);
        }
        let (open_start, open_end) = (thread.open_start.into(), open_end.into());
        let fields = WaitFields { open_start, open_end, ..thread.state.fields(time.0) };
        let mut sample = RawSample {
            event: self.event,
            period,
            ip: Address(0),
            context: Context::Kernel,
            chain: &[],
            user: None,
            payload: bytemuck::bytes_of(&fields),
            cut: Some(Cut::Missing),
            decided: false,
        };
        if has_stack {
            let (registers, stack) = (&thread.registers[..], &thread.stack[..]);
            let user = thread.user.map(|(is_32_bit, register_mask)| UserState {
                is_32_bit,
                register_mask,
                registers,
                stack,
            });
            (sample.ip, sample.chain, sample.user) = (thread.ip, &thread.chain, user);
            sample.cut = thread.cut.filter(|_| self.wants_stacks);
        }
        let (pid, tid) = (Pid(thread.state.pid), Tid(thread.state.tid));
        sink.observe(&Observation { time, cpu, pid, tid, late, what: Observed::Sample(sample) });
    }
}

impl Waits {
    pub fn new(id: EventId, event: &Event, first_cpu: Cpu) -> Self {
        let (minimum_ns, wants_stacks) =
            (super::calls::minimum_ns(event), event.call_graph != CallGraph::None);
        let reporter = Reporter { event: id, minimum_ns, wants_stacks, first_cpu };
        Self { reporter, threads: FxHashMap::default(), began: Timestamp(0), saw_all: true }
    }

    /// A thread that is asleep now, and of which no switch is seen, has been asleep since `time`.
    pub fn start(&mut self, time: Timestamp, threads: impl Iterator<Item = (Pid, Tid)>) {
        (self.began, self.saw_all) = (time, true);
        let is_asleep = |tid| Stat::of_thread(tid).is_some_and(|stat| stat.state != 'R' && !stat.is_dead());
        for (pid, tid) in threads.filter(|&(_, tid)| is_asleep(tid)) {
            let thread = self.threads.entry(tid).or_default();
            thread.begin_wait(pid, tid, time, false);
            thread.open_start = true;
        }
    }

    pub fn push(&mut self, role: Role, observation: &Observation<'_>, sink: &mut impl Sink) {
        let &Observation { time, cpu, pid, tid, late, .. } = observation;
        if let (Role::Waking { tid_offset }, Observed::Sample(sample)) = (role, &observation.what) {
            let woken = sample.payload.get(tid_offset.into()..).and_then(|rest| rest.get(..4)).map(unsigned);
            let state =
                woken.and_then(|tid| self.threads.get_mut(&Tid(tid as u32))).map(|thread| &mut thread.state);
            if let Some(state) = state.filter(|state| state.is_waiting != 0 && state.woken == 0) {
                state.woken = time.0;
                if sample.payload.get(COMMON_FLAGS).is_some_and(|flags| flags & IN_INTERRUPT == 0) {
                    (state.waker_pid, state.waker_tid) = (pid.0, tid.0);
                }
            }
            return;
        }
        // The idle task, a task outside our pid namespace, or one that has been reaped.
        if tid.0 == 0 || tid.0 == u32::MAX {
            return;
        }
        match (role, &observation.what) {
            (Role::SwitchStack, Observed::Sample(sample)) => {
                self.threads.entry(tid).or_default().keep_stack(sample)
            }
            (Role::Switches(Some(_)), &Observed::SwitchOut { preempted }) => {
                let thread = self.threads.entry(tid).or_default();
                thread.begin_wait(pid, tid, time, preempted);
                thread.cpu = Some(cpu);
            }
            (Role::Switches(Some(_)), Observed::SwitchIn) => {
                let thread = self.threads.entry(tid).or_insert_with(|| {
                    let mut thread = Thread::default();
                    if self.saw_all {
                        thread.begin_wait(pid, tid, self.began, false);
                        thread.open_start = true;
                    }
                    thread
                });
                thread.cpu = Some(cpu);
                self.reporter.end_wait(thread, time, late, false, sink);
            }
            // A new thread waits for a CPU from its birth.
            (_, Observed::Fork { .. }) => self
                .threads
                .entry(tid)
                .insert_entry(Thread::default())
                .get_mut()
                .begin_wait(pid, tid, time, true),
            // Exec by another thread than the first gives it the first one's id.
            (_, Observed::Comm { exec: true, .. }) => drop(self.threads.insert(tid, Thread::default())),
            (_, Observed::Exit) => self.threads.entry(tid).or_default().exited = Some(time),
            _ => {}
        }
    }

    /// `in_kernel` is what the BPF programs know, which is newer than what we do.
    pub fn stop(&mut self, time: Timestamp, in_kernel: &[WaitState], sink: &mut impl Sink) {
        for &state in in_kernel.iter().filter(|state| state.since >= self.began.0 && state.tid != 0) {
            let thread = self.threads.entry(Tid(state.tid)).or_default();
            (thread.state, thread.open_start) = (state, false);
        }
        let mut threads: Vec<_> = self.threads.drain().collect();
        threads.sort_unstable_by_key(|(tid, _)| *tid);
        for (_, mut thread) in threads {
            self.reporter.end_wait(&mut thread, time, false, true, sink);
        }
    }

    pub fn forget(&mut self, lost: EventId) {
        if lost == self.reporter.event {
            self.saw_all = false;
            for thread in self.threads.values_mut() {
                (thread.state.is_waiting, thread.has_stack) = (0, false);
            }
        }
    }

    pub fn forget_the_dead(&mut self, time: Timestamp) {
        self.threads.retain(|_, thread| thread.exited.is_none_or(|exited| exited + AFTERLIFE > time));
    }
}
