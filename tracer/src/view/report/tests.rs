//! Reports of recordings whose answer is known.

use serde_json::Value;

use super::*;
use crate::model::{Counter, Cut, EventKind, Field, FieldKind, Placement, Rate};
use crate::view::fixture::{CLOCK, Fixture, WAIT, at};

fn recording() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.sample(CLOCK, 1, 60, "main;walk;walk;walk;hot");
    fixture.sample(CLOCK, 2, 15, "main;walk;libc:memcpy");
    fixture.sample(WAIT, 500, 400, "main;nap;libc:nanosleep;kernel:schedule");
    fixture.switch_to(11, "work\x1b[2J");
    fixture.sample(CLOCK, 3, 25, "main;cold").cut = Some(Cut::BadFrame);
    fixture
}

fn report(mut fixture: Fixture, keys: &[Key], tree: bool, rows: Option<usize>) -> Report {
    Report::read(&mut fixture, at(0), Options { keys: keys.into(), by_total: false, tree, rows }).unwrap()
}

fn text(report: &Report) -> String {
    let mut out = Vec::new();
    report.write_text(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

/// `label self total` for each row of an event, in milliseconds.
fn rows(report: &Report, event: usize, label: &str) -> Vec<String> {
    let ms = |weight: &Value| weight.as_u64().unwrap() / 1_000_000;
    let line = |row: &Value| {
        format!(
            "{} {} {}",
            row[label].as_str().unwrap_or("-"),
            ms(&row["self_weight"]),
            ms(&row["total_weight"])
        )
    };
    report.json()["events"][event]["rows"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn shares_are_weighted_by_period_and_recursion_counts_once() {
    let report = report(recording(), &[Key::Symbol], false, None);
    assert_eq!(
        rows(&report, 0, "symbol"),
        ["hot 60 60", "cold 25 25", "memcpy 15 15", "main 0 100", "walk 0 75"]
    );
    assert_eq!(report.json()["events"][0]["rows"][0]["self"], 0.6);
}

#[test]
fn callers_come_first_by_total() {
    let options = Options { keys: vec![Key::Symbol], by_total: true, tree: false, rows: None };
    let report = Report::read(&mut recording(), at(0), options).unwrap();
    assert_eq!(rows(&report, 0, "symbol")[..3], ["main 0 100", "walk 0 75", "hot 60 60"]);
    let text = text(&report);
    assert!(text.find(" main") < text.find(" nap") && text.find(" walk") < text.find(" hot"), "{text}");
}

#[test]
fn sums_carry_over_from_one_epoch_to_the_next() {
    let mut profile = Profile::new(&recording().description, &[Key::Symbol], false);
    profile.add(&recording().batch);
    let mut later = Fixture::new();
    later.sample(CLOCK, 9, 50, "other;cold");
    profile.add(&later.batch);
    let top = &profile.rows(false)[0][0];
    assert_eq!(top.function.as_ref().unwrap().name, "cold".into());
    assert_eq!((top.own.weight, top.own.samples, top.total.weight), (75_000_000, 2, 75_000_000));
}

#[test]
fn other_keys_regroup_the_same_weight() {
    let by = |key, label| rows(&report(recording(), &[key], false, None), 0, label);
    assert_eq!(by(Key::Dso, "dso"), ["/opt/app 85 100", "/lib/libc.so.6 15 15"]);
    assert_eq!(by(Key::Tid, "comm"), ["app 75 75", "work\x1b[2J 25 25"]);
    assert_eq!(by(Key::Pid, "comm"), ["app 100 100"]);
    assert_eq!(by(Key::Host, "host"), ["here 100 100"]);
}

#[test]
fn a_wait_is_charged_to_its_call_site_beside_the_time_on_the_cpu() {
    let report = report(recording(), &[Key::Symbol], false, None);
    assert_eq!(rows(&report, 1, "symbol"), ["nap 400 400", "main 0 400"]);
    let text = text(&report);
    let lines: Vec<_> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for line in ["- - - 400 ms 100.00% 100.00% app nap nanosleep", "475 ms 75.0 ms 400 ms 0 s 1 10 10 app"] {
        assert!(lines.iter().any(|it| it == line), "{line} is not in\n{text}");
    }
}

#[test]
fn preemption_is_told_from_sleep() {
    let mut fixture = recording();
    let (placement, kind) = (Placement::Fixed, FieldKind::Integer { signed: false });
    fixture.description.events[1].fields =
        vec![Field { name: "preempted".into(), offset: 0, size: 1, placement, kind }];
    let payload = fixture.batch.push_payload(&[1]);
    fixture.sample(WAIT, 600, 30, "main;cold;kernel:timer_interrupt;kernel:schedule").payload = payload;
    let report = report(fixture, &[Key::Symbol], false, None);
    assert_eq!(rows(&report, 1, "detail"), ["nanosleep 400 400", "[preempted] 30 30", "- 0 430"]);
    assert_eq!(report.json()["threads"][1]["runnable_ns"], 30_000_000);
}

#[test]
fn the_three_greatest_wakers_are_named() {
    let mut fixture = recording();
    let (placement, kind) = (Placement::Fixed, FieldKind::Integer { signed: false });
    fixture.description.events[1].fields =
        vec![Field { name: "waker_tid".into(), offset: 0, size: 1, placement, kind }];
    for (waker, ms) in [(10, 30), (77, 50), (78, 5), (10, 30), (79, 6)] {
        let payload = fixture.batch.push_payload(&[waker]);
        fixture.sample(WAIT, 600, ms, "main;lock").payload = payload;
    }
    let text = text(&report(fixture, &[Key::Symbol], false, None));
    assert!(text.contains("app 10 (60.0 ms), 77 (50.0 ms), 79 (6.00 ms)\n"), "{text}");
}

#[test]
fn cpu_time_is_compared_only_with_all_the_samples_of_its_time() {
    let is_compared = |spoil: fn(&mut Fixture)| {
        let mut fixture = recording();
        fixture.count(Counter::TargetCpuNs, 0, 600, 200_000_000);
        spoil(&mut fixture);
        text(&report(fixture, &[Key::Symbol], false, None)).contains("of CPU time")
    };
    assert!(is_compared(|_| ()));
    assert!(!is_compared(|fixture| _ = fixture.sample(CLOCK, 900, 300, "main")));
    assert!(!is_compared(|fixture| fixture.count(Counter::Filtered, 0, 600, 1).event = Some(CLOCK)));
}

#[test]
fn cycles_stand_for_time_by_their_frequency() {
    let mut fixture = recording();
    (fixture.description.events[0].kind, fixture.description.events[0].rate) =
        (EventKind::Cycles, Rate::Frequency(100));
    assert_eq!(report(fixture, &[Key::Symbol], false, None).json()["threads"][0]["on_cpu_ns"], 20_000_000);
}

#[test]
fn a_tree_indents_at_forks_and_keeps_the_heaviest_paths() {
    let whole = report(recording(), &[Key::Symbol], true, None);
    let drawn = tree::branches(&whole.listings[0].rows);
    let drawn: Vec<_> =
        drawn.into_iter().zip(rows(&whole, 0, "symbol")).map(|(branch, row)| branch + &row).collect();
    let expected = [
        "main 0 100",
        "├─ walk 0 75",
        "│  ├─ walk 0 60",
        "│  │  walk 0 60",
        "│  │  hot 60 60",
        "│  └─ memcpy 15 15",
        "└─ cold 25 25",
    ];
    assert_eq!(drawn, expected);
    let two = report(recording(), &[Key::Symbol], true, Some(2));
    assert!(!rows(&two, 0, "symbol").contains(&"memcpy 15 15".into()));
    assert_eq!(two.json()["events"][0]["rows_left_out"], 1);
}

#[test]
fn the_text_says_what_is_missing_and_holds_no_control_character() {
    let mut fixture = recording();
    fixture.count(Counter::Lost, 5, 6, 1).event = Some(CLOCK);
    fixture.count(Counter::Lost, 7, 8, 40);
    fixture.count(Counter::TargetCpuNs, 0, 900, 200_000_000);
    let text = text(&report(fixture, &[Key::Comm, Key::Symbol], false, Some(3)));
    for part in [
        "1 sample lost (25.00%)",
        "40 samples lost: ",
        "1 stack cut short (33.33%): 1 bad-frame",
        "100 ms of the target's 200 ms of CPU time (50.00%)",
        "and 4 lighter rows",
        "work\\u{1b}[2J",
    ] {
        assert!(text.contains(part), "{part} is not in\n{text}");
    }
    assert!(!text.contains('\x1b'));
}
