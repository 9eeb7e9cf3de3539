//! The HTML page of real recordings, in Chromium. The steps and assertions are in tests/browser/page.test.js.

use tracer_tests::*;

#[test]
fn the_page_works_in_chromium() {
    require!(is_root(), "the stacks of waits need root");
    let folder = repo().join("tests/browser");
    assert!(folder.join("node_modules").exists(), "run `npm ci` in tests/browser, or `cargo xtask test`");
    let dir = Scratch::new();
    let record = |file| dir.record(Mode::Raw).args(["-o", file, "-e", "cpu-clock"]);
    record("story.data")
        .args(["-e", "page-faults", "--off-cpu", "--"])
        .arg(workload("story"))
        .arg("400")
        .ok();
    // The command stops its recorder, so that the tiny rings overflow.
    let stall = r#""$0" 100; kill -STOP $PPID; "$0" 400; kill -CONT $PPID; "$0" 100"#;
    let tiny_rings = ["--call-graph", "fp", "-F", "4000", "-m", "16K"];
    record("lossy.data").args(tiny_rings).args(["--", "sh", "-c", stall]).arg(workload("split")).ok();
    for name in ["story", "lossy"] {
        dir.tracer(["export", &format!("{name}.data"), "-o", &format!("{name}.html")]).ok();
    }
    dir.tracer(["export", "story.data", "--time", "1h..", "-o", "empty.html"]).ok();
    let node = dir.command(tool("node")).arg(folder.join("page.test.js"));
    node.env("CHROMIUM", tool("chromium"))
        .env("TRACER", tracer_bin())
        .timeout(std::time::Duration::from_secs(600))
        .ok();
}
