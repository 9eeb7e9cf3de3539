//! The recorder is killed, or what it writes to fails: what was written stays, and the rest is accounted for.

use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::{fs, thread};

use tracer_tests::*;

tests! {
    host: a_slow_reader_costs_only_counted_samples(mode);
    anywhere:
        a_write_error_keeps_the_file_and_the_command(mode),
        a_reader_that_quits_ends_the_recording_cleanly(mode);
    everywhere: a_killed_recorder_leaves_nothing_in_the_kernel(mode);
    guest: a_full_disk_keeps_the_file_and_the_command(mode);
}

const FILE: &str = "tracer.data";

/// The code of a process's own program, where a uprobe shows as a breakpoint.
fn code_of(pid: &str) -> Vec<u8> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let line = maps.lines().find(|line| line.contains("r-xp")).unwrap();
    let bounds: Vec<_> =
        line.split(['-', ' ']).take(2).flat_map(|hex| u64::from_str_radix(hex, 16)).collect();
    let mut code = vec![0; (bounds[1] - bounds[0]) as usize];
    fs::File::open(format!("/proc/{pid}/mem")).unwrap().read_exact_at(&mut code, bounds[0]).unwrap();
    code
}

fn programs_of(pid: u32) -> Vec<u32> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let text: String = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect();
    text.lines().filter_map(|line| line.strip_prefix("prog_id:")?.trim().parse().ok()).collect()
}

fn is_loaded(program: u32) -> bool {
    const BPF_PROG_GET_NEXT_ID: i32 = 11;
    let mut ids = [program - 1, 0, 0];
    // SAFETY: the words are `start_id`, `next_id` and `open_flags`, and the kernel writes only the second.
    let status =
        unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_GET_NEXT_ID, &raw mut ids, size_of_val(&ids)) };
    status == 0 && ids[1] == program
}

fn a_killed_recorder_leaves_nothing_in_the_kernel(mode: Mode) {
    require!(is_root(), "uprobes need root");
    let dir = Scratch::new();
    let target =
        Faults::start_as(dir.command(dir.install(workload("faults"), "faults")), "wait touch=1 hold");
    let untouched = code_of(&target.pid());
    let options = ["-e", "cpu-clock,uprobe:./faults:touch_pages", "-m", "64", "-p", &target.pid()];
    // The command outlives the recorder, and must not keep any of this alive.
    let recorder = Recorder::start(dir.record(mode).args(options));
    let programs = programs_of(recorder.pid());
    assert_eq!(programs.is_empty(), mode == Mode::Raw);
    assert!(programs.iter().all(|&program| is_loaded(program)) && code_of(&target.pid()) != untouched);

    recorder.signal(Signal::KILL);
    wait_until("the programs are unloaded", || !programs.iter().any(|&program| is_loaded(program)));
    wait_until("the probe is removed", || code_of(&target.pid()) == untouched);
    target.advance();
}

/// Records a command that first makes samples that fit in `file`, then more than do, and then carries on.
fn outgrow(dir: &Scratch, record: Cmd, file: &str, cause: &str) {
    let steps = "name=early touch=100 wait name=flood touch=30000 wait name=finished wait";
    let record = record.args(USER_FAULTS).args(["-z0", "-o", file]).arg(workload("faults"));
    let mut recorder = record.args(steps.split(' ')).stdin(Stdio::piped()).spawn();
    let mut input = recorder.take_stdin();
    let readable = || touches(&dir.tracer(["script", "--json", file]).run().samples());
    recorder.wait_until("the first samples are in the file", || readable() == "early=100");
    input.write_all(b"\n").unwrap();
    recorder.wait_for_text(cause);
    drop(input);
    recorder.wait().exits(125).stderr_has(file).stdout_has("finished ");
    assert!(
        touches(&dir.tracer(["script", "--json", file]).run().exits(3).samples()).starts_with("early=100")
    );
}

fn a_write_error_keeps_the_file_and_the_command(mode: Mode) {
    let dir = Scratch::new();
    outgrow(&dir, dir.record(mode).limit(Resource::Fsize, 32 << 10), FILE, "File too large");
}

fn a_full_disk_keeps_the_file_and_the_command(mode: Mode) {
    let dir = Scratch::new();
    dir.shell("mkdir disk && mount -t tmpfs -o size=32k tmpfs disk").ok();
    outgrow(&dir, dir.record(mode), "disk/tracer.data", "No space left");
    dir.shell("umount disk").ok();
}

fn a_slow_reader_costs_only_counted_samples(mode: Mode) {
    // More than the rings and every queue behind them can hold.
    let (dir, target) = (Scratch::new(), Faults::start("wait touch=1 wait touch=150000 wait"));
    target.advance();
    let before = target.stop("faults").faults;
    let (mut reader, pipe) = io::pipe().unwrap();
    let options = ["-g", "-z0", "--aio", "1", "-m", "1M", "-o", "-", "-p", &target.pid()];
    let recorder = Recorder::start(dir.record(mode).args(USER_FAULTS).args(options).stdout(pipe));
    target.advance();
    let reading = thread::spawn(move || {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).map(|_| bytes)
    });
    recorder.finish().stderr_has("samples lost");
    dir.write(FILE, reading.join().unwrap().unwrap());
    let Totals { written, lost, .. } = dir.info(FILE).samples;
    assert!(written > 0 && lost > 0);
    assert_eq!(written + lost, target.stop("faults").faults - before);
}

fn a_reader_that_quits_ends_the_recording_cleanly(mode: Mode) {
    let dir = Scratch::new();
    let (mut reader, pipe) = io::pipe().unwrap();
    let record = dir.record(mode).args(USER_FAULTS).args(["-o", "-"]).arg(workload("faults"));
    let steps = ["wait", "touch=100", "wait", "name=finished", "wait"];
    let mut recorder = record.args(steps).stdin(Stdio::piped()).stdout(pipe).spawn();
    let mut input = recorder.take_stdin();
    reader.read_exact(&mut [0]).unwrap();
    drop(reader);
    input.write_all(b"\n").unwrap();
    recorder.wait_for_text("closed the pipe");
    drop(input);
    recorder.wait().exits(0).stderr_has("finished ");
}
