//! The command line: one file for each command, and the exit statuses that they share.

mod export;
mod info;
mod input;
mod list;
mod logger;
mod merge;
mod report;
mod script;
mod units;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// A Linux profiler and event recorder that can be left running
#[derive(Parser)]
#[command(name = "tracer", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Report(report::Args),
    Script(script::Args),
    Info(info::Args),
    Export(export::Args),
    Merge(merge::Args),
    List(list::Args),
    /// Print a completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// A mistake on the command line that only shows once the command runs. The exit status is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

/// Runs the `tracer` command.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    logger::install();
    let outcome = match cli.command {
        Command::Report(args) => report::run(args),
        Command::Script(args) => script::run(args),
        Command::Info(args) => info::run(args),
        Command::Export(args) => export::run(args),
        Command::Merge(args) => merge::run(args),
        Command::List(args) => list::run(args),
        Command::Completions { shell } => completions(shell),
    };
    outcome.unwrap_or_else(|error| {
        let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
        if causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        log::error!("{error:#}");
        ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
    })
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tracer", &mut script);
    io::Write::write_all(&mut io::stdout(), &script)?;
    Ok(ExitCode::SUCCESS)
}
