//! `tracer merge`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::export::stream;
use super::{UsageError, input};
use crate::export::output::check_apart;
use crate::export::{Format, Watched};
use crate::text::units;
use crate::{read, store};

/// Join recordings of one or many hosts on wall-clock time
#[derive(clap::Args)]
pub struct Args {
    /// Recordings, perf.data files or --split-cpus folders; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Where to write; - is standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// 1 to 22, or 0 for no compression
    #[arg(short = 'z', long, value_name = "N", value_parser = units::compression_level)]
    #[arg(default_value_t = store::DEFAULT_LEVEL)]
    compression_level: u8,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut seen = HashSet::new();
    for file in &args.files {
        check_apart(file, &args.output)?;
        ensure!(
            seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())),
            UsageError(format!("{} is named twice, so its samples would count twice", file.display()))
        );
    }
    let mut source = Watched::new(read::merge(&args.files)?, "merging")?;
    stream(&args.output, Format::Tracer, false, |out| {
        store::transcode(&mut source, args.compression_level, out)
    })
    .with_context(|| format!("cannot merge into {}", args.output.display()))?;
    Ok(input::conclude(&source))
}
