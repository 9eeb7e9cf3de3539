//! The end of the pipeline: batches go to the store, trigger marks become snapshots, and the totals are
//! kept for the live line, `tracer ctl` and the summary.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::model::{Batch, Description, MarkKind, Name, Record, Timestamp};
use crate::store::{Prepared, Progress, Store};
use crate::view::{Ledger, Tally, TopFunctions};

const STATUS_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Status {
    pub duration_ns: u64,
    pub total: Tally,
    pub progress: Progress,
}

/// The latest status, for other threads.
#[derive(Clone, Default)]
pub struct StatusBoard(Arc<Mutex<Status>>);

impl StatusBoard {
    pub fn read(&self) -> Status {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

pub struct Output {
    /// Until the stream reaches the start of the recording, no file is touched.
    prepared: Option<Prepared>,
    store: Option<Store>,
    /// `None` when there is no history to take snapshots of.
    after: Option<Duration>,
    causes: VecDeque<(Timestamp, Name)>,
    board: StatusBoard,
    posted: Timestamp,
    totals: Totals,
}

pub struct Totals {
    pub description: Description,
    pub ledger: Ledger,
    pub top: TopFunctions,
    pub end: Timestamp,
}

pub struct Outcome {
    pub totals: Totals,
    /// `None` when recording ended before it began.
    pub stored: anyhow::Result<Option<Progress>>,
}

impl Output {
    pub fn new(
        prepared: Prepared,
        description: Description,
        after: Option<Duration>,
        board: StatusBoard,
    ) -> Self {
        let (ledger, top, end) =
            (Ledger::new(&description), TopFunctions::new(&description), description.start.monotonic);
        let totals = Totals { description, ledger, top, end };
        Self {
            prepared: Some(prepared),
            store: None,
            after,
            causes: VecDeque::new(),
            board,
            posted: end,
            totals,
        }
    }

    pub fn write(&mut self, batch: &mut Batch) -> anyhow::Result<()> {
        let start = self.totals.description.start.monotonic;
        if let Some(prepared) = self.prepared.take_if(|_| batch.until >= start) {
            // Processes are followed during `--delay`, but what they did then is not part of the recording.
            batch.records.retain(|record| record.time() >= start);
            self.store = Some(prepared.begin(self.totals.description.clone())?);
        }
        let Some(store) = &mut self.store else { return Ok(()) };
        store.write(batch)?;
        self.totals.ledger.add(batch);
        self.totals.top.add(batch);
        self.totals.end = batch.until;

        if let Some(after) = self.after {
            self.causes.extend(batch.records.iter().filter_map(|record| match record {
                Record::Mark(mark) if mark.kind == MarkKind::Trigger => Some((mark.time, mark.text.clone())),
                _ => None,
            }));
            self.take_snapshots(batch.until - after)?;
        }
        if let Some(store) = self.store.as_ref().filter(|_| self.posted + STATUS_INTERVAL <= batch.until) {
            self.posted = batch.until;
            let (duration_ns, total) = (batch.until.since(start), self.totals.ledger.total());
            *self.board.0.lock().unwrap_or_else(PoisonError::into_inner) =
                Status { duration_ns, total, progress: store.progress() };
        }
        Ok(())
    }

    /// Takes those whose cause is no later than `due`. One that the store has no room for waits its turn.
    fn take_snapshots(&mut self, due: Timestamp) -> anyhow::Result<()> {
        while let (Some((time, cause)), Some(store)) =
            (self.causes.front().filter(|(time, _)| *time <= due), &mut self.store)
        {
            let Some(path) = store.snapshot(*time)? else { break };
            log::info!("snapshot {}: {cause}", path.display());
            self.causes.pop_front();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Outcome {
        // A trigger whose `--after` has not run out gets what there is.
        let stored = self.take_snapshots(Timestamp(u64::MAX));
        let stored = stored.and_then(|()| self.store.take().map(Store::finish).transpose());
        Outcome { totals: self.totals, stored }
    }

    pub fn abandon(self, error: anyhow::Error) -> Outcome {
        Outcome { totals: self.totals, stored: Err(error) }
    }
}
