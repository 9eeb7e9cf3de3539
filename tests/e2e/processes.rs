//! Processes as they really behave: brief, replaced, renamed, orphaned and in namespaces.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Stdio;

use tracer_tests::*;

tests! {
    host:
        threads_born_while_attaching_are_followed(mode),
        brief_processes_get_their_due_samples,
        the_recorder_may_be_in_a_pid_namespace(mode),
        a_wait_ends_in_the_scheduler(mode);
    anywhere:
        exec_replaces_every_name(mode),
        a_library_in_the_place_of_another_has_its_own_names(mode),
        a_process_outlives_its_main_thread(mode),
        a_process_without_a_main_thread_can_be_attached_to(mode),
        a_reused_pid_is_a_new_process(mode),
        thread_names_may_hold_anything(mode);
}

/// Two programs that have different functions at the same addresses.
fn twins(kind: &[&str]) -> [PathBuf; 2] {
    ["-DNAME=alpha", "-DNAME=omega"].map(|name| workload_with("named", &[&[name], kind].concat()))
}

fn record(mode: Mode, story: &str, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Vec<Sample> {
    let dir = Scratch::new();
    dir.record(mode).arg("--").arg(workload("lives")).arg(story).args(args).ok();
    dir.samples("tracer.data")
}

#[track_caller]
fn within<'a>(samples: &'a [Sample], function: &str) -> Vec<&'a Sample> {
    let found: Vec<_> = samples.iter().filter(|sample| sample.has(function)).collect();
    assert!(!found.is_empty(), "no sample is in {function}");
    found
}

/// Both functions were sampled in one process, all of `first` before any of `second`.
#[track_caller]
fn check_succession(samples: &[Sample], first: &str, second: &str) {
    let (first, second) = (within(samples, first), within(samples, second));
    assert!(first.last().unwrap().time < second[0].time);
    assert_eq!(first.iter().chain(&second).map(|sample| sample.pid).collect::<BTreeSet<_>>().len(), 1);
}

fn brief_processes_get_their_due_samples() {
    require!(is_root(), "BPF mode needs root");
    let dir = Scratch::new();
    let output = dir
        .record(Mode::Bpf)
        .args(["-e", "cpu-clock", "--"])
        .arg(workload("lives"))
        .args(["brief", "3000"])
        .ok();
    let used: f64 = output.text().trim().parse().unwrap();
    let samples = dir.samples("tracer.data");
    let parent = within(&samples, "main").into_iter().find(|sample| sample.has("wait4")).unwrap().pid;
    let sampled: u64 = samples.iter().filter(|sample| sample.pid != parent).map(|sample| sample.period).sum();
    let share = sampled as f64 / used;
    println!("samples stand for {:.0}% of the children's CPU time", 100.0 * share);
    assert!((0.8..1.25).contains(&share), "{share}");
    assert!(within(&samples, "brief_child").iter().all(|sample| sample.is_from("lives")));
    dir.tracer(["report"]).ok().stdout_has("CPU time");
}

fn exec_replaces_every_name(mode: Mode) {
    let [program, _] = twins(&["-no-pie"]);
    let samples = record(mode, "exec", [program.as_os_str(), "100".as_ref()]);
    check_succession(&samples, "before_exec", "alpha");
    assert!(within(&samples, "before_exec").iter().all(|sample| sample.is_from("lives")));
    assert!(
        within(&samples, "alpha").iter().all(|sample| sample.is_from("named") && sample.tid == sample.pid)
    );
}

fn a_library_in_the_place_of_another_has_its_own_names(mode: Mode) {
    let [alpha, omega] = twins(&["-shared", "-fPIC"]);
    let samples = record(mode, "plugins", [&alpha, &omega, &alpha, &omega]);
    let addresses = [("alpha", "use_first"), ("omega", "use_other")].map(|(function, caller)| {
        let inside = within(&samples, function);
        assert!(inside.iter().all(|sample| sample.has(caller) && !sample.cut), "{function}");
        inside.iter().map(|sample| &sample.stack[0].ip).collect::<BTreeSet<_>>()
    });
    assert!(!addresses[0].is_disjoint(&addresses[1]), "the libraries were never at one address");
}

