//! A profile for the Firefox Profiler. Samples fill call trees, with a track for each thread and event. Tracepoint
//! hits, intervals, switches, marks and losses are markers.

mod frames;
mod markers;
mod tracks;

use std::io::{self, Write};
use std::time::Duration;

use fxprof_processed_profile::{
    self as fx, CpuDelta, MarkerTiming, Profile, ReferenceTimestamp, SamplingInterval, StackHandle,
    ThreadHandle,
};
use rustc_hash::FxHashMap;

use self::frames::Stacks;
use self::markers::Markers;
use self::tracks::Tracks;
use super::events::{like_events, main_event};
use super::gaps;
use crate::model::{
    Batch, CallGraph, Counter, Description, Event, EventId, EventKind, Ledger, Rate, Record, Sample, Source,
    Task, TaskChange, Timestamp,
};

pub fn write(source: &mut dyn Source, lines: bool, out: &mut dyn Write) -> anyhow::Result<()> {
    let description = source.description().clone();
    let mut builder = Builder::new(&description, lines);
    let mut ledger = Ledger::new(&description);
    while let Some(batch) = source.next_batch()? {
        ledger.add(batch);
        batch.records.iter().for_each(|record| builder.add(batch, record));
    }
    let whole = builder.interval(description.start.monotonic, source.status().end);
    for note in gaps::notes(source, &ledger) {
        builder.note(whole.clone(), "note", &note);
    }
    Ok(serde_json::to_writer(out, &builder.profile).map_err(io::Error::from)?)
}

struct Builder<'a> {
    description: &'a Description,
    profile: Profile,
    tracks: Tracks,
    stacks: Stacks,
    markers: Markers,
    like: Vec<EventId>,
    /// The event whose samples are on each thread's own track.
    main: Option<EventId>,
    /// The profiler weighs time in whole samples of this many nanoseconds.
    interval_ns: u64,
    /// What rounding has left over for each stack, so that its sum stays right.
    remainders: FxHashMap<(ThreadHandle, Option<StackHandle>), u64>,
}

/// A hit without a stack would only swell the file.
fn fills_call_tree(event: &Event) -> bool {
    !is_hit(event) || event.call_graph != CallGraph::None
}

fn is_hit(event: &Event) -> bool {
    matches!(event.kind, EventKind::Tracepoint | EventKind::Probe)
}

