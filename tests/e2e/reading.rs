//! `report`, `script` and `info` on real recordings: they agree with the workload, and with each other.

use std::process::Stdio;

use serde_json::Value;
use tracer_tests::*;

tests! {
    host:
        report_agrees_with_the_workload_and_with_script(mode),
        waits_are_shown_at_their_call_site_and_fill_a_threads_life(mode),
        adjacent_time_ranges_add_up_to_the_whole,
        a_readers_filter_keeps_the_ledger_whole,
        inline_adds_functions_and_lines,
        names_never_reach_a_terminal_as_controls,
        a_cut_file_gives_what_survives_and_says_what_does_not,
        mistakes_have_their_own_statuses,
        a_recording_is_read_alike_however_it_is_named,
        script_prints_a_pipe_while_it_is_being_recorded;
}

const FILE: &str = "tracer.data";

fn story(mode: Mode, flags: &[&str]) -> Scratch {
    let dir = Scratch::new();
    let program = workload("story");
    dir.record(mode).args(["-e", "cpu-clock"]).args(flags).arg("--").arg(program).arg("300").ok();
    dir
}

fn report(dir: &Scratch, flags: &[&str]) -> Value {
    dir.tracer(["report", "--json"]).args(flags).ok().json()
}

/// The entry of `list` that has `value` under `key`.
#[track_caller]
fn entry<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|entry| entry[key] == value);
    found.unwrap_or_else(|| panic!("no {key} is {value} in {list}"))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

fn report_agrees_with_the_workload_and_with_script(mode: Mode) {
    let dir = story(mode, &[]);
    let samples = dir.samples(FILE);
    let weight = |wanted: &dyn Fn(&Sample) -> bool| -> u64 {
        samples.iter().filter(|sample| wanted(sample)).map(|sample| sample.period).sum()
    };
    let flat = report(&dir, &[]);
    for (function, share) in [("opening", 0.4), ("closing", 0.4), ("recurse", 0.2), ("main", 0.8)] {
        let row = entry(&flat["events"][0]["rows"], "symbol", function);
        assert_eq!(row["self_weight"], weight(&|sample| sample.leaf() == Some(function)), "{row}");
        assert_eq!(row["total_weight"], weight(&|sample| sample.has(function)), "{row}");
        assert!((number(&row["total"]) - share).abs() < 0.08, "{row}");
    }
    let threads = report(&dir, &["--sort", "Comm, cpu"]);
    let rows = threads["events"][0]["rows"].as_array().unwrap();
    for row in rows {
        let in_row = |sample: &Sample| ["comm", "cpu"].iter().all(|key| sample.json[key] == row[key]);
        assert_eq!(row["self_weight"], weight(&in_row), "{row}");
    }
    assert!((rows.iter().map(|row| number(&row["self"])).sum::<f64>() - 1.0).abs() < 1e-9);

    let tree = report(&dir, &["--tree"]);
    let depth = |function| number(&entry(&tree["events"][0]["rows"], "symbol", function)["depth"]);
    assert_eq!((depth("opening") - depth("main"), depth("innermost") - depth("recurse")), (1.0, 4.0));

    assert_eq!(dir.info(FILE).samples.written, samples.len() as u64);
    dir.tracer(["report", "--rows", "2"])
        .ok()
        .stdout_has("closing")
        .stdout_has("lighter rows")
        .stdout_lacks("innermost");
    dir.tracer(["report"]).ok().stdout_has("of CPU time");
}

fn waits_are_shown_at_their_call_site_and_fill_a_threads_life(mode: Mode) {
    require!(is_root(), "the stacks of waits need root");
    let dir = story(mode, &["--off-cpu"]);
    let report = report(&dir, &[]);
    let nap = entry(&entry(&report["events"], "name", "off-cpu")["rows"], "symbol", "napping");
    assert!(number(&nap["self_weight"]) > 295e6, "{nap}");
    assert!(nap["detail"].as_str().unwrap().contains("nanosleep"), "{nap}");

    let worker = entry(&report["threads"], "comm", "</script><b>");
    let records = dir.records(FILE);
    let time_of = |kind: &str| {
        number(&records.iter().find(|it| it["type"] == kind && it["tid"] == worker["tid"]).unwrap()["time"])
    };
    let life = time_of("exit") - time_of("fork");
    let shown = number(&worker["on_cpu_ns"]) + number(&worker["off_cpu_ns"]);
    assert!((shown - life).abs() < 0.15 * life + number(&report["short_wait_ns"]), "{worker} in {life} ns");
    dir.tracer(["report"]).ok().stdout_has("On CPU").stdout_has("Off CPU").stdout_has("napping");
}

