//! `record --command-lines`: processes of one name are told apart by their arguments.

use std::process::Stdio;

use serde_json::{Value, json};
use tracer_tests::*;

tests! {
    anywhere:
        each_process_has_its_own(mode),
        none_is_stored_unasked(mode),
        each_program_of_one_pid_has_its_own(mode),
        a_running_process_and_its_forks_have_theirs(mode);
}

/// Every `faults` makes its faults, and then lives until its command line is in the file. The second is the
/// shell itself, under the same pid.
const JOBS: &str = r#"./faults touch=1000 wait <&3 & exec ./faults touch=3000 wait end "$0" <&3"#;

/// Records [`JOBS`] with `flags`.
fn build(mode: Mode, flags: &[&str]) -> Scratch {
    let dir = Scratch::new();
    dir.install(workload("faults"), "faults");
    let record = dir.record(mode).args(EVERY_FAULT).args(["-z0", "-m", "4M"]).args(flags);
    let record = record.args(["sh", "-c", &format!("exec 3<&0; {JOBS}"), "a secret\x1b"]);
    let mut recorder = record.stdin(Stdio::piped()).spawn();
    let lifeline = recorder.take_stdin();
    recorder.wait_until("both jobs are in the file", || dir.samples_so_far("tracer.data") >= 4000);
    drop(lifeline);
    recorder.wait().exits(0);
    dir
}

/// The command line of each process that ran `touch_pages`, with its number of faults, the most first.
fn toucher_rows(dir: &Scratch, file: &str) -> Vec<(Value, Value)> {
    let report = dir
        .tracer(["report", "--json", "--sort", "pid", "--filter", "stack == touch_pages", file])
        .ok()
        .json();
    let rows = report["events"][0]["rows"].as_array().unwrap().iter();
    rows.map(|row| (row["command_line"].clone(), row["samples"].clone())).collect()
}

fn each_process_has_its_own(mode: Mode) {
    let dir = build(mode, &["--command-lines"]);
    let heavy = json!(["./faults", "touch=3000", "wait", "end", "a secret\x1b"]);
    let light = json!(["./faults", "touch=1000", "wait"]);
    let expected = [(heavy.clone(), json!(3000)), (light.clone(), json!(1000))];
    assert_eq!(toucher_rows(&dir, "tracer.data"), expected);
    dir.tracer(["merge", "-o", "merged", "tracer.data"]).ok();
    assert_eq!(toucher_rows(&dir, "merged"), expected);

    let mut execs = dir.records("tracer.data");
    execs.retain(|record| record["type"] == "exec");
    for exec in &execs {
        let first = &exec["command_line"][0];
        assert!(
            *first == "./faults" && exec["comm"] == "faults" || exec["comm"] == "sh" && *first != "./faults"
        );
    }
    assert!([heavy, light].iter().all(|line| execs.iter().any(|exec| exec["command_line"] == *line)));

    for words in ["script", "script --inline", "report --sort pid", "report --sort pid --tree"] {
        let text = dir.tracer(words.split(' ')).ok().text();
        assert!(text.contains("./faults 'touch=3000' wait ") && !text.contains('\x1b'), "{words}");
        assert!(!text.contains("tells them apart"), "{words}");
    }
}

fn none_is_stored_unasked(mode: Mode) {
    let dir = build(mode, &[]);
    assert_eq!(toucher_rows(&dir, "tracer.data"), [(Value::Null, json!(3000)), (Value::Null, json!(1000))]);
    assert!(!dir.read("tracer.data").windows(11).any(|bytes| bytes == b"touch=1000\0"));
    dir.tracer(["report"]).ok().stdout_has("several processes; `--sort pid`");
    dir.tracer(["report", "--sort", "pid"]).ok().stdout_has("named faults; `tracer record --command-lines`");
}

fn each_program_of_one_pid_has_its_own(mode: Mode) {
    // The fork makes the shell fault on its own pages.
    const SCRIPT: &str = "echo ready; read go; (true); exec ./split 600000";
    let dir = Scratch::new();
    dir.install(workload("split"), "split");
    let mut target = dir.command("sh").args(["-c", SCRIPT]).stdin(Stdio::piped()).spawn();
    target.wait_for_text("ready");
    let pid = target.pid().to_string();
    let options = ["--command-lines", "-p", &pid];
    let recorder = Recorder::start(dir.record(mode).args(USER_FAULTS).args(options));
    drop(target.take_stdin());
    let rows = || {
        let report = dir.tracer(["report", "--sort", "pid"]).run().text();
        [&format!("sh -c '{SCRIPT}'"), "  ./split 600000"]
            .map(|line| report.lines().any(|row| row.contains(&pid) && row.ends_with(line)))
    };
    recorder.wait_until("both programs have a row", || rows() == [true; 2]);
    recorder.finish();
}

fn a_running_process_and_its_forks_have_theirs(mode: Mode) {
    let steps = "wait touch=20 fork touch=10 end hold";
    let (dir, target) = (Scratch::new(), Faults::start(steps));
    let recorder =
        Recorder::start(dir.record(mode).args(EVERY_FAULT).args(["--command-lines", "-p", &target.pid()]));
    target.advance();
    recorder.finish();
    let line: Value = [workload("faults").to_str().unwrap()].into_iter().chain(steps.split(' ')).collect();
    assert_eq!(toucher_rows(&dir, "tracer.data"), [(line.clone(), json!(20)), (line, json!(10))]);
}
