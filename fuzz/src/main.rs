//! One binary for all the targets of `tracer::fuzz`, since each would take as long to link. `TRACER_FUZZ` names
//! the one to run.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("TRACER_FUZZ").unwrap_or_default();
    tracer::fuzz::target(&name).expect("TRACER_FUZZ names a target; `cargo xtask fuzz --help` lists them")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
