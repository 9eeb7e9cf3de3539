//! The one test command.

use std::num::NonZero;
use std::process::Command;
use std::{env, thread};

use anyhow::Result;
use tracer_tests::is_root;

use crate::process::{Run, build_tracer, cargo, say};
use crate::steps::Steps;
use crate::{Profile, ebpf, install, lint, setup, vm};

pub fn run() -> Result<()> {
    setup::for_tests()?;
    let mut steps = Steps::default();
    lint::add_steps(&lint::Args::default(), &mut steps);
    steps.run("the BPF object is fresh", ebpf::check);
    for package in ["tracer-common", "tracer", "xtask"] {
        steps.run(&format!("unit and doc tests of {package}"), || cargo_test(package).run());
    }
    steps.run("end-to-end tests", end_to_end);
    let choice = vm::Choice { filter: None, all: !is_root() };
    steps.run("end-to-end tests in the guests", || vm::test(&vm::KERNELS, &choice, &vm::binary()?));
    steps.run("installation", || install::check(Profile { debug: true }));
    steps.finish()
}

pub fn cargo_test(package: &str) -> Command {
    cargo(["test", "--locked", "--no-fail-fast", "--package", package])
}

fn end_to_end() -> Result<()> {
    build_tracer("dev")?;
    if !is_root() {
        say!("not root: tests that need root say NOT RUN here, and the guests run those that they can");
    }
    let mut tests = cargo_test("tracer-tests");
    if env::var_os("RUST_TEST_THREADS").is_none() {
        // A test keeps two CPUs busy, with a workload and a recorder, but also spends much of its time waiting.
        let cpus = thread::available_parallelism().map_or(1, NonZero::get);
        tests.env("RUST_TEST_THREADS", (cpus / 2).clamp(3, 8).to_string());
    }
    tests.run()
}