fn adjacent_time_ranges_add_up_to_the_whole() {
    let dir = story(Mode::Raw, &["--off-cpu"]);
    let samples = dir.samples(FILE);
    let cut = samples.iter().find(|sample| sample.has("closing")).unwrap().time;
    let [before, after] = [format!("..{cut}ns"), format!("{cut}ns..")];
    let [early, late] =
        [&before, &after].map(|range| dir.tracer(["script", "--json", "--time", range]).ok().samples());
    let on_cpu =
        |samples: &[Sample]| samples.iter().filter(|it| it.event == "cpu-clock").cloned().collect::<Vec<_>>();
    assert_eq!([on_cpu(&early), on_cpu(&late)].concat(), on_cpu(&samples));
    assert!(early.iter().all(|sample| sample.time <= cut));
    assert!(late.iter().all(|sample| sample.start.unwrap_or(sample.time) >= cut));
    let weight = |samples: &[Sample]| samples.iter().map(|sample| sample.period).sum::<u64>();
    assert_eq!(weight(&early) + weight(&late), weight(&samples));

    let whole = dir.info(FILE);
    let [first, second] =
        [&before, &after].map(|range| dir.tracer(["info", "--json", "--time", range]).ok().info());
    assert_eq!((first.duration_ns, second.duration_ns), (cut as u64, whole.duration_ns - cut as u64));
    assert_eq!(first.bytes.ring + second.bytes.ring, whole.bytes.ring);
    dir.tracer(["export", "--to", "tracer", "-o", "late.data", "--time", &after]).ok();
    let saved = dir.info("late.data");
    assert_eq!((saved.duration_ns, saved.samples), (second.duration_ns, second.samples));

    let beyond = dir.tracer(["info", "--json", "--time", "1h.."]).ok().stderr_has("ends before").info();
    assert_eq!((beyond.duration_ns, beyond.samples.written), (0, 0));
}