impl<'a> Builder<'a> {
    fn new(description: &'a Description, lines: bool) -> Self {
        let events = &description.events;
        let like = like_events(events);
        let main = main_event(events, like.iter().copied().filter(|id| fills_call_tree(&events[id.index()])));
        let interval_ns = match main.map(|id| (events[id.index()].kind, events[id.index()].rate)) {
            Some((EventKind::Clock | EventKind::Cycles, Rate::Frequency(hz @ 1..=1_000_000_000))) => {
                1_000_000_000 / hz
            }
            Some((EventKind::Clock, Rate::Period(period @ 1000..))) => period,
            _ => 1_000_000,
        };
        let start = ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(
            description.start.unix_ns,
        ));
        let product = if description.target.is_empty() { "tracer" } else { &description.target };
        let mut profile = Profile::new(product, start, SamplingInterval::from_nanos(interval_ns));
        profile.set_symbolicated(true);
        if let [host] = &description.hosts[..] {
            profile.set_os_name(&format!("Linux {}", host.kernel_release.lossy()));
        }
        let (stacks, markers) = (Stacks::new(&mut profile, lines), Markers::new(&mut profile, events));
        let (tracks, remainders) = (Tracks::new(description), FxHashMap::default());
        Self { description, profile, tracks, stacks, markers, like, main, interval_ns, remainders }
    }

    fn add(&mut self, batch: &Batch, record: &Record) {
        match record {
            Record::Sample(sample) => self.sample(batch, sample),
            Record::Task(task) => self.task(batch, task),
            Record::Mark(mark) => {
                self.note(MarkerTiming::Instant(self.time(mark.time)), mark.kind.name(), &mark.text.lossy());
            }
            Record::Count(count)
                if matches!(count.counter, Counter::Lost | Counter::Throttled | Counter::LostSideband)
                    && count.amount > 0 =>
            {
                let cpu = count.cpu.map(|cpu| format!(" on CPU {cpu}")).unwrap_or_default();
                let text = format!("{}{cpu}{}", count.amount, self.tracks.host_suffix(count.host));
                self.note(self.interval(count.since, count.time), count.counter.name(), &text);
            }
            Record::Count(_) => {}
        }
    }

    fn sample(&mut self, batch: &Batch, sample: &Sample) {
        let (id, event) = (self.like[sample.event.index()], &self.description.events[sample.event.index()]);
        let (tables, end) = (&batch.tables, self.time(sample.time));
        let start = if event.kind.is_interval() {
            sample.time - Duration::from_nanos(sample.period)
        } else {
            sample.time
        };
        let begin = self.time(start);
        let thread = self.tracks.thread(&mut self.profile, tables, sample.thread, begin);
        if is_hit(event) || event.kind.is_interval() {
            let timing =
                if is_hit(event) { MarkerTiming::Instant(end) } else { MarkerTiming::Interval(begin, end) };
            let stack = self.stacks.of(&mut self.profile, thread, tables, sample);
            let marker = self.markers.hit(&mut self.profile, sample, event, batch.payload(sample));
            let marker = self.profile.add_marker(thread, timing, marker);
            self.profile.set_marker_stack(thread, marker, stack);
        }
        if !fills_call_tree(event) {
            return;
        }
        let beside = Some(id).filter(|&id| self.main != Some(id));
        let beside =
            beside.and_then(|id| self.tracks.of_event(&mut self.profile, &tables[sample.thread], id));
        let track = beside.unwrap_or(thread);
        let stack = self.stacks.of(&mut self.profile, track, tables, sample);
        let mut weight = sample.period;
        if event.kind.counts_nanoseconds() {
            let remainder = self.remainders.entry((track, stack)).or_insert(self.interval_ns / 2);
            let due = remainder.saturating_add(sample.period);
            (weight, *remainder) = (due / self.interval_ns, due % self.interval_ns);
        }
        // The activity graph is drawn from this.
        let busy = CpuDelta::from_nanos(match event.kind {
            EventKind::Clock => sample.period,
            EventKind::Wait => 0,
            _ => self.interval_ns,
        });
        // A weight has 31 bits. A period of cycles can need a few more, but no real one needs ten.
        for _ in 0..1024 {
            let part = i32::try_from(weight).unwrap_or(i32::MAX);
            self.profile.add_sample(track, end, stack, busy, part);
            weight -= part as u64;
            if weight == 0 {
                break;
            }
        }
    }

    fn task(&mut self, batch: &Batch, task: &Task) {
        let (time, about) = (self.time(task.time), &batch.tables[task.thread]);
        let timing = match task.change {
            TaskChange::Fork { .. } => return self.tracks.fork(about, time),
            TaskChange::Exit => return self.tracks.exit(&mut self.profile, about, time),
            TaskChange::Exec | TaskChange::Rename => return,
            TaskChange::SwitchIn => MarkerTiming::IntervalStart(time),
            TaskChange::SwitchOut { .. } => MarkerTiming::IntervalEnd(time),
        };
        let thread = self.tracks.thread(&mut self.profile, &batch.tables, task.thread, time);
        let marker = self.markers.note(&mut self.profile, "running", &format!("CPU {}", task.cpu));
        self.profile.add_marker(thread, timing, marker);
    }

    /// Adds a marker to the recording's own track.
    fn note(&mut self, timing: MarkerTiming, name: &str, text: &str) {
        let track = self.tracks.of_recording(&mut self.profile);
        let marker = self.markers.note(&mut self.profile, name, text);
        self.profile.add_marker(track, timing, marker);
    }

    fn time(&self, time: Timestamp) -> fx::Timestamp {
        fx::Timestamp::from_nanos_since_reference(time.since(self.description.start.monotonic))
    }

    fn interval(&self, from: Timestamp, to: Timestamp) -> MarkerTiming {
        MarkerTiming::Interval(self.time(from.min(to)), self.time(to))
    }
}
