//! `record --filter` gives the known answer on each field, and so the same one in both modes.

use std::fs;

use tracer_tests::*;

tests! {
    // On Linux 6.12, raw mode cannot tell two software events apart while another recorder samples them too.
    host: by_uid_context_and_event(mode);
    anywhere: by_pid_tid_cpu_and_comm(mode), rejected_samples_stay_in_the_kernel;
    guest: by_cgroup(mode);
}

/// Records one advance of the targets with each filter, all at once, into `0.data`, `1.data` and so on.
fn record_each(mode: Mode, events: &str, targets: &[&Faults], filters: &[&str]) -> Scratch {
    let dir = Scratch::new();
    let pids = targets.iter().map(|target| target.pid()).collect::<Vec<_>>().join(",");
    let start = |(index, filter): (usize, &&str)| {
        let options =
            ["-e", events, "-c", "1", "-p", &pids, "--filter", filter, "-o", &format!("{index}.data")];
        Recorder::start(dir.record(mode).args(options))
    };
    let recorders: Vec<_> = filters.iter().enumerate().map(start).collect();
    targets.iter().for_each(|target| target.advance());
    for recorder in recorders {
        recorder.finish();
    }
    dir
}

/// Checks what each filter keeps, and that it accounts for all the rest.
fn check(mode: Mode, targets: &[&Faults], cases: &[(&str, &str)]) {
    let dir =
        record_each(mode, "page-faults:u", targets, &cases.iter().map(|case| case.0).collect::<Vec<_>>());
    let mut totals = Vec::new();
    for (index, (filter, due)) in cases.iter().enumerate() {
        let file = format!("{index}.data");
        assert_eq!(touches(&dir.samples(&file)), *due, "{filter}");
        let counts = dir.info(&file).samples;
        totals.push(counts.written + counts.filtered);
    }
    assert!(totals.iter().all(|&total| total == totals[0]), "written + filtered differ: {totals:?}");
}

fn by_pid_tid_cpu_and_comm(mode: Mode) {
    let cpus = allowed_cpus();
    require!(cpus.len() >= 2, "this needs two CPUs");
    let (low, high) = (cpus[0], cpus[1]);
    let web = Faults::start(&format!(
        "cpu={low} thread name=web-worker cpu={high} wait touch=20 hold end name=web wait touch=10 hold"
    ));
    let db = Faults::start(&format!("cpu={low} name=db wait touch=40 name=db-later touch=80 hold"));
    let worker = web.stop("web-worker");
    let cases: [(&str, &str); _] = [
        (&format!("pid == {}", worker.pid), "web=10 web-worker=20"),
        (&format!("tid == {}", worker.tid), "web-worker=20"),
        (&format!("cpu < {high}"), "db=40 db-later=80 web=10"),
        (r#"comm == "db""#, "db=40"),
        (&format!(r#"(comm ~ "web*" && !(cpu == {low})) || comm ~ "*later""#), "db-later=80 web-worker=20"),
    ];
    check(mode, &[&web, &db], &cases);
}

fn by_uid_context_and_event(mode: Mode) {
    require!(is_root(), "changing user and kernel samples need root");
    // Its effective user is still root: the filter must look at the real one.
    let other = Faults::start("name=other uid=4321 wait touch=10 hold");
    let root = Faults::start("name=root wait touch=20 hold");
    check(mode, &[&other, &root], &[("uid == 4321", "other=10"), ("uid != 4321", "root=20")]);

    let target = Faults::start("wait touch=10 kernel=30 hold");
    let filters = [r#"context == user && event == "minor-faults""#, "context == kernel"];
    let dir = record_each(mode, "page-faults,minor-faults", &[&target], &filters);
    let (user, kernel) = (dir.samples("0.data"), dir.samples("1.data"));
    assert_eq!(touches(&user), "faults=10");
    assert!(user.iter().all(|sample| sample.event == "minor-faults" && !sample.stack[0].kernel));
    assert!(kernel.iter().all(|sample| sample.stack[0].kernel));
    assert_eq!(kernel.len(), 2 * 30);
}

fn by_cgroup(mode: Mode) {
    let member = |name: &str, path: &str, faults: u32| {
        let folder = format!("/sys/fs/cgroup/{path}");
        fs::create_dir_all(&folder).unwrap();
        Faults::start(&format!("name={name} cgroup={folder} wait touch={faults} hold"))
    };
    let members = [member("app", "app", 10), member("below", "app/below", 20), member("apple", "apple", 40)];
    let cases =
        [(r#"cgroup == "/app""#, "app=10 below=20"), (r#"cgroup != "/app/below""#, "app=10 apple=40")];
    check(mode, &members.each_ref(), &cases);
}

fn rejected_samples_stay_in_the_kernel() {
    require!(is_root(), "BPF mode needs root");
    let [bpf, raw] = Mode::BOTH.map(|mode| {
        let dir = Scratch::new();
        let steps = "name=wanted touch=100 name=unwanted touch=1900 ".repeat(10);
        let options = ["-m", "4m", "--filter", r#"comm == "wanted""#, "--"];
        dir.record(mode)
            .args(EVERY_FAULT)
            .args(options)
            .arg(workload("faults"))
            .args(steps.split_whitespace())
            .ok();
        assert_eq!(touches(&dir.samples("tracer.data")), "wanted=1000", "{mode}");
        let info = dir.info("tracer.data");
        assert!(info.samples.lost == 0 && (19_000..19_500).contains(&info.samples.filtered), "{}", info.json);
        info.bytes.ring
    });
    assert!(bpf * 100 < raw * 15, "BPF mode read {bpf} bytes, and raw mode {raw}");
}
