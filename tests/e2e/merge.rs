//! `tracer merge`.

use std::fs;

use tracer_tests::*;

/// A folder with two made-up recordings that begin at the same time, and a cut copy of the second.
fn inputs() -> Scratch {
    let dir = Scratch::new();
    for name in ["plain.data", "compressed.data", "cut.data"] {
        dir.write(name, fs::read(repo().join("tests/conformance/v1").join(name)).unwrap());
    }
    dir
}

fn sorted_samples(dir: &Scratch, files: &[&str]) -> Vec<String> {
    let records = files.iter().flat_map(|file| dir.records(file));
    let mut samples: Vec<_> =
        records.filter(|record| record["type"] == "sample").map(|record| record.to_string()).collect();
    samples.sort();
    samples
}

#[test]
fn every_sample_is_kept_and_equal_events_become_one() {
    let dir = inputs();
    dir.tracer(["merge", "-o", "both", "plain.data", "compressed.data"]).ok();
    assert_eq!(sorted_samples(&dir, &["both"]), sorted_samples(&dir, &["plain.data", "compressed.data"]));
    let info = dir.tracer(["info", "--json", "both"]).ok().json();
    assert_eq!((info["mode"].as_str(), info["events"].as_array().unwrap().len()), (Some("merged"), 4));
}

#[test]
fn a_damaged_input_gives_status_3_and_stays_on_record() {
    let dir = inputs();
    dir.tracer(["merge", "-o", "both", "plain.data", "cut.data"]).run().exits(3).stderr_has("in cut.data");
    dir.tracer(["script", "both"]).ok().stdout_has("made from a damaged recording");
}

#[test]
fn a_refused_merge_leaves_everything_as_it_was() {
    let dir = inputs();
    let before = dir.read("plain.data");
    dir.write("out", "earlier");
    dir.tracer(["merge", "-o", "./plain.data", "cut.data", "plain.data"])
        .run()
        .exits(2)
        .stderr_has("overwrite");
    dir.tracer(["merge", "-o", "out", "plain.data", "absent"]).run().exits(1).stderr_has("absent");
    dir.tracer(["merge", "-o", "out", "plain.data", "./plain.data"]).run().exits(2).stderr_has("twice");
    assert_eq!((dir.read("plain.data"), dir.read("out")), (before, b"earlier".to_vec()));
}

#[test]
fn recordings_follow_each_other_on_the_wall_clock() {
    require!(may_record(), "this user may not record");
    let dir = Scratch::new();
    for name in ["first", "second"] {
        dir.record(Mode::Raw).args(["-o", name, "--"]).arg(workload("split")).arg("50").ok();
    }
    dir.tracer(["merge", "-o", "both", "second", "first"]).ok();
    let start = |file: &str| -> i64 {
        dir.tracer(["info", "--json", file]).ok().json()["start"]["unix_ns"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    };
    let wall_times = |file: &str| -> Vec<i64> {
        let start = start(file);
        dir.samples(file).iter().map(|sample| start + sample.time).collect()
    };
    let (mut apart, mut merged) = ([wall_times("first"), wall_times("second")].concat(), wall_times("both"));
    apart.sort();
    merged.sort();
    assert!(!merged.is_empty() && merged.len() == apart.len() && start("both") == start("first"));
    assert!(merged.iter().zip(&apart).all(|(merged, apart)| merged.abs_diff(*apart) < 1_000_000));
}
