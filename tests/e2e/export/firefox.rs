//! `firefox`, read back by the rules of the processed profile format.

use serde_json::Value;
use tracer_tests::*;

use super::inputs::*;

pub fn tracks(dir: &Scratch, file: &str) -> Vec<Value> {
    let profile: Value = serde_json::from_slice(&dir.read(file)).unwrap();
    profile["threads"].as_array().unwrap().clone()
}

fn index(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

fn string<'a>(track: &'a Value, number: &Value) -> &'a str {
    track["stringArray"][index(number)].as_str().unwrap()
}

/// Leaf first.
fn stack<'a>(track: &'a Value, mut node: &'a Value) -> Vec<String> {
    let mut names = Vec::new();
    while !node.is_null() {
        let function = &track["frameTable"]["func"][index(&track["stackTable"]["frame"][index(node)])];
        names.push(named(string(track, &track["funcTable"]["name"][index(function)])));
        node = &track["stackTable"]["prefix"][index(node)];
    }
    names
}

fn nanoseconds(milliseconds: &Value) -> i64 {
    (milliseconds.as_f64().unwrap() * 1e6).round() as i64
}

/// The time, stack and weight of each sample.
fn rows(track: &Value) -> Vec<(i64, Vec<String>, u64)> {
    let (table, mut time) = (&track["samples"], 0);
    let row = |row: usize| {
        time += nanoseconds(&table["timeDeltas"][row]);
        (time, stack(track, &table["stack"][row]), table["weight"][row].as_u64().unwrap())
    };
    (0..index(&table["length"])).map(row).collect()
}

/// The start, end and data of each marker of this name.
fn markers<'a>(track: &'a Value, name: &str) -> Vec<[&'a Value; 3]> {
    let table = &track["markers"];
    let rows = (0..index(&table["length"])).filter(|&row| string(track, &table["name"][row]) == name);
    rows.map(|row| ["startTime", "endTime", "data"].map(|column| &table[column][row])).collect()
}

fn track<'a>(tracks: &'a [Value], name: &str) -> &'a Value {
    let found = tracks.iter().find(|track| track["name"].as_str().unwrap().ends_with(name));
    found.unwrap_or_else(|| panic!("no track {name}"))
}

pub fn firefox_reads_back_as_the_same_samples(mode: Mode) {
    let dir = Scratch::new();
    let mut samples = record_awkward(&dir, mode, &["-e", "page-faults/period=1/", "-g"]);
    samples.sort_by_key(|sample| sample.time);
    export(&dir, "-o out.json").ok();
    let tracks = tracks(&dir, "out.json");
    let clock = of_event(&samples, "cpu-clock").map(|sample| (sample.time, marked_names(sample), 1));
    assert_eq!(rows(track(&tracks, COMM)), clock.collect::<Vec<_>>());
    let faults =
        of_event(&samples, "page-faults").map(|sample| (sample.time, marked_names(sample), sample.period));
    assert_eq!(rows(track(&tracks, &format!("{COMM} [page-faults]"))), faults.collect::<Vec<_>>());

    export(&dir, "--inline --lines -o out.json.gz").ok();
    dir.shell("gzip -df out.json.gz").ok();
    let rows = rows(track(&self::tracks(&dir, "out.json"), COMM));
    assert!(
        rows.iter()
            .any(|(_, names, _)| names[0].starts_with("inlined_spin (") && names[0].ends_with(".c:9)"))
    );
}

pub fn firefox_has_markers_for_hits_and_waits() {
    require!(is_root(), "tracepoints need root");
    let dir = Scratch::new();
    let samples = record_awkward(&dir, Mode::Bpf, &["-e", EPOLL_CTL, "--off-cpu"]);
    export(&dir, "-o out.json").ok();
    let tracks = tracks(&dir, "out.json");
    let own = track(&tracks, COMM);
    let hits = markers(own, EPOLL_CTL);
    assert_eq!(hits.len(), 10);
    let fields = hits[9][2].as_object().unwrap().iter().filter(|(key, _)| key.starts_with("field"));
    assert!(fields.map(|(_, value)| string(own, value)).collect::<Vec<_>>().ends_with(&["7", "9", "0x1230"]));

    let waits = markers(own, "off-cpu").into_iter();
    let waits = waits.map(|[start, end, data]| {
        (nanoseconds(end) - nanoseconds(start), stack(own, &data["cause"]["stack"]))
    });
    let expected = of_event(&samples, "off-cpu").map(|sample| (sample.period as i64, marked_names(sample)));
    assert_eq!(waits.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    let weights =
        sums(rows(track(&tracks, " [off-cpu]")).into_iter().map(|(_, names, weight)| (names, weight)));
    for (names, ns) in sums(of_event(&samples, "off-cpu").map(|sample| (marked_names(sample), sample.period)))
    {
        assert!(
            (weights[&names] * 1_001_001).abs_diff(ns) <= MS,
            "{names:?}: {} for {ns} ns",
            weights[&names]
        );
    }
}

pub fn firefox_tells_hosts_and_losses() {
    let dir = Scratch::new();
    two_hosts(&dir);
    export(&dir, "-o out.json").ok();
    let tracks = tracks(&dir, "out.json");
    assert_eq!(["seven (east)", "seven (west)"].map(|name| rows(track(&tracks, name)).len()), [30, 20]);
    let recording = track(&tracks, "[recording]");
    let lost = markers(recording, "lost").into_iter().map(|[_, _, data]| string(recording, &data["field0"]));
    assert_eq!(lost.collect::<Vec<_>>(), ["5 on CPU 1 (west)"]);
}
