//! Running as root: others' files are left alone, and nothing leaks into the command or the recording.

use std::fs;
use std::os::unix::fs::{MetadataExt, lchown, symlink};

use tracer_tests::*;

tests! {
    host:
        another_users_link_is_not_followed(mode),
        only_what_was_created_is_handed_over(mode),
        no_byte_of_a_stack_is_stored(mode),
        another_users_link_is_not_followed_by_readers;
    anywhere: the_command_inherits_nothing_of_ours(mode);
}

const FILE: &str = "tracer.data";

/// Root's own folder, with one file in it.
fn roots_folder() -> Scratch {
    let dir = Scratch::new();
    dir.write("precious", "root's");
    dir
}

#[track_caller]
fn assert_untouched(dir: &Scratch) {
    assert_eq!((dir.read("precious"), dir.path("precious").metadata().unwrap().uid()), (b"root's".into(), 0));
    assert_eq!(fs::read_dir(dir.root()).unwrap().count(), 1);
}

const PLANTED: [&str; 3] = ["file", "dangling", "folder/new"];

fn link(user: &User, name: &str, dir: &Scratch, target: &str) {
    symlink(dir.path(target), user.path(name)).unwrap();
    lchown(user.path(name), Some(user.uid), None).unwrap();
}

/// A user whose folder has the links of [`PLANTED`], which lead into `dir`.
fn user_with_links(dir: &Scratch) -> User {
    let user = User::new();
    for (name, target) in [("file", "precious"), ("dangling", "absent"), ("folder", "")] {
        link(&user, name, dir, target);
    }
    user
}

fn another_users_link_is_not_followed(mode: Mode) {
    require!(is_root(), "this is about root");
    let dir = roots_folder();
    let user = user_with_links(&dir);
    let record = |options: &str| dir.record(mode).dir(user.root()).args(options.split(' ')).arg("true");
    for output in PLANTED {
        record(&format!("-o {output}")).run().exits(125).stderr_has("link");
    }
    record("--split-cpus -o folder").run().exits(125).stderr_has("link");
    // Names that the recorder derives are replaced or passed over.
    record("-o own").ok();
    for name in ["own.old", "own.1", "own.2"] {
        link(&user, name, &dir, "precious");
    }
    record("-o own").ok();
    record("--switch-output 1s -o own").ok();
    assert_untouched(&dir);
}

fn another_users_link_is_not_followed_by_readers() {
    require!(is_root(), "this is about root");
    let dir = roots_folder();
    let user = user_with_links(&dir);
    dir.record(Mode::Raw).dir(user.root()).args(["-o", "own", "true"]).ok();
    for output in PLANTED {
        for reader in ["merge own", "export own --to folded", "export own --to ctf"] {
            let run = dir.tracer(reader.split(' ')).args(["-o", output]).dir(user.root()).run();
            assert_untouched(&dir);
            assert!(run.status == 1 || output == "dangling", "{run}");
        }
    }
}

fn only_what_was_created_is_handed_over(mode: Mode) {
    require!(is_root(), "this stands in for sudo");
    let (dir, user) = (roots_folder(), User::new());
    let under_sudo = || dir.record(mode).dir(user.root()).env("SUDO_UID", user.uid.to_string());
    fs::hard_link(dir.path("precious"), user.path(FILE)).unwrap();
    under_sudo().arg("true").ok();
    assert_untouched(&dir);
    assert_eq!(user.path(FILE).metadata().unwrap().uid(), user.uid);

    fs::create_dir(user.path("parts")).unwrap();
    under_sudo().args(["--split-cpus", "-o", "parts", "true"]).ok();
    under_sudo().args(["-o", "-", "true"]).stdout(fs::File::create(user.path("stream")).unwrap()).ok();
    assert_eq!(["parts", "stream"].map(|name| user.path(name).metadata().unwrap().uid()), [0, 0]);
}

fn the_command_inherits_nothing_of_ours(mode: Mode) {
    let dir = Scratch::new();
    let realtime = if in_guest() { "--realtime 7" } else { "" };
    let record =
        format!(r#""$TRACER" record --mode {mode} -F 9 --affinity cpu --control socket {realtime} --"#);
    let state = |prefix: &str| {
        let script = format!(
            "ulimit -Sn 512; ulimit -Sl 64; trap '' HUP
             {prefix} ls /proc/self/fd
             {prefix} grep -hE '^(Sig[BI]|Cpus_allowed|Mems_allowed|Umask|NoNew|Cap|Max|policy|prio)' \
                 /proc/self/status /proc/self/limits /proc/self/sched"
        );
        dir.shell(&script).ok().stdout_has("SigBlk").stdout_has("Max open files").text()
    };
    assert_eq!(state(&record), state(""));
}

fn no_byte_of_a_stack_is_stored(mode: Mode) {
    // The environment is at the top of the main thread's stack, and so in each copy of it.
    let (dir, secret) = (Scratch::new(), "correct-horse-battery-staple");
    let record = dir.record(mode).with(|command| command.env_clear()).env("PASSWORD", secret);
    record.arg("-z0").arg(workload("split")).arg("100").ok();
    assert!(dir.samples(FILE).iter().any(|sample| sample.has("_start") && !sample.cut));
    let bytes = String::from_utf8_lossy(&dir.read(FILE)).into_owned();
    assert!(bytes.contains("three_quarters") && !bytes.contains(secret));
}
