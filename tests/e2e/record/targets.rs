//! Whom a recording covers, where and for how long: all of the target, and nobody else.

use std::fs;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tracer_tests::*;

tests! {
    host: a_delay_longer_than_the_command_records_nothing(mode), a_delay_holds_sampling_back(mode);
    anywhere:
        only_the_listed_cpus_are_sampled(mode),
        a_duration_ends_the_recording_and_spares_the_target(mode),
        the_recording_ends_with_its_process(mode);
    everywhere:
        a_command_includes_its_descendants(mode),
        processes_include_threads_and_later_children(mode),
        a_thread_excludes_its_siblings(mode);
    guest:
        a_cgroup_includes_those_below_it(mode),
        the_whole_machine_is_the_default(mode),
        cpu_lists_take_ranges(mode),
        idle_samples_are_counted_and_dropped(mode);
}

const FILE: &str = "tracer.data";

/// Records one advance of each workload, and gives the faults that were seen.
fn record_advance(mode: Mode, options: &[&str], workloads: &[&Faults]) -> String {
    let dir = Scratch::new();
    let recorder = Recorder::start(dir.record(mode).args(USER_FAULTS).args(options));
    workloads.iter().for_each(|workload| workload.advance());
    recorder.finish();
    touches(&dir.samples(FILE))
}

fn bystander() -> Faults {
    Faults::start("name=bystander wait touch=7 hold")
}

fn a_command_includes_its_descendants(mode: Mode) {
    let (dir, bystander) = (Scratch::new(), bystander());
    let steps = "touch=10 fork name=child touch=20 fork name=grandchild touch=40 end end wait";
    let record = dir.record(mode).args(USER_FAULTS).arg("--").arg(workload("faults")).args(steps.split(' '));
    let mut recorder = record.stdin(std::process::Stdio::piped()).spawn();
    recorder.wait_until("the command waits", || recorder.stdout().starts_with("faults "));
    bystander.advance();
    drop(recorder.take_stdin());
    recorder.wait().exits(0);

    let samples = dir.samples(FILE);
    assert_eq!(touches(&samples), "child=20 faults=10 grandchild=40");
    let outsider = samples
        .iter()
        .find(|sample| !["faults", "child", "grandchild"].iter().any(|name| sample.is_from(name)));
    assert_eq!(outsider, None);
    let script = dir.tracer(["script", "--json"]).ok();
    script.stdout_lacks("bystander");
}

fn processes_include_threads_and_later_children(mode: Mode) {
    let one = Faults::start(
        "thread name=old wait touch=10 hold end wait touch=20 fork name=later touch=40 end hold",
    );
    let other = Faults::start("name=other wait touch=80 hold");
    let pids = format!("{},{}", one.pid(), other.pid());
    assert_eq!(
        record_advance(mode, &["-p", &pids], &[&one, &other, &bystander()]),
        "faults=20 later=40 old=10 other=80"
    );
}

fn a_thread_excludes_its_siblings(mode: Mode) {
    let target = Faults::start(
        "thread name=chosen wait touch=10 hold end thread wait touch=20 hold end wait touch=40 hold",
    );
    let tid = target.stop("chosen").tid.to_string();
    assert_eq!(record_advance(mode, &["-t", &tid], &[&target]), "chosen=10");
}

fn only_the_listed_cpus_are_sampled(mode: Mode) {
    let cpus = allowed_cpus();
    require!(cpus.len() >= 2, "this needs two CPUs");
    let target = Faults::start(&format!("wait cpu={} touch=10 cpu={} touch=20 hold", cpus[0], cpus[1]));
    assert_eq!(
        record_advance(mode, &["-C", &cpus[1].to_string(), "-p", &target.pid()], &[&target]),
        "faults=20"
    );
}

fn cpu_lists_take_ranges(mode: Mode) {
    let steps: String = (0..8).map(|cpu| format!("cpu={cpu} name=on{cpu} touch=5 ")).collect();
    let target = Faults::start(&format!("wait {steps} hold"));
    assert_eq!(record_advance(mode, &["-a", "-C", "0,2-3,6-"], &[&target]), "on0=5 on2=5 on3=5 on6=5 on7=5");
}

