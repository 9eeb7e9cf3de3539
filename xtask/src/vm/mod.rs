//! Runs end-to-end tests, or any command, in QEMU guests.

mod image;
mod kernel;
mod qemu;

use std::env;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::image::Image;
use crate::process::{Run, build_tracer, cargo, command, executables};
use crate::setup::COMPILERS;
use crate::setup::debian::{self, Package};
use crate::steps::Steps;

/// The series of Debian's kernels that are tested.
pub const KERNELS: [&str; 2] = ["6.1", "6.12"];

/// The places of `tracer_tests::tests!` that run in a guest.
const PLACES: [&str; 2] = ["everywhere::", "guest::"];

const TOOLS: &[Package] = &[
    Package::program("qemu-system-x86", "qemu-system-x86_64"),
    Package::program("busybox-static", "busybox"),
    Package::program("cpio", "cpio"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose FILE::PLACE::NAME::MODE contains this
    filter: Option<String>,
    /// Boot only this kernel
    #[arg(long, value_parser = KERNELS)]
    kernel: Option<String>,
    /// Run a shell command in place of the tests, with tracer and the workloads on its PATH
    #[arg(long, value_name = "COMMAND", conflicts_with = "filter")]
    run: Option<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let tracer = binary()?;
    let mut steps = Steps::default();
    for kernel in KERNELS.into_iter().filter(|kernel| args.kernel.as_ref().is_none_or(|only| only == kernel))
    {
        steps.run(&format!("Linux {kernel}"), || match &args.run {
            Some(script) => boot(kernel, &tracer, &[], script).map(drop),
            None => test(kernel, args.filter.as_deref(), &tracer),
        });
    }
    steps.finish()
}

/// The binary to test: `$TRACER_BIN`, or a fresh debug build.
pub fn binary() -> Result<PathBuf> {
    env::var_os("TRACER_BIN").map_or_else(|| build_tracer("dev"), |path| Ok(std::path::absolute(path)?))
}

/// Runs the tests that suit a guest. It fails unless every one of them is seen to pass.
pub fn test(kernel: &str, filter: Option<&str>, tracer: &Path) -> Result<()> {
    let mut build = cargo(["test", "--locked", "--package=tracer-tests", "--test=*", "--no-run", "--quiet"]);
    let (mut programs, mut script, mut expected) = (Vec::new(), "status=0\n".to_owned(), 0);
    for (topic, program) in executables(&mut build)? {
        let listing = command(&program).args(["--list", "--format=terse"]).read()?;
        let names = choose(&topic, &listing, filter.unwrap_or_default());
        if !names.is_empty() {
            // Uncaptured, the reason for a failure shows at once, even if the guest later hangs.
            let options = "--include-ignored --nocapture --test-threads=1 --color=never --exact";
            writeln!(
                script,
                "echo; echo {topic}; {}/{topic} {options} {} || status=1",
                image::TESTS,
                names.join(" ")
            )?;
            expected += names.len();
            programs.push((topic, program));
        }
    }
    ensure!(expected > 0, "no test for a guest matches `{}`", filter.unwrap_or_default());
    let passed = boot(kernel, tracer, &programs, &(script + "exit $status"))?;
    ensure!(passed == expected, "{passed} tests passed in the guest, of {expected}");
    Ok(())
}

/// Picks from the output of a test program's `--list`.
fn choose<'a>(topic: &str, listing: &'a str, filter: &str) -> Vec<&'a str> {
    let names = listing.lines().filter_map(|line| line.strip_suffix(": test"));
    let for_guests = names.filter(|name| PLACES.iter().any(|place| name.starts_with(place)));
    for_guests.filter(|name| format!("{topic}::{name}").contains(filter)).collect()
}

/// Runs a shell script in a new guest, and gives the number of tests that passed there.
fn boot(kernel: &str, tracer: &Path, tests: &[(String, PathBuf)], script: &str) -> Result<usize> {
    ensure!(cfg!(target_arch = "x86_64"), "guests run this machine's programs, so it must be x86-64");
    debian::install(&[TOOLS, COMPILERS].concat())?;
    let image = Image::build(tracer, tests, script).context("cannot build the guest's files")?;
    qemu::run(kernel, &kernel::fetch(kernel)?, &image.archive())
}

#[cfg(test)]
mod tests {
    use super::choose;

    #[test]
    fn guests_run_only_what_is_listed_for_them() {
        let listing = "plain: test\nhost::guest::a: test\neverywhere::b::bpf: test\nguest::c: test\n";
        assert_eq!(choose("topic", listing, ""), ["everywhere::b::bpf", "guest::c"]);
        assert_eq!(choose("topic", listing, "topic::guest"), ["guest::c"]);
    }
}
