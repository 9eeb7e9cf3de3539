//! The flight recorder: encoding into a history in memory, and saving windows of it on other threads.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use anyhow::Context;

use super::history::{History, Limits, Window};
use super::numbering::Numbering;
use super::origin::Origins;
use super::place::Place;
use super::writer::{Stage, Worker, Writer, join};
use super::{Ending, Keeper, Setup};
use crate::format::{Compressor, Encoder, RawBlock};
use crate::model::{Batch, Description, Timestamp};

/// Each snapshot that is being saved keeps its own history alive.
const MOST_SAVING: usize = 2;

enum Job {
    Block(RawBlock),
    Save(Box<Request>),
}

struct Request {
    place: Place,
    cause: Timestamp,
    ending: Ending,
    origins: Origins,
    /// Is held until the file is whole.
    permit: Arc<()>,
}

/// What the writer's half tells the caller's.
#[derive(Default)]
struct Signals {
    segment_is_full: AtomicBool,
    oldest: AtomicU64,
}

pub struct Flight {
    place: Place,
    numbering: Numbering,
    origins: Origins,
    until: Timestamp,
    encoder: Encoder,
    signals: Arc<Signals>,
    permits: Arc<()>,
    writer: Writer<Job>,
}

struct Memory {
    history: History,
    compressor: Compressor,
    setup: Setup,
    signals: Arc<Signals>,
    saver: Option<Worker>,
}

impl Flight {
    pub fn begin(
        place: Place,
        description: Description,
        limits: Limits,
        setup: Setup,
    ) -> anyhow::Result<Self> {
        let numbering = Numbering::new(place.clone())?;
        // Left there, it would pass for the last window if this process were killed.
        place.retire().context(place.cannot_write())?;
        let (signals, in_flight) = (Arc::<Signals>::default(), setup.in_flight);
        let (history, compressor) = (History::new(limits), Compressor::new(setup.level)?);
        let memory = Memory { history, compressor, setup, signals: signals.clone(), saver: None };
        Ok(Self {
            place,
            numbering,
            until: description.start.monotonic,
            encoder: Encoder::new(&description),
            origins: Origins::new(description),
            signals,
            permits: Arc::default(),
            writer: Writer::spawn(memory, in_flight)?,
        })
    }

    fn save(&mut self, place: Place, cause: Timestamp, ending: Ending) -> anyhow::Result<()> {
        let outcome = self.encoder.flush();
        self.writer.send(self.encoder.blocks().map(Job::Block), outcome)?;
        let request =
            Request { place, cause, ending, origins: self.origins.clone(), permit: self.permits.clone() };
        self.writer.send([Job::Save(request.into())], Ok(()))
    }
}

impl Keeper for Flight {
    fn write(&mut self, batch: &Batch) -> anyhow::Result<()> {
        self.origins.observe(batch);
        self.origins.forget_before(Timestamp(self.signals.oldest.load(Relaxed)));
        self.until = self.until.max(batch.until);
        let mut outcome = self.encoder.push(batch, &batch.records, batch.until);
        if self.signals.segment_is_full.swap(false, Relaxed) {
            outcome = outcome.and_then(|()| self.encoder.end_segment());
        }
        self.writer.send(self.encoder.blocks().map(Job::Block), outcome)
    }

    fn snapshot(&mut self, cause: Timestamp) -> anyhow::Result<Option<PathBuf>> {
        if Arc::strong_count(&self.permits) > MOST_SAVING {
            return Ok(None);
        }
        let place = self.numbering.next();
        self.save(place.clone(), cause, Ending::Clean)?;
        Ok(Some(place.path()))
    }

    fn finish(mut self: Box<Self>, ending: Ending) -> anyhow::Result<()> {
        self.save(self.place.clone(), self.until, ending)?;
        self.writer.finish(Ending::Clean)
    }
}

impl Stage for Memory {
    type Job = Job;

    fn take(&mut self, job: Job) -> anyhow::Result<()> {
        match job {
            Job::Block(raw) => {
                if self.history.push(self.compressor.compress(&raw)?, raw.begins_segment) {
                    self.signals.segment_is_full.store(true, Relaxed);
                }
                self.signals.oldest.store(self.history.oldest().unwrap_or_default().0, Relaxed);
                self.setup.account.lock().held_bytes = self.history.bytes();
            }
            Job::Save(request) => {
                let Request { place, cause, ending, origins, permit } = *request;
                let (window, setup) = (self.history.around(cause, ending), self.setup.clone());
                // Files are listed in the order of their causes, so each waits for the one before it.
                let earlier = self.saver.take();
                self.saver = Some(thread::Builder::new().name("save".into()).spawn(move || {
                    let before = earlier.map_or(Ok(()), join);
                    let saved = save(&window, &origins, &place, &setup);
                    drop(permit);
                    setup.account.lock().files.extend(saved.is_ok().then(|| place.path()));
                    before.and(saved)
                })?);
            }
        }
        self.saver.take_if(|saver| saver.is_finished()).map_or(Ok(()), join)
    }

    fn finish(self) -> anyhow::Result<()> {
        self.saver.map_or(Ok(()), join)
    }
}

/// Whatever could be written gets the file's name, since any prefix is a recording.
fn save(window: &Window, origins: &Origins, place: &Place, setup: &Setup) -> anyhow::Result<()> {
    let partial = place.with_suffix("partial");
    let file = partial.create().context(place.cannot_write())?;
    let written = window.write(file, place.cannot_write(), origins, setup);
    written.and(partial.rename_to(place).context(place.cannot_write()))
}
