//! What users type, and what they are told.

use tracer_common::filter::{DROP, KEEP, subject};

use super::*;

fn case() -> Case {
    Case {
        event: TRACEPOINT,
        pid: 812,
        uid: Some(0),
        comm: "a-long-name-of-".into(),
        cgroup: Some("/system.slice/a\\x2db.service/worker".into()),
        stack: ["main", "_ZN6server6handleEi", "malloc_consolidate"].map(String::from).into(),
        small: -100,
        count: 4096,
        ret: -2,
        name: "a\"*".into(),
        path: "/etc/passwd".into(),
        ..Case::default()
    }
}

#[track_caller]
fn assert_all(case: &Case, verdict: Verdict, filters: &[&str]) {
    for filter in filters {
        assert_eq!(case.verdict(filter), verdict, "{filter}");
    }
}

fn error(text: &str) -> anyhow::Error {
    Filter::parse(text).and_then(|filter| filter.check(&events())).unwrap_err()
}

#[test]
fn spelling_is_forgiven() {
    let kept = [
        "PID=812",
        " pid\t==\r\n0x32C ",
        "pid == '812' AND not(uid != root) and Context == USER",
        "Args.COUNT == 4K && args.count == 4 KiB && args.count = 4_096 && args.count == 0o10000",
        "args.path ~ /etc/* && args.path == “/etc/passwd” && args.path !~ '*.conf'",
        r#"args.name == "a\"*" && args.name ~ 'a"\*' && args.name !~ 'a\*'"#,
        "args.pair [ 1 ] == 0 && args.byte == FALSE",
        "event == TEST:ALL && event ~ test:*",
    ];
    assert_all(&case(), Verdict::Keep, &kept);
}

#[test]
fn and_binds_tighter_than_or() {
    assert_all(&case(), Verdict::Keep, &["pid == 812 || cpu == 1 && cpu == 2", "!pid == 812 || cpu == 0"]);
    assert_all(&case(), Verdict::Drop, &["(pid == 812 || cpu == 1) && cpu == 2"]);
}

#[test]
fn a_comparison_on_an_absent_field_is_false() {
    let clock = Case { event: CLOCK, ..case() };
    assert_all(
        &clock,
        Verdict::Drop,
        &["args.count == 1", "args.count != 1", "duration >= 0", "args.path !~ x"],
    );
    assert_all(
        &clock,
        Verdict::Keep,
        &["!(args.count == 1)", "event == cpu-clock", "event == 'CPU_CLOCK:u'"],
    );
}

#[test]
fn equal_bits_are_equal_but_order_follows_the_sign() {
    let case = Case { count: u64::MAX, ..case() };
    assert_all(&case, Verdict::Keep, &["args.small == 0xffffff9c", "args.count == -1", "args.ret < 0"]);
    assert_all(&case, Verdict::Drop, &["args.count < 0", "args.small > 0", "args.small == 0x1ffffff9c"]);
}

#[test]
fn durations_take_units() {
    let wait = Case { event: WAIT, period: 1_500_000, count: 2000, ..case() };
    assert_all(&wait, Verdict::Keep, &["duration == 1.5ms", "duration > 1 MS", "args.runqueue_ns == 2us"]);
    assert_all(&wait, Verdict::Drop, &["duration > 1500us", "args.runqueue_ns > 1m"]);
}

#[test]
fn names_match_as_the_kernel_keeps_them() {
    let kept = [
        "comm == a-long-name-of-a-program",
        "comm ~ a-long-name-of-a-*",
        "cgroup == /",
        "cgroup == system.slice/",
        r"cgroup == '/sys/fs/cgroup/system.slice/a\x2db.service'",
        "cgroup ~ *.service",
        "stack ~ malloc* && stack == server::handle && stack != free",
        "args.file ~ '/etc/*'",
    ];
    assert_all(&case(), Verdict::Keep, &kept);
    assert_all(
        &case(),
        Verdict::Drop,
        &["cgroup == /system", "cgroup == /worker", "stack ~ malloc", "comm == a"],
    );
}

#[test]
fn what_is_unknown_matters_only_when_nothing_else_decides() {
    let case = Case { uid: None, cgroup: None, comm: String::new(), ..case() };
    assert_all(&case, Verdict::Undecided, &["uid == 0", "!(cgroup == /a)", "comm != x && pid == 812"]);
    assert_all(&case, Verdict::Keep, &["uid == 0 || pid == 812"]);
    assert_all(&case, Verdict::Drop, &["uid == 0 && pid == 1"]);
}