fn a_readers_filter_keeps_the_ledger_whole() {
    let dir = story(Mode::Raw, &[]);
    let whole = dir.info(FILE);
    let matching = dir.samples(FILE).iter().filter(|sample| sample.has("closing")).count() as u64;
    dir.tracer(["export", "--to", "tracer", "-o", "kept.data", "--filter", r#"stack ~ "closing""#]).ok();
    let kept = dir.info("kept.data");
    assert!(0 < matching && matching < whole.samples.written);
    assert_eq!((kept.samples.written, kept.samples.filtered), (matching, whole.samples.written - matching));
    assert_eq!(kept.event("cpu-clock").filtered, kept.samples.filtered);
    let by_cpu =
        |info: &Info| info.cpus.iter().map(|it| it.counts.written + it.counts.filtered).collect::<Vec<_>>();
    assert_eq!(by_cpu(&kept), by_cpu(&whole));
    dir.tracer(["report", "kept.data"]).ok().stdout_has("filtered out").stdout_lacks("opening");
}

fn inline_adds_functions_and_lines() {
    let dir = story(Mode::Raw, &[]);
    dir.tracer(["report"]).ok().stdout_lacks("inlined_spin");
    let report = report(&dir, &["--inline"]);
    let top = &report["events"][0]["rows"][0];
    assert_eq!(top["symbol"], "inlined_spin");
    assert!(top["detail"].as_str().unwrap().ends_with("story.c:22"), "{top}");
    dir.tracer(["script", "--inline"]).ok().stdout_has("story.c:22 (inlined)");
    let samples = dir.tracer(["script", "--json", "--inline"]).ok().samples();
    let leaf = &samples.iter().find(|sample| sample.leaf() == Some("inlined_spin")).unwrap().json["stack"][0];
    assert!(leaf["inlined"] == true && leaf["file"].as_str().unwrap().ends_with("story.c"), "{leaf}");
}

fn names_never_reach_a_terminal_as_controls() {
    let dir = story(Mode::Raw, &["--off-cpu"]);
    for command in
        ["script", "script --json", "script --raw", "report -s comm", "report --json", "report --tree -s tid"]
    {
        let text = dir.tracer(command.split(' ')).ok().stdout_has("[2J").text();
        assert!(!text.contains(|c: char| c.is_control() && !"\n\t".contains(c)), "{command}");
    }
    assert!(dir.records(FILE).iter().any(|record| record["comm"] == "nap\x1b[2J\u{9b}"));
}

fn a_cut_file_gives_what_survives_and_says_what_does_not() {
    let dir = Scratch::new();
    dir.record(Mode::Raw).arg("--").arg(workload("split")).arg("2000").ok();
    let bytes = dir.read(FILE);
    dir.write("cut.data", &bytes[..bytes.len() * 3 / 4]);
    let read =
        |command: &str| dir.tracer(command.split(' ')).arg("cut.data").run().exits(3).stderr_has("at byte");
    read("report").stdout_has("three_quarters").stderr_has("to the end are missing");
    read("info").stdout_has("incomplete");
    read("script --raw");
    let (info, survivors) = (read("info --json").info(), read("script --json").samples());
    assert!(!info.complete && info.samples.written > 0);
    assert_eq!(survivors, dir.samples(FILE)[..info.samples.written as usize]);
}

fn mistakes_have_their_own_statuses() {
    let dir = story(Mode::Raw, &[]);
    for command in ["report", "script", "info"] {
        let fails = |args: &[&str], status, message| {
            let output = dir.tracer([command]).args(args).run().exits(status).stderr_has(message);
            assert_eq!(output.text(), "");
        };
        fails(&["absent.data"], 1, "absent.data");
        fails(&["absent.data", "--filter", "pid =="], 2, "^");
        fails(&["--filter", "args.count > 1"], 2, "count");
        fails(&["--time", "2s..1s"], 2, "later than");
        fails(&["--time", "1..2"], 2, "needs a unit");
        fails(&[FILE, "-i", FILE], 2, "cannot be used with");
    }
    dir.tracer(["report", "--sort", "colour"]).run().exits(2).stderr_has("symbol, dso");
    dir.tracer(["script", "--raw", "--json"]).run().exits(2);
    dir.tracer(["report", "-g"]).run().exits(2).stderr_has("--tree");
    Scratch::new().tracer(["report"]).run().exits(1).stderr_has("tracer record");
    let start = |range| dir.tracer(["info", "--json", "--time", range]).ok().json()["start"].clone();
    assert_eq!(start("100ms.."), start("0.."), "printed times count from it");
    for command in
        ["report", "report --json", "script", "script --json", "script --raw", "info", "info --json"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        dir.tracer(command.split(' ')).stdout(writer).ok().stderr_lacks("tracer");
    }
}

fn a_recording_is_read_alike_however_it_is_named() {
    let dir = story(Mode::Raw, &[]);
    for command in ["report", "script", "info"] {
        let by_default = dir.tracer([command]).ok().text();
        assert_eq!(dir.tracer([command, FILE]).ok().text(), by_default);
        assert_eq!(dir.tracer([command, "-i", FILE]).ok().text(), by_default);
        assert_eq!(dir.tracer([command, "-"]).input(dir.read(FILE)).ok().text(), by_default);
    }
}

fn script_prints_a_pipe_while_it_is_being_recorded() {
    let dir = Scratch::new();
    // After its few samples the command waits for its input to close, which only their printing brings about.
    let record =
        dir.record(Mode::Raw).args(["-o", "-", "--", "sh", "-c", r#""$0" 20; cat"#]).arg(workload("split"));
    let mut recorder = record.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let script = dir.tracer(["script", "-"]).stdin(recorder.take_stdout()).spawn();
    script.wait_for_text("three_quarters");
    drop(recorder.take_stdin());
    recorder.wait().exits(0);
    script.wait().exits(0);
}
