//! `tracer script`.

use std::io::{self, BufWriter};
use std::process::ExitCode;

use super::input::Input;
use crate::view::script;

/// Print every record, in time order
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,

    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut source = args.input.open()?;
    let origin = args.input.origin(&*source);
    script::write(&mut *source, origin, args.json, &mut out)?;
    Ok(args.input.conclude(&*source))
}