#[test]
fn mistakes_are_named_and_pointed_at() {
    for (text, marked, message) in [
        ("pid == 1 && cmom == x", "cmom", "did you mean `comm`?"),
        ("count > 4", "count", "args.NAME"),
        ("arg.count > 4", "arg.count", "did you mean `args.count`?"),
        ("args.cuont > 4", "args.cuont", "did you mean `count`?"),
        ("args.count == big", "args.count", "`big` is not a whole number"),
        ("args.count == 0644", "args.count", "write 0o644 or 644"),
        ("args.count ~ 4", "args.count", "is a number"),
        ("args.path < 4", "args.path", "is text"),
        ("args.pair == 4", "args.pair", "args.pair[0]"),
        ("args.pair[2] == 4", "args.pair[2]", "has 2 elements"),
        ("event == of-cpu", "of-cpu", "did you mean `off-cpu`?"),
        ("context == kernal", "kernal", "did you mean `kernel`?"),
        ("context < user", "<", "== or !="),
        ("duration > 5", "5", "needs a unit"),
        ("pid == 99999999999999999999", "99999999999999999999", "64 bits"),
        ("pid ~ 8*", "~", "is a number"),
        ("uid == no-such-user", "no-such-user", "no user"),
        ("comm > a", ">", "is text"),
        ("comm ~ *a-very-long-thread-name", "*a-very-long-thread-name", "15 bytes"),
        ("comm =~ a", "=~", "not a regular expression"),
        ("comm == Web Content", "Content", "needs quotes"),
        ("comm == \"a", "\"a", "never closed"),
        ("(pid == 1", "(", "never closed"),
        ("pid == 1)", ")", "closes nothing"),
        ("pid == 1 & cpu == 0", "&", "`&&`"),
        ("pid 1", "1", "expected one of"),
        ("pid == && cpu == 0", "&", "expected a value"),
        ("pid == 1 ||", "", "expected a comparison"),
        ("", "", "expected a comparison"),
    ] {
        let error = error(text);
        assert_eq!(crate::text::mistake::marked(&error), marked, "{error}");
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn limits_are_exact_and_stated() {
    let comparisons = |count| vec!["pid == 1"; count].join(" || ");
    let nested = |depth| format!("{}pid == 1{}", "(".repeat(depth), ")".repeat(depth));
    let padded = |len| format!("{:len$}", "pid == 1");
    let pattern = |len| format!("stack ~ *{}", "a".repeat(len));
    let limits: [(&dyn Fn(usize) -> String, _); 4] =
        [(&comparisons, 32), (&nested, 32), (&padded, 4096), (&pattern, 511)];
    for (filter, limit) in limits {
        assert_eq!(case().verdict(&filter(limit)), Verdict::Drop);
        assert!(error(&filter(limit + 1)).to_string().contains(&format!("the limit is {limit}")));
    }
    assert!(error(&"!".repeat(4000)).to_string().contains("the limit is 32"));
}

#[test]
fn the_kernel_gets_what_it_can_decide() {
    let filter = Filter::parse(
        "event != off-cpu && (event == cpu-clock || stack ~ f* || args.path ~ /a* || cgroup == b)",
    );
    let kernel = filter.unwrap().for_kernel(&events(), |path| (path == "/b").then_some(7));
    assert_eq!(kernel.tables.iter().map(|table| table.entry).collect::<Vec<_>>(), [KEEP, 0, DROP]);
    let tests = &kernel.tables[1].tests[..kernel.steps];
    let subjects: Vec<_> = tests.iter().map(|test| test.subject).collect();
    assert_eq!(subjects, [subject::ARG_DYNAMIC_TEXT, subject::CGROUP, subject::UNKNOWN]);
    assert_eq!((tests[1].low, kernel.patterns.len()), (7, 1));
    assert_eq!(
        kernel.explanation,
        "in the kernel: `event != off-cpu`, `event == cpu-clock`, `args.path ~ /a*`, `cgroup == b`; \
         afterwards, in userspace: `stack ~ f*` (functions get their names after unwinding)"
    );
}

#[test]
fn a_filter_says_what_it_needs() {
    let needs =
        |text| Filter::parse(text).map(|f| [f.names_idle(), f.uses_credentials(), f.uses_stack()]).unwrap();
    assert_eq!(needs("context == user && comm == idle"), [false; 3]);
    assert_eq!(needs("context == idle"), [true, false, false]);
    assert_eq!(needs("uid == 1"), [false, true, false]);
    assert_eq!(needs("cgroup == a && stack ~ b"), [false, true, true]);
}