fn a_duration_ends_the_recording_and_spares_the_target(mode: Mode) {
    let (dir, target) = (Scratch::new(), Faults::start("hold"));
    dir.record(mode).args(["--duration", "300ms", "-p", &target.pid()]).ok();
    let info = dir.info(FILE);
    assert!(info.complete && info.duration_ns >= 300_000_000, "{}", info.json);
    assert!(target.is_running());
}

fn the_recording_ends_with_its_process(mode: Mode) {
    let dir = Scratch::new();
    let target = Cmd::new(workload("split")).arg("600000").spawn();
    let recorder = dir.record(mode).args(["-p", &target.pid().to_string()]).spawn();
    recorder.wait_until("samples arrive", || dir.samples_so_far(FILE) > 0);
    drop(target);
    recorder.wait().exits(0);
    assert!(dir.info(FILE).complete);
}

fn a_delay_longer_than_the_command_records_nothing(mode: Mode) {
    let dir = Scratch::new();
    dir.write(FILE, "earlier");
    dir.record(mode)
        .args(["--delay", "1h", "true"])
        .ok()
        .stderr_has("nothing was recorded")
        .stderr_has("--delay");
    assert_eq!(dir.read(FILE), b"earlier");
}

fn a_delay_holds_sampling_back(mode: Mode) {
    let (dir, split) = (Scratch::new(), workload("split"));
    let before = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap();
    dir.record(mode).args(["-D", "1000", "--"]).arg(split).arg("2000").ok();
    let samples = dir.samples(FILE);
    let origin: i64 = dir.info(FILE).start.monotonic_ns.parse().unwrap();
    assert!(
        Duration::from_nanos((origin + samples[0].time).unsigned_abs()) >= before + Duration::from_secs(1)
    );
    // The program was mapped before sampling began, and is named all the same.
    assert!(samples.iter().any(|sample| sample.is_from("split") && sample.has("three_quarters")));
}

fn a_cgroup_includes_those_below_it(mode: Mode) {
    let top = format!("/sys/fs/cgroup/target-{mode}");
    fs::create_dir_all(format!("{top}/below")).unwrap();
    let inside = Faults::start(&format!("cgroup={top} name=inside wait touch=10 hold"));
    let below = Faults::start(&format!("cgroup={top}/below name=below wait touch=20 hold"));
    let joiner = Faults::start(&format!("name=joiner wait touch=1 cgroup={top} touch=40 hold"));
    let found =
        record_advance(mode, &["-G", &format!("target-{mode}")], &[&inside, &below, &joiner, &bystander()]);
    assert_eq!(found, "below=20 inside=10 joiner=40");
}

fn the_whole_machine_is_the_default(mode: Mode) {
    let other = Faults::start("name=other uid=4321 cpu=7 wait touch=10 name=renamed touch=5 hold");
    assert_eq!(record_advance(mode, &["-a"], &[&other, &bystander()]), "bystander=7 other=10 renamed=5");

    let dir = Scratch::new();
    let _busy = Cmd::new(workload("split")).arg("600000").spawn();
    dir.record(mode).args(["--duration", "2s"]).ok();
    dir.tracer(["report"]).ok().stdout_has("three_quarters");
}

fn idle_samples_are_counted_and_dropped(mode: Mode) {
    let dir = Scratch::new();
    dir.record(mode).args(["-a", "-F", "99", "--duration", "1s"]).ok();
    assert!(dir.info(FILE).samples.idle > 0);
    assert!(dir.samples(FILE).iter().all(|sample| sample.tid != 0));

    dir.record(mode).args(["-a", "-F", "99", "--duration", "1s", "--filter", "context == idle"]).ok();
    let samples = dir.samples(FILE);
    assert!(!samples.is_empty() && samples.iter().all(|sample| sample.tid == 0));
}
