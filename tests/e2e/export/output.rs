//! What holds for every format: where the output goes, and what happens when something goes wrong.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use tracer_tests::*;

use super::ctf::babeltrace;
use super::firefox::tracks;
use super::flame::{folded, svg};
use super::inputs::*;
use super::parquet::duckdb;
use super::pprof::pprof;

const FILE_FORMATS: [&str; 8] = ["html", "svg", "folded", "perf", "pprof", "firefox", "parquet", "tracer"];

/// A folder with `samples` samples in tracer.data, which is in our own format.
fn recorded(samples: u64) -> Scratch {
    let dir = Scratch::new();
    export(&dir, "- -z0 -o tracer.data").input(Synthetic::steady("here", samples).0).ok();
    dir
}

fn listing(dir: &Scratch) -> String {
    dir.shell("ls -A").ok().text()
}

/// Exports to each format that is checked here, and asserts that its reader finds `samples` samples.
fn assert_all_hold(dir: &Scratch, status: i32, samples: u64) {
    for name in ["out.svg", "out.folded", "out.ctf", "out.pb.gz", "out.json", "out.parquet", "out.data"] {
        export(dir, &format!("-o {name}")).run().exits(status);
    }
    let widest = svg(dir, "out.svg").0.into_iter().map(|(_, width)| width).max();
    let in_tracks =
        tracks(dir, "out.json").into_iter().map(|track| track["samples"]["length"].as_u64().unwrap());
    let found = [
        widest.unwrap_or(0) / MS,
        folded(&String::from_utf8(dir.read("out.folded")).unwrap()).values().sum::<u64>() / MS,
        babeltrace(dir, "out.ctf").text().lines().count() as u64,
        in_tracks.sum(),
        duckdb(dir, "", "SELECT count(*) AS n FROM 'out.parquet'")[0]["n"].as_u64().unwrap(),
        dir.samples_so_far("out.data"),
    ];
    assert_eq!(found, [samples; 6]);
    pprof(dir, "-top -sample_index=1 out.pb.gz").stdout_has(&format!(" of {samples} total"));
}

pub fn a_recording_without_samples_exports() {
    assert_all_hold(&recorded(0), 0, 0);
}

pub fn a_damaged_input_exports_what_survives() {
    let dir = Scratch::new();
    let whole = Synthetic::steady("here", 250).0;
    dir.write("tracer.data", &whole[..whole.len() - 10]);
    assert_all_hold(&dir, 3, 249);
    pprof(&dir, "-comments out.pb.gz").stdout_has("missing");
    assert!(svg(&dir, "out.svg").1.contains("missing"));
}

pub fn an_export_is_private_and_the_same_on_a_stream() {
    let dir = recorded(50);
    for format in FILE_FORMATS {
        dir.shell(&format!("umask 0; \"$TRACER\" export --to {format} -o out")).ok();
        assert_eq!(fs::metadata(dir.path("out")).unwrap().mode() & 0o777, 0o600);
        for stream in ["-", "/dev/stdout", "/dev/fd/3 3>&1 >&2"] {
            let script = format!("printf '<'; \"$TRACER\" export --to {format} -o {stream}; printf '>'");
            assert!(dir.shell(&script).ok().stdout == [b"<", &*dir.read("out"), b">"].concat(), "{script}");
        }
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(export(&dir, &format!("--to {format} -o -")).stdout(writer).ok().stderr, "");
    }
    // A pipe of our own stands in for /dev/null, which a faulty export would replace for the whole machine.
    let script = "mkfifo pipe; cat pipe & \"$TRACER\" export --to folded -o pipe; wait; test -p pipe";
    dir.shell(script).ok().stdout_has("seven;");
    dir.shell("ln -s out link; \"$TRACER\" export --to folded -o link; test -L link && grep seven out").ok();
}

pub fn under_sudo_the_output_is_the_users() {
    require!(is_root(), "only root can give files away");
    let dir = recorded(5);
    for name in ["out.svg", "out.ctf"] {
        export(&dir, &format!("-o {name}")).env("SUDO_UID", "65001").env("SUDO_GID", "65002").ok();
    }
    for (name, mode) in
        [("out.svg", 0o600), ("out.ctf", 0o700), ("out.ctf/cpu0", 0o600), ("out.ctf/metadata", 0o600)]
    {
        let found = fs::metadata(dir.path(name)).unwrap();
        assert_eq!((found.uid(), found.gid(), found.mode() & 0o777), (65001, 65002, mode), "{name}");
    }
}

pub fn the_input_is_never_replaced() {
    let dir = recorded(5);
    let before = dir.read("tracer.data");
    dir.shell("ln -s tracer.data soft; ln tracer.data hard; mkdir -p split/a; cp hard split/cpu0; cp hard split/a/b").ok();
    for line in [
        "--to tracer -o ./tracer.data",
        "--to tracer -o soft",
        "--to tracer -o hard",
        "soft --to svg -o tracer.data",
        "- --to svg -o tracer.data < tracer.data",
        "--to svg -o - >> tracer.data",
        "split --to svg -o split/cpu0",
        "split --to svg -o split/a/b",
        "split --to ctf -o split",
        "split/cpu0 --to ctf -o split",
    ] {
        dir.shell(&format!("\"$TRACER\" export {line}")).run().exits(2).stderr_has("would overwrite");
    }
    assert!(dir.read("tracer.data") == before && dir.read("split/cpu0") == before);
}

