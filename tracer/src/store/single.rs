//! One file or stream that gets everything.

use std::fs::File;

use super::sink::Sink;
use super::writer::{Stage, Writer};
use super::{Ending, Keeper, Setup};
use crate::format::{Encoder, RawBlock};
use crate::model::{Batch, Description};

pub struct Single {
    encoder: Encoder,
    writer: Writer<RawBlock>,
}

impl Single {
    pub fn begin(
        file: File,
        failure: String,
        description: &Description,
        setup: Setup,
    ) -> anyhow::Result<Self> {
        let sink = Sink::new(file, failure, description, &setup)?;
        Ok(Self { encoder: Encoder::new(description), writer: Writer::spawn(sink, setup.in_flight)? })
    }
}

impl Keeper for Single {
    fn write(&mut self, batch: &Batch) -> anyhow::Result<()> {
        let outcome = self.encoder.push(batch, &batch.records, batch.until);
        self.writer.send(self.encoder.blocks(), outcome)
    }

    fn finish(mut self: Box<Self>, ending: Ending) -> anyhow::Result<()> {
        let outcome = self.encoder.flush();
        self.writer.send(self.encoder.blocks(), outcome)?;
        self.writer.finish(ending)
    }
}

impl Stage for Sink<File> {
    type Job = RawBlock;

    fn take(&mut self, raw: RawBlock) -> anyhow::Result<()> {
        self.write(&raw)
    }

    fn finish(self) -> anyhow::Result<()> {
        Sink::finish(self)
    }
}
