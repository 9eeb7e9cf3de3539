//! One recording from start to exit status: what ends it, and what is answered meanwhile.

use std::io;
use std::time::Duration;

use anyhow::Context;
use rustix::process::Signal;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{self, MissedTickBehavior};

use super::Options;
use super::command::{self, Running};
use super::control::{Listener, Pending, Reply, Request};
use super::local::{Local, Started};
use super::output::{Outcome, StatusBoard};
use super::progress::{self, LiveLine};
use crate::model::{Counter, MarkKind, Timestamp};
use crate::store::Prepared;
use crate::sys::child::HeldChild;
use crate::sys::clock;
use crate::sys::signals::{Received, Signals};

const TICK: Duration = Duration::from_millis(100);
/// How long a command gets to end by itself before we say that we are waiting for it.
const GRACE: Duration = Duration::from_millis(500);
/// SIGXFSZ is caught so that a file size limit shows as a write error.
const SIGNALS: [Signal; 6] =
    [Signal::INT, Signal::TERM, Signal::HUP, Signal::USR2, Signal::CHILD, Signal::XFSZ];

struct Session<'a> {
    options: &'a Options,
    signals: Signals,
    command: Option<Running>,
    board: StatusBoard,
    /// The signal that told us to stop, and when.
    interrupt: Option<(Signal, Timestamp)>,
    /// Clients that wait for a snapshot, each with the number of files that there were.
    awaiting_snapshot: Vec<(usize, oneshot::Sender<Reply>)>,
    awaiting_end: Vec<oneshot::Sender<Reply>>,
}

async fn sleep_until(time: Option<Timestamp>) {
    match time {
        Some(time) => time::sleep(Duration::from_nanos(time.since(clock::now()))).await,
        None => std::future::pending().await,
    }
}

pub async fn run(options: &Options, prepared: Prepared, held: Option<HeldChild>) -> anyhow::Result<u8> {
    let signals = Signals::listen(&SIGNALS)?;
    let (requests, mut pending) = mpsc::channel(16);
    let listener =
        options.control.as_deref().map(|path| Listener::bind(path, requests.clone())).transpose()?;
    let board = StatusBoard::default();
    let Started { mut recorder, command, mut outcome } =
        Local::start(options, prepared, held, board.clone())?;
    let (awaiting_snapshot, awaiting_end) = (Vec::new(), Vec::new());
    let mut session =
        Session { options, signals, command, board, interrupt: None, awaiting_snapshot, awaiting_end };

    let mut line = LiveLine::new(session.command.is_some());
    let early = session.record(&mut recorder, &mut pending, &mut outcome, &line).await;
    line.erase();
    let (stopped, ring_bytes) = (recorder.stop(), recorder.ring_bytes());
    // Closing events takes the kernel a while, which overlaps with finishing the file.
    let closing = std::thread::spawn(move || drop(recorder));
    let (early, failure) = match early {
        Ok(early) => (early, stopped.err()),
        Err(error) => (None, Some(error)),
    };
    let outcome = match early {
        Some(outcome) => outcome,
        None => session.unless_interrupted_again(&mut outcome).await?.context("the pipeline failed")?,
    };
    let failed = session.conclude(outcome, ring_bytes, failure);
    drop(listener);
    // Lets the replies go out.
    tokio::task::yield_now().await;
    let status = session.wait_for_command().await?;
    let _ = closing.join();
    Ok(if failed { 125 } else { status })
}

