//! `--switch-output`, `--switch-size` and `--switch-max-files`.

use super::*;
use tracer_tests::*;

tests! {
    host:
        files_by_age_add_up_exactly(mode),
        files_by_size_add_up_exactly(mode),
        only_the_newest_files_are_kept(mode);
}

/// Each burst of faults races with a switch, and the next waits for it.
fn add_up(mode: Mode, flags: &[&str]) {
    let steps = format!("name=steady {} hold", "wait touch=3000 ".repeat(4));
    let (dir, target) = (Scratch::new(), Faults::start(&steps));
    let recorder = watch(dir.record(mode), &target, flags);
    for _ in 0..4 {
        let before = dir.numbered().len().max(1);
        target.advance();
        recorder.wait_until("another file begins", || dir.numbered().len() > before);
    }
    recorder.finish();
    let files = dir.numbered();
    let samples: Vec<_> = files.iter().flat_map(|file| dir.samples(file)).collect();
    assert_eq!(touches(&samples), "steady=12000", "each file has the names, and no sample is in two");
    dir.tracer(["merge", "-o", "all.data"]).args(&files).ok();
    assert_eq!(touches(&dir.samples("all.data")), "steady=12000");
}

fn files_by_age_add_up_exactly(mode: Mode) {
    add_up(mode, &["--switch-output", "500ms"]);
}

fn files_by_size_add_up_exactly(mode: Mode) {
    add_up(mode, &["--switch-size", "2K", "-z0"]);
}

fn only_the_newest_files_are_kept(mode: Mode) {
    let (dir, target) = (Scratch::new(), Faults::start("hold"));
    let recorder = watch(dir.record(mode), &target, &["--switch-output", "200ms", "--switch-max-files", "2"]);
    recorder.wait_until("the first files go", || {
        dir.numbered().first().is_some_and(|file| **file > *"tracer.data.2")
    });
    let output = recorder.finish().stderr_has("2 files");
    let [older, newer] = &dir.numbered()[..] else { panic!("{:?}", dir.numbered()) };
    assert!(dir.info(older).complete && dir.info(newer).complete);
    output.stderr_has(newer);
}
