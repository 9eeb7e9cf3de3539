//! `pprof`, as `go tool pprof` reads it.

use std::collections::BTreeMap;

use tracer_tests::*;

use super::inputs::*;

pub fn pprof(dir: &Scratch, args: &str) -> Output {
    dir.command(tool("go")).args(["tool", "pprof"]).args(args.split(' ')).ok()
}

/// The value of each stack, leaf first.
fn traces(dir: &Scratch, args: &str) -> BTreeMap<Vec<String>, u64> {
    let text = pprof(dir, &format!("-traces {args} out.pb.gz")).text();
    let text = text.replace(FUNCTION, "FUNCTION").replace(COMM, "COMM");
    let traces = text.split("-----------+").skip(1).filter_map(|trace| {
        // Labels have a colon in the column that follows the value.
        let lines: Vec<_> = trace.lines().skip(1).filter(|line| line.get(10..11) != Some(":")).collect();
        let (value, leaf) = lines.first()?.trim().split_once("   ")?;
        let names = [leaf].into_iter().chain(lines[1..].iter().map(|line| line.trim()));
        let names = names.map(|name| named(&name.replace("FUNCTION", FUNCTION))).collect();
        Some((names, value.trim_end_matches("ns").parse().unwrap()))
    });
    // The stacks of other events are listed too, with nothing.
    sums(traces.filter(|&(_, value)| value != 0))
}

pub fn pprof_has_each_stack_of_each_event(mode: Mode) {
    let dir = Scratch::new();
    let samples = record_awkward(&dir, mode, &["-e", "page-faults/period=1/", "-g"]);
    export(&dir, "-o out.pb.gz").ok();
    let expected = |event, weight: fn(&Sample) -> u64| {
        sums(of_event(&samples, event).map(|sample| (marked_names(sample), weight(sample))))
    };
    assert_eq!(traces(&dir, "-unit=ns"), expected("cpu-clock", |sample| sample.period));
    assert_eq!(traces(&dir, "-sample_index=cpu-clock_samples"), expected("cpu-clock", |_| 1));
    let faults = expected("page-faults", |sample| sample.period);
    assert!(!faults.is_empty());
    assert_eq!(traces(&dir, "-sample_index=page-faults"), faults);
    pprof(&dir, "-top out.pb.gz").stdout_has("Type: cpu-clock").stdout_has("File: awkward");
}

pub fn pprof_has_inlined_frames_and_lines() {
    let dir = Scratch::new();
    record_awkward(&dir, Mode::Raw, &[]);
    export(&dir, "--inline -o out.pb.gz").ok();
    let heaviest = traces(&dir, "-unit=ns").into_iter().max_by_key(|(_, weight)| *weight).unwrap().0;
    assert_eq!(heaviest[..3], ["inlined_spin (inline)", FUNCTION, "main"]);
    pprof(&dir, "-top -lines out.pb.gz").stdout_has("awkward.c:9").stdout_has("awkward.c:14");
}

pub fn pprof_tells_hosts_and_losses() {
    let dir = Scratch::new();
    two_hosts(&dir);
    export(&dir, "-o out.pb.gz").ok();
    assert_eq!(traces(&dir, "-unit=ns -tagfocus=host=west").values().sum::<u64>(), 20 * MS);
    pprof(&dir, "-comments out.pb.gz").stdout_has("5 samples lost");
}
