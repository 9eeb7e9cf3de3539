//! Attaching to thousands of threads, and to threads that are being born.

use std::collections::BTreeMap;
use std::process::Stdio;

use tracer_tests::*;

tests! {
    anywhere:
        thousands_of_threads_fit_the_file_limit_or_name_it(mode),
        raw_mode_raises_its_soft_file_limit,
        threads_born_during_attach_are_recorded_or_reported(mode);
}

const FILE: &str = "tracer.data";

fn crowd(first: u64, most: u64) -> Child {
    let counts = [first, most].map(|count| count.to_string());
    let crowd = Cmd::new(workload("crowd")).args(counts).stdin(Stdio::piped()).spawn();
    crowd.wait_for_text("ready\n");
    crowd
}

/// Has each thread make its one fault. Gives how many were not recorded, and what the recorder said.
fn unrecorded(dir: &Scratch, record: Cmd, mut crowd: Child) -> (usize, Output) {
    let recorder =
        Recorder::start(record.args(EVERY_FAULT).args(["-m", "1M", "-p", &crowd.pid().to_string()]));
    drop(crowd.take_stdin());
    crowd.wait_for_text(" threads\n");
    let output = recorder.finish();
    let threads: usize = crowd.stdout().split_whitespace().nth(1).unwrap().parse().unwrap();
    let mut faults = BTreeMap::new();
    for sample in dir.samples(FILE).iter().filter(|sample| sample.leaf() == Some("touch_pages")) {
        *faults.entry(sample.tid).or_insert(0) += 1;
    }
    assert!(faults.values().all(|&count| count == 1), "some threads were recorded twice: {faults:?}");
    (threads - faults.len(), output)
}

fn thousands_of_threads_fit_the_file_limit_or_name_it(mode: Mode) {
    let (dir, crowd) = (Scratch::new(), crowd(2000, 2000));
    let record = dir.record(mode).limit(Resource::Nofile, 1024);
    if mode == Mode::Bpf {
        return assert_eq!(unrecorded(&dir, record, crowd).0, 0);
    }
    let output = record.args(["-p", &crowd.pid().to_string(), "true"]).run();
    output.exits(125).stderr_has("1024 open files").stderr_has("ulimit -n");
    assert!(!dir.path(FILE).exists());
}

/// How many threads raw mode can attach to under the hard limit, up to 2,000.
fn room_for_threads() -> u64 {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap().matches("processor").count() as u64;
    let limit = rustix::process::getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    (limit / (2 * cpus)).saturating_sub(32).min(2000)
}

fn raw_mode_raises_its_soft_file_limit() {
    let threads = room_for_threads();
    require!(may_record() && threads >= 128, "this needs perf events, and a higher `ulimit -Hn`");
    let dir = Scratch::new();
    let record = dir.shell(r#"ulimit -Sn 128; exec "$TRACER" record --mode raw "$@""#).arg("sh");
    assert_eq!(unrecorded(&dir, record, crowd(threads, threads)).0, 0);
}

fn threads_born_during_attach_are_recorded_or_reported(mode: Mode) {
    let most = if mode == Mode::Bpf { 2000 } else { room_for_threads() };
    require!(most >= 128, "this needs a higher `ulimit -Hn`");
    let dir = Scratch::new();
    let (missed, output) = unrecorded(&dir, dir.record(mode), crowd(50, most));
    let reported = dir.info(FILE).json["missed_threads"].as_u64().unwrap();
    assert_eq!(reported > 0, output.stderr.contains("missed"), "{output}");
    match mode {
        Mode::Bpf => assert_eq!((missed, reported), (0, 0)),
        Mode::Raw => assert!(missed == 0 || reported > 0, "{missed} threads were missed silently\n{output}"),
    }
}