/// Starts an export of a pipe, and feeds it more than a pipe holds, so that it is under way.
fn under_way(command: Cmd) -> (Child, std::process::ChildStdin) {
    let mut child = command.stdin(Stdio::piped()).spawn();
    let mut input = child.take_stdin();
    input.write_all(&Synthetic::steady("here", 50_000).0).unwrap();
    (child, input)
}

pub fn an_interrupted_export_leaves_nothing() {
    let dir = Scratch::new();
    for (name, signal) in [("a.parquet", Signal::KILL), ("a.ctf", Signal::INT), ("a.ctf", Signal::TERM)] {
        // A shell starts its background jobs, of which this test may be one, with SIGINT ignored.
        let command =
            dir.command("env").arg("--default-signal").arg(tracer_bin()).args(["export", "-", "-o", name]);
        let (child, _input) = under_way(command);
        assert!(!dir.path(name).exists());
        assert_ne!(child.stop(signal).status, 0);
        assert_eq!(listing(&dir), "");
    }
    let (child, input) =
        under_way(dir.command("nohup").arg(tracer_bin()).args(["export", "-", "-o", "a.ctf"]));
    child.signal(Signal::HUP);
    drop(input);
    child.wait().exits(0);
    assert_eq!(listing(&dir), "a.ctf\n");
}

pub fn a_failed_export_keeps_the_earlier_file() {
    let dir = recorded(5000);
    for format in ["html", "svg", "perf", "firefox", "parquet", "tracer", "ctf"] {
        dir.write("out", "earlier");
        let name = if format == "ctf" { "new" } else { "out" };
        let script = format!("trap '' XFSZ; ulimit -f 1; \"$TRACER\" export --to {format} -z0 -o {name}");
        let script = if format == "tracer" { script } else { script.replace("-z0 ", "") };
        dir.shell(&script).run().exits(1).stderr_has("File too large").stderr_has(name);
        assert_eq!((dir.read("out"), listing(&dir)), (b"earlier".into(), "out\ntracer.data\n".into()));
    }
}

pub fn wrong_command_lines_get_the_cure() {
    let dir = recorded(5);
    for (line, status, cure) in [
        ("-o out.txt", 2, "add --to"),
        ("-o perf-1.data", 2, "--to perf or --to tracer"),
        ("-o out --to xml", 2, "parquet"),
        ("-o out.svg -z3", 2, "--to tracer only"),
        ("-o out.data -z 23", 2, "1 to 22"),
        ("-o out.ctf -e cpu-clock", 2, "--filter"),
        ("-o absent/out.svg", 1, "absent/out.svg"),
        ("-o . --to SVG", 2, "choose another name"),
        ("absent -o out.svg", 1, "absent"),
    ] {
        export(&dir, line).run().exits(status).stderr_has(cure);
        assert_eq!(listing(&dir), "tracer.data\n");
    }
}

pub fn a_recording_is_cut_and_recompressed() {
    let dir = recorded(5000);
    let samples = dir.samples("tracer.data");
    for flags in ["-z", "-z3", "-z 19", "--compression-level=1", "-z tracer.data"] {
        export(&dir, &format!("{flags} -o out.data")).ok();
        assert!(dir.read("out.data").len() < dir.read("tracer.data").len() / 2, "{flags}");
        assert!(dir.samples("out.data") == samples, "{flags}");
    }
    export(&dir, "--time 1s..2s --filter cpu==1 -o out.data").ok();
    assert_eq!(dir.info("out.data").samples.written, 500);
}

pub fn long_work_shows_progress_on_a_terminal() {
    let dir = Scratch::new();
    let on_terminal = |line: &str| {
        let line = format!("'{}' export {line}", tracer_bin().display());
        dir.command(tool("script")).args(["-qec", &line, "/dev/null"]).env("TERM", "xterm")
    };
    dir.shell("mkfifo pipe").ok();
    let child = on_terminal("pipe -o out.svg").spawn();
    let mut pipe = fs::File::create(dir.path("pipe")).unwrap();
    let (mut file, mut ms) = (Synthetic::new("here"), 0);
    child.wait_until("a progress bar", || {
        (0..2000).for_each(|_| _ = (ms += 1, file.sample(ms, 0)));
        pipe.write_all(&std::mem::take(&mut file.settle().0)).unwrap();
        child.stdout().contains("exporting")
    });
    drop(pipe);
    child.wait().exits(0);
    dir.write("tracer.data", Synthetic::new("here").0);
    on_terminal("--to parquet -o -").run().exits(2).stdout_has("not for a terminal");
}
