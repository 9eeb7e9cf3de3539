//! Recording on this machine: assembling the stages, and what can be done to them while they run.

use std::thread;
use std::time::Duration;

use anyhow::Context;
use crossbeam_channel::Sender;
use tokio::sync::oneshot;

use super::Options;
use super::command::Running;
use super::output::{Outcome, Output, StatusBoard};
use super::pipeline::{Course, Intake, Message, Order, Pipeline};
use super::triggers::Triggers;
use crate::capture::{Capture, Drains, Log, Target};
use crate::filter::Filter;
use crate::model::{
    ClockPair, Count, Counter, Description, Host, Mark, MarkKind, Mode, Name, Record, Timestamp,
};
use crate::resolve::{self, Origin, Resolver};
use crate::store::Prepared;
use crate::sys::child::HeldChild;
use crate::sys::clock;
use crate::track::Tracker;

/// Long enough for a BPF program that had already started to finish.
const SETTLING_TIME: Duration = Duration::from_micros(200);

pub struct Local {
    /// `None` once they have made their last round.
    drains: Option<Drains>,
    capture: Capture,
    orders: Sender<Message>,
    log: Option<Log>,
    start: Timestamp,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Delayed,
    Recording,
    Paused,
}

pub struct Started {
    pub recorder: Local,
    pub command: Option<Running>,
    pub outcome: oneshot::Receiver<Outcome>,
}

impl Local {
    /// Opens the events, lets the command run, and only then starts the stages that touch the output.
    pub fn start(
        options: &Options,
        prepared: Prepared,
        held: Option<HeldChild>,
        board: StatusBoard,
    ) -> anyhow::Result<Started> {
        let request = &options.request;
        let mut capture = Capture::open(request)?;
        capture.plan.notes.iter().for_each(|note| log::info!("{note}"));
        let host = Host { cpus: capture.cpus(), ..resolve::this_host() };
        let resolver = Resolver::new(resolve::Options {
            origin: Origin::Live,
            host: host.clone(),
            events: capture.plan.events.clone(),
            symbols: options.symbols,
            watch_credentials: capture.mode() == Mode::Raw && request.filter_may_change
                || request
                    .filter
                    .iter()
                    .chain(request.conditions.iter().flat_map(|when| &when.filter))
                    .any(Filter::uses_credentials),
        });
        let (orders, messages) = crossbeam_channel::unbounded();
        let rounds = orders.clone();
        let drains = capture.start_drains(options.affinity, options.realtime, move |round| {
            rounds.send(Message::Round(round)).is_ok()
        })?;
        let flow = drains.flow.clone();
        let log = capture.take_log();

        let is_command = matches!(capture.target, Target::Command(_));
        let now = clock::both();
        let start = now.monotonic + options.delay;
        let mut recorder = Self { drains: Some(drains), capture, orders, log, start, phase: Phase::Delayed };
        if options.delay.is_zero() {
            recorder.begin(start, is_command)?;
        }
        let command = held.map(|held| Running::release(held, &options.command)).transpose()?;

        let Self { capture, .. } = &recorder;
        let description = Description {
            mode: capture.mode(),
            start: ClockPair { monotonic: start, unix_ns: now.unix_ns_at(start) },
            events: capture.plan.events.clone(),
            recorder: concat!("tracer ", env!("CARGO_PKG_VERSION")).into(),
            command_line: std::env::args_os().map(|word| Name::from(word.as_encoded_bytes())).collect(),
            target: capture.target.to_string(),
            filter: request.filter.as_ref().map(|filter| filter.text().into()),
            notes: capture.plan.notes.clone(),
            hosts: vec![host],
        };
        let first_cpu = description.hosts[0].cpus[0];
        let tracker = Tracker::new(
            &capture.plan,
            capture.target.clone(),
            first_cpu,
            request.cpus.is_none(),
            request.switch_events,
        );
        let intake = Intake::new(resolver, &capture.plan, request.filter.clone());
        let triggers =
            Triggers::new(&options.triggers, &description.events, options.after, options.max_snapshots);
        let pipeline = Pipeline {
            parser: capture.parser(),
            course: Course::new(tracker, intake, triggers, is_command && options.delay.is_zero()),
            output: Output::new(
                prepared,
                description,
                options.keeps_history().then_some(options.after),
                board,
            ),
            flow,
        };
        let existing = if is_command { Vec::new() } else { capture.target.processes() };
        let (is_raw, (finished, outcome)) = (capture.mode() == Mode::Raw, oneshot::channel());
        thread::Builder::new()
            .name("pipeline".into())
            .spawn(move || finished.send(pipeline.run(messages, existing, is_raw)).is_ok())?;
        Ok(Started { recorder, command, outcome })
    }