impl Session<'_> {
    /// Runs until it is time to stop, or gives the outcome of a pipeline that ended first.
    async fn record(
        &mut self,
        recorder: &mut Local,
        pending: &mut mpsc::Receiver<Pending>,
        outcome: &mut oneshot::Receiver<Outcome>,
        line: &LiveLine,
    ) -> anyhow::Result<Option<Outcome>> {
        let mut ticks = time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let (start, end) =
            (recorder.start_time(), self.options.duration.map(|duration| recorder.start_time() + duration));
        while self.interrupt.is_none() && self.awaiting_end.is_empty() && !self.command_has_ended()? {
            let delay = recorder.is_delayed().then_some(start);
            tokio::select! {
                biased;
                outcome = &mut *outcome => return Ok(Some(outcome.context("the pipeline failed")?)),
                () = sleep_until(delay) => recorder.end_delay()?,
                () = sleep_until(end) => break,
                received = self.signals.next() => match received? {
                    Received { signal: Signal::USR2, .. } if self.options.keeps_history() => recorder.snapshot("SIGUSR2"),
                    Received { signal: Signal::USR2, .. } => log::warn!("SIGUSR2 takes a snapshot only with --keep"),
                    received => self.note_signal(received),
                },
                Some((request, reply)) = pending.recv() => self.answer(recorder, request, reply),
                _ = ticks.tick() => {
                    if recorder.check() && self.command.is_none() {
                        break;
                    }
                    let status = self.board.read();
                    line.draw(&status, recorder.is_paused());
                    self.announce_snapshots(&status.progress.files);
                }
            }
        }
        Ok(None)
    }

    fn command_has_ended(&self) -> io::Result<bool> {
        Ok(self.command.as_ref().map(Running::ended).transpose()?.flatten().is_some())
    }

    fn note_signal(&mut self, Received { signal, from_terminal }: Received) {
        if !matches!(signal, Signal::INT | Signal::TERM | Signal::HUP) {
            return;
        }
        // What the terminal sends, the command has had too.
        if let Some(command) = self.command.as_ref().filter(|_| !from_terminal) {
            command.signal(signal);
        }
        let now = clock::now();
        match self.interrupt {
            None => self.interrupt = Some((signal, now)),
            // `timeout` and `sudo` can deliver one signal twice, and a hang-up comes from both shell and terminal.
            Some((_, first)) if signal == Signal::HUP || (!from_terminal && now < first + TICK / 2) => {}
            Some(_) => std::process::exit(128 + signal.as_raw()),
        }
    }

    async fn unless_interrupted_again<T>(&mut self, work: impl Future<Output = T>) -> io::Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return Ok(done),
                received = self.signals.next() => self.note_signal(received?),
            }
        }
    }

    fn answer(&mut self, recorder: &mut Local, request: Request, reply: oneshot::Sender<Reply>) {
        let status = self.board.read();
        let done = match request {
            Request::Status => Ok(()),
            Request::Pause => recorder.set_paused(true),
            Request::Resume => recorder.set_paused(false),
            Request::Filter(text) => recorder.set_filter(&text),
            Request::Mark(text) => {
                recorder.mark(MarkKind::User, &text);
                Ok(())
            }
            Request::Stop => return self.awaiting_end.push(reply),
            Request::Snapshot if !self.options.keeps_history() => {
                Err(anyhow::anyhow!("there is no history to save without --keep"))
            }
            Request::Snapshot if status.progress.files.len() >= self.options.max_snapshots => {
                Err(anyhow::anyhow!(
                    "the limit of {} snapshots is reached; see --max-snapshots",
                    self.options.max_snapshots
                ))
            }
            Request::Snapshot => {
                recorder.snapshot("tracer ctl snapshot");
                return self.awaiting_snapshot.push((status.progress.files.len(), reply));
            }
        };
        let status = json!({
            "state": if recorder.is_paused() { "paused" } else { "recording" },
            "duration_ns": status.duration_ns,
            "written": status.total.written,
            "filtered": status.total.count(Counter::Filtered),
            "lost": status.total.count(Counter::Lost),
            "written_bytes": status.progress.written_bytes,
            "held_bytes": status.progress.held_bytes,
            "files": status.progress.files.iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>(),
        });
        let _ = reply.send(done.map(|()| status).map_err(|error| format!("{error:#}")));
    }

    fn announce_snapshots(&mut self, files: &[std::path::PathBuf]) {
        for (before, reply) in self.awaiting_snapshot.extract_if(.., |(before, _)| *before < files.len()) {
            let file = std::path::absolute(&files[before]).unwrap_or_else(|_| files[before].clone());
            let _ = reply.send(Ok(json!({"file": file.to_string_lossy()})));
        }
    }

    /// Tells how it went. True when tracer has failed.
    fn conclude(
        &mut self,
        Outcome { totals, stored }: Outcome,
        ring_bytes: u64,
        mut failure: Option<anyhow::Error>,
    ) -> bool {
        progress::warn_of_losses(&totals.ledger.total(), Some(ring_bytes));
        let is_closed_pipe = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
        match stored {
            Ok(Some(progress)) => {
                progress::summarise(&totals, &progress);
                self.announce_snapshots(&progress.files);
            }
            Ok(None) => log::warn!("nothing was recorded: it ended before --delay ran out"),
            Err(error) if error.chain().filter_map(|cause| cause.downcast_ref()).any(is_closed_pipe) => {
                log::warn!("the reader closed the pipe, so recording has stopped");
            }
            Err(error) => failure = Some(error),
        }
        let message = failure.map(|error| format!("{error:#}"));
        message.iter().for_each(|message| log::error!("{message}"));
        for reply in self.awaiting_end.drain(..) {
            let _ = reply.send(message.clone().map_or(Ok(json!({"state": "stopped"})), Err));
        }
        message.is_some()
    }

    /// The end of the recording is no reason to end the command.
    async fn wait_for_command(&mut self) -> io::Result<u8> {
        let mut notice = Some(clock::now() + GRACE);
        loop {
            let Some(command) = &self.command else { return Ok(0) };
            if let Some(ended) = command.ended()? {
                return Ok(command::exit_status(&ended, self.interrupt.map(|(signal, _)| signal)));
            }
            let pid = command.pid();
            tokio::select! {
                received = self.signals.next() => self.note_signal(received?),
                () = sleep_until(notice) => {
                    notice = None;
                    log::info!("recording is over; waiting for the command (process {pid}) to end, or for Ctrl-C");
                }
            }
        }
    }
}
