//! `--control` and `tracer ctl`, and reading a recording while it is made.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use super::*;
use tracer_tests::*;

tests! {
    host:
        stop_returns_once_the_file_is_whole(mode),
        the_socket_is_private_and_survives_bad_clients(mode),
        events_are_printed_while_recording(mode);
    anywhere:
        a_pause_leaves_out_exactly_what_happened_in_it(mode),
        the_filter_is_replaced_while_recording(mode);
}

fn a_pause_leaves_out_exactly_what_happened_in_it(mode: Mode) {
    let steps = "wait name=before touch=100 wait name=during touch=200 wait name=after touch=300 hold";
    let (dir, target) = (Scratch::new(), Faults::start(steps));
    let recorder = watch(dir.record(mode), &target, &[]);
    target.advance();
    dir.ctl(&["pause"]).ok();
    dir.ctl(&["pause"]).ok();
    dir.ctl(&["status"]).ok().stdout_has("paused");
    target.advance();
    dir.ctl(&["mark", "deploy", "\"v2\""]).ok();
    dir.ctl(&["resume"]).ok();
    target.advance();
    recorder.finish().stderr_has("paused 1 time");
    assert_eq!(touches(&dir.samples("tracer.data")), "after=300 before=100");
    let marks = dir.info("tracer.data").json["marks"].clone();
    let kinds: Vec<_> = marks.as_array().unwrap().iter().map(|mark| &mark["kind"]).collect();
    assert_eq!(kinds, ["pause", "user", "resume"]);
    assert_eq!(dir.marks("tracer.data", "user"), ["deploy \"v2\""]);
}

fn the_filter_is_replaced_while_recording(mode: Mode) {
    let steps = format!("{} hold", "wait name=a touch=100 name=b touch=1000 ".repeat(3));
    let (dir, target) = (Scratch::new(), Faults::start(&steps));
    let recorder = watch(dir.record(mode), &target, &["--filter", r#"comm == "a""#]);
    target.advance();
    dir.ctl(&["filter", r#"comm == "b""#]).ok();
    dir.ctl(&["filter", "comm =="]).run().exits(2);
    dir.ctl(&["filter", "args.absent > 1"]).run().exits(1).stderr_has("absent");
    target.advance();
    dir.ctl(&["filter", ""]).ok();
    target.advance();
    recorder.finish();
    assert_eq!(touches(&dir.samples("tracer.data")), "a=200 b=2000");
    assert_eq!(dir.marks("tracer.data", "filter"), [r#"comm == "b""#, ""]);
    assert!(dir.info("tracer.data").samples.filtered >= 1100);
}

fn stop_returns_once_the_file_is_whole(mode: Mode) {
    let (dir, target) = (Scratch::new(), Faults::start("name=a wait touch=100 hold"));
    let recorder = watch(dir.record(mode), &target, &[]);
    target.advance();
    dir.ctl(&["snapshot"]).run().exits(1).stderr_has("without --keep");
    dir.ctl(&["stop"]).ok();
    assert_eq!(touches(&dir.samples("tracer.data")), "a=100");
    dir.ctl(&["status"]).run().exits(1).stderr_has("is `tracer record --control` running?");
    recorder.finish();
}

fn the_socket_is_private_and_survives_bad_clients(mode: Mode) {
    let (dir, target) = (Scratch::new(), Faults::start("hold"));
    let second = || dir.record(mode).args(["--control", "control", "-o", "other.data", "true"]).run();
    dir.write("control", "precious");
    second().exits(125).stderr_has("is not a socket");
    assert_eq!(dir.read("control"), b"precious");
    std::fs::remove_file(dir.path("control")).unwrap();

    let recorder = watch(dir.record(mode), &target, &[]);
    assert_eq!(dir.path("control").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    second().exits(125).stderr_has("another program does");
    let _silent = UnixStream::connect(dir.path("control")).unwrap();
    let (mut client, mut reply) = (UnixStream::connect(dir.path("control")).unwrap(), String::new());
    client.write_all(b"stop\xff").unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    client.read_to_string(&mut reply).unwrap();
    assert!(reply.contains("not a request"), "{reply}");
    dir.ctl(&["status"]).ok().stdout_has("recording");

    recorder.signal(Signal::KILL);
    recorder.wait_keeping_descendants();
    second().exits(0);
    assert!(!dir.path("control").exists());
}

fn events_are_printed_while_recording(mode: Mode) {
    let (dir, target) = (Scratch::new(), Faults::start("name=live wait touch=3 hold"));
    let record = dir.record(mode).args(EVERY_FAULT).args(["-o", "-", "-p", &target.pid()]);
    let mut recorder = record.stdout(Stdio::piped()).args(["--control", "control"]).spawn();
    let reader = dir.tracer(["script", "--json", "-"]).stdin(recorder.take_stdout()).spawn();
    recorder.wait_until("it records", || dir.ctl(&["status"]).run().status == 0);
    target.advance();
    reader.wait_until("the last event is printed", || {
        reader.stdout().lines().filter(|line| line.contains("touch_pages")).count() == 3
    });
    recorder.stop(Signal::INT).exits(0);
    reader.wait().exits(0);
}