fn check_survivor(samples: &[Sample]) {
    let in_user_space: Vec<_> = samples.iter().filter(|it| it.tid != it.pid && !it.stack[0].kernel).collect();
    let named = in_user_space.iter().filter(|sample| sample.has("survivor") && !sample.cut).count();
    assert!(named > 20 && named * 100 >= in_user_space.len() * 95, "{named} of {}", in_user_space.len());
}

fn a_process_outlives_its_main_thread(mode: Mode) {
    check_survivor(&record(mode, "orphan", [""; 0]));
}

fn a_process_without_a_main_thread_can_be_attached_to(mode: Mode) {
    let dir = Scratch::new();
    let mut orphan = dir.command(workload("lives")).arg("orphan").stdin(Stdio::piped()).spawn();
    orphan.wait_for_text("ready");
    let recorder = Recorder::start(dir.record(mode).args(["-p", &orphan.pid().to_string()]));
    orphan.take_stdin().write_all(b"\n").unwrap();
    orphan.wait().exits(0);
    recorder.finish();
    check_survivor(&dir.samples("tracer.data"));
}

fn a_reused_pid_is_a_new_process(mode: Mode) {
    require!(is_root(), "choosing a pid needs root");
    check_succession(&record(mode, "reuse", twins(&["-no-pie"])), "alpha", "omega");
}

fn the_recorder_may_be_in_a_pid_namespace(mode: Mode) {
    require!(is_root(), "namespaces need root");
    let dir = Scratch::new();
    dir.install(workload("named"), "named");
    let record = format!("$TRACER record --mode {} -- sh -c 'echo $$; exec ./named 150'", mode.name());
    let pid: i64 =
        dir.shell(&format!("unshare --pid --fork --mount-proc {record}")).ok().text().trim().parse().unwrap();
    let samples = dir.samples("tracer.data");
    assert!(within(&samples, "alpha").iter().all(|sample| sample.pid == pid && sample.is_from("named")));
}

fn thread_names_may_hold_anything(mode: Mode) {
    let names: [&[u8]; 4] = [b"two words) 1", b"two\nlines", b"bad \xff\xc3", b"\x1b[2J"];
    let samples = record(mode, "rename", names.map(OsStr::from_bytes));
    let seen: BTreeSet<_> = within(&samples, "renamed").iter().map(|it| it.comm.clone().unwrap()).collect();
    assert_eq!(seen, names.map(|name| String::from_utf8_lossy(name).into_owned()).into());
}

fn threads_born_while_attaching_are_followed(mode: Mode) {
    let dir = Scratch::new();
    // Each thread starts the next and exits, so to miss one is to miss all that follow.
    let chain = dir.command(workload("lives")).arg("churn").spawn();
    chain.wait_for_text("ready");
    let recorder = dir.record(mode).args(["-p", &chain.pid().to_string()]).spawn();
    recorder.wait_until("samples", || dir.samples_so_far("tracer.data") > 200);
    recorder.stop(Signal::INT).exits(0);
    let samples = dir.samples("tracer.data");
    let working = within(&samples, "link_of_chain");
    assert!(working.iter().map(|sample| sample.tid).collect::<BTreeSet<_>>().len() > 10);
    assert!(working.iter().filter(|sample| sample.is_from("lives")).count() * 100 >= working.len() * 95);
}

fn a_wait_ends_in_the_scheduler(mode: Mode) {
    require!(is_root(), "kernel stacks need root");
    let dir = Scratch::new();
    dir.record(mode).args(["--off-cpu", "--", "sleep", "0.1"]).ok();
    let samples = dir.samples("tracer.data");
    for wait in within(&samples, "do_nanosleep").into_iter().filter(|sample| sample.event == "off-cpu") {
        assert!(!wait.cut && wait.leaf().is_some_and(|leaf| leaf.ends_with("schedule")), "{}", wait.json);
    }
    assert!(samples.iter().any(|sample| sample.event == "off-cpu" && sample.has("do_nanosleep")));
}