    /// If the pipeline has failed, its outcome says so.
    fn order(&self, time: Timestamp, order: Order) {
        let _ = self.orders.send(Message::Order(time, order));
    }

    fn begin(&mut self, time: Timestamp, at_exec: bool) -> anyhow::Result<()> {
        self.order(time, Order::Start);
        if let threads @ 1.. = std::mem::take(&mut self.capture.unsettled_threads) {
            self.order(
                time,
                Order::Record(Record::Count(Count::at(time, Counter::MissedThreads, threads as u64))),
            );
        }
        self.phase = Phase::Recording;
        self.capture.start(time, at_exec).context("cannot enable the events")
    }

    fn halt(&mut self) -> anyhow::Result<()> {
        self.phase = Phase::Paused;
        self.capture.stop().context("cannot disable the events")?;
        thread::sleep(SETTLING_TIME);
        self.order(clock::now(), Order::Stop(self.capture.unfinished()));
        Ok(())
    }

    pub fn start_time(&self) -> Timestamp {
        self.start
    }

    pub fn is_delayed(&self) -> bool {
        self.phase == Phase::Delayed
    }

    pub fn is_paused(&self) -> bool {
        self.phase != Phase::Recording
    }

    pub fn ring_bytes(&self) -> u64 {
        self.capture.ring_bytes
    }

    pub fn end_delay(&mut self) -> anyhow::Result<()> {
        self.begin(clock::now().max(self.start), false)
    }

    pub fn set_paused(&mut self, paused: bool) -> anyhow::Result<()> {
        match (self.phase, paused) {
            (Phase::Delayed, _) => anyhow::bail!("recording has not begun: --delay has not run out"),
            (Phase::Recording, true) => {
                self.halt()?;
                self.mark(MarkKind::Pause, "");
            }
            (Phase::Paused, false) => {
                self.mark(MarkKind::Resume, "");
                self.begin(clock::now(), false)?;
            }
            _ => {}
        }
        Ok(())
    }

    pub fn mark(&self, kind: MarkKind, text: &str) {
        let now = clock::now();
        self.order(now, Order::Record(Record::Mark(Mark::new(now, kind, text))));
    }

    pub fn snapshot(&self, cause: &'static str) {
        self.order(clock::now(), Order::Snapshot(cause));
    }

    /// An empty text removes the filter.
    pub fn set_filter(&mut self, text: &str) -> anyhow::Result<()> {
        let filter = (!text.trim().is_empty()).then(|| Filter::parse(text)).transpose()?;
        filter.iter().try_for_each(|filter| filter.check(&self.capture.plan.events))?;
        self.capture.set_filter(filter.as_ref());
        self.order(clock::now(), Order::Filter(filter));
        Ok(())
    }

    /// Relays the BPF programs' log, and follows CPUs as they go and come. True when all that the user named
    /// has ended.
    pub fn check(&mut self) -> bool {
        self.log.iter_mut().for_each(Log::flush);
        for mark in self.capture.follow_hotplug() {
            let state = if mark.kind == MarkKind::CpuOffline {
                "went offline"
            } else {
                "is online, and sampled again"
            };
            log::info!("CPU {} {state}", mark.cpu.unwrap_or_default());
            self.order(mark.time, Order::Record(Record::Mark(mark)));
        }
        self.capture.target_has_ended()
    }

    /// Stops sampling and has the rings emptied. The pipeline then finishes the file.
    pub fn stop(&mut self) -> anyhow::Result<()> {
        let halted = if self.phase == Phase::Recording { self.halt() } else { Ok(()) };
        self.drains = None;
        self.log.iter_mut().for_each(Log::flush);
        halted
    }
}
