//! `cargo xtask bench`: tracer and perf in turn on the same workloads, as ratios of medians.
//! docs/performance.md explains each row.

mod costs;
mod lab;
mod readers;
mod scale;
mod sizes;
mod table;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use lab::Lab;

#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: all but `keep`]
    parts: Vec<Part>,
    /// Runs of each measurement, of which the median is taken
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// Bytes per sample with frame pointers
    Size,
    /// Bytes and recorder CPU per whole stack
    Whole,
    /// Bytes, recorder CPU and time added in a flood of system calls
    Flood,
    /// Time added to the target at 10 kHz
    Timer,
    /// Time added to a program that is not the target
    Bystander,
    /// Time added by a hit that BPF filters out
    Filter,
    /// `record -- true`
    Startup,
    /// `report`
    Report,
    /// 256 synthetic rings against 2
    Rings,
    /// Peak memory at ten times the length
    Memory,
    /// Size and CPU at each compression level
    Levels,
    /// Memory over 20 minutes of `--keep 60s` under process churn
    Keep,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        tracer_tests::is_root(),
        "the benchmark records tracepoints and loads BPF programs: run it as root"
    );
    let lab = Lab::new(args.runs.into())?;
    let usual = Part::value_variants().iter().copied().filter(|&part| part != Part::Keep).collect();
    table::header();
    for part in if args.parts.is_empty() { &usual } else { &args.parts } {
        match part {
            Part::Size => sizes::frame_pointers(&lab),
            Part::Whole => sizes::whole_stacks(&lab),
            Part::Flood => costs::flood(&lab),
            Part::Timer => costs::timer(&lab),
            Part::Bystander => costs::bystander(&lab),
            Part::Filter => costs::filtered_hit(&lab),
            Part::Startup => costs::startup(&lab),
            Part::Report => readers::report(&lab),
            Part::Rings => scale::rings(&lab),
            Part::Memory => readers::memory(&lab),
            Part::Levels => sizes::levels(&lab),
            Part::Keep => scale::keep(&lab),
        }?;
    }
    Ok(())
}
