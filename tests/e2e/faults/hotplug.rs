//! CPUs that go offline and come back are sampled again, and the gap is on record.

use std::fs;

use tracer_tests::*;

tests! {
    guest:
        a_cpu_is_sampled_again_after_an_absence(mode), an_absence_too_brief_to_see_is_noticed(mode),
        a_cpu_that_starts_offline_joins_in(mode);
}

/// Each is a recording's name too.
const TARGETS: [&str; 3] = ["process", "cgroup", "machine"];
const BACK: &str = "CPU 5 is online";

fn take_offline(cpu: u32) -> Setting {
    Setting::new(format!("/sys/devices/system/cpu/cpu{cpu}/online"), "0")
}

/// One workload under a recorder for each kind of target.
struct Scene {
    dir: Scratch,
    workload: Faults,
    recorders: [Recorder; 3],
}

impl Scene {
    fn start(mode: Mode, steps: &str) -> Self {
        fs::create_dir_all("/sys/fs/cgroup/hotplug").unwrap();
        let (dir, workload) =
            (Scratch::new(), Faults::start(&format!("cgroup=/sys/fs/cgroup/hotplug {steps}")));
        let recorders = TARGETS.map(|target| {
            let record = dir.record(mode).args(USER_FAULTS).args(["-m", "1M", "-o", target]);
            Recorder::start(match target {
                "process" => record.args(["-p", &workload.pid()]),
                "cgroup" => record.args(["-G", "hotplug"]),
                _ => record.args(["-a", "--filter", &format!("pid == {}", workload.pid())]),
            })
        });
        Self { dir, workload, recorders }
    }

    fn wait_for_text(&self, text: &str) {
        self.recorders.iter().for_each(|recorder| recorder.wait_for_text(text));
    }

    /// Checks the faults, which are all on CPU 5, and gives each recording's marks for that CPU.
    fn finish(self, expected: &str) -> [Vec<String>; 3] {
        self.recorders.into_iter().for_each(|recorder| drop(recorder.finish()));
        TARGETS.map(|target| {
            let mut samples = self.dir.samples(target);
            samples.retain(|sample| sample.cpu == Some(5));
            assert_eq!(touches(&samples), expected, "{target}");
            let info = self.dir.info(target).json;
            let marks = info["marks"].as_array().unwrap().iter().filter(|mark| mark["cpu"] == 5);
            marks.map(|mark| mark["kind"].as_str().unwrap().to_owned()).collect()
        })
    }
}

const THERE_AND_BACK: &str =
    "wait cpu=5 name=before touch=10 cpu=0 wait cpu=5 name=later touch=20 cpu=0 hold";

fn a_cpu_is_sampled_again_after_an_absence(mode: Mode) {
    let scene = Scene::start(mode, THERE_AND_BACK);
    scene.workload.advance();
    let offline = take_offline(5);
    scene.wait_for_text("CPU 5 went offline");
    drop(offline);
    scene.wait_for_text(BACK);
    scene.workload.advance();
    assert_eq!(scene.finish("before=10 later=20"), [["cpu-offline", "cpu-online"]; 3]);
}

fn an_absence_too_brief_to_see_is_noticed(mode: Mode) {
    let scene = Scene::start(mode, THERE_AND_BACK);
    // Stopped recorders cannot see the list of CPUs change, nor drain the first faults before it does.
    for recorder in &scene.recorders {
        recorder.signal(Signal::STOP);
        let status = format!("/proc/{}/status", recorder.pid());
        wait_until("the recorder stops", || fs::read_to_string(&status).unwrap().contains("State:\tT"));
    }
    scene.workload.advance();
    drop(take_offline(5));
    scene.recorders.iter().for_each(|recorder| recorder.signal(Signal::CONT));
    // Events on a thread survive, so raw mode's recording of a process has no gap to notice.
    let interrupted = usize::from(mode == Mode::Raw)..;
    scene.recorders[interrupted.clone()].iter().for_each(|recorder| recorder.wait_for_text(BACK));
    scene.workload.advance();
    for marks in &scene.finish("before=10 later=20")[interrupted] {
        assert_eq!(marks, &["cpu-offline", "cpu-online"]);
    }
}

fn a_cpu_that_starts_offline_joins_in(mode: Mode) {
    let (offline, _last_stays_offline) = (take_offline(5), take_offline(7));
    let scene = Scene::start(mode, "wait cpu=5 name=later touch=20 cpu=0 hold");
    scene.dir.record(mode).args(["-C", "5", "-o", "none", "true"]).run().exits(125).stderr_has("online");
    drop(offline);
    scene.wait_for_text(BACK);
    scene.workload.advance();
    assert_eq!(scene.finish("later=20"), [["cpu-online"]; 3]);
}
