//! Filters on payloads and stacks: BPF mode, raw mode, the readers and a plain reference must all agree.

use serde_json::Value;
use tracer_tests::*;

tests! {
    host: verbose_says_which_part_ran_where;
    anywhere:
        random_filters_keep_what_the_reference_keeps(mode),
        a_later_process_is_matched_by_name_from_its_first_sample(mode);
    everywhere: the_largest_filter_runs(mode);
}

const NEEDS_ROOT: &str = "tracepoints need root";
const EVENTS: &str = "syscalls:*_pwrite64,task:task_rename,sched:sched_process_exec";

type Predicate = Box<dyn Fn(&Sample) -> bool>;
type Relation = fn(&i64, &i64) -> bool;
type Property = fn(&Sample) -> bool;

/// A filter's text, and the same thing in Rust.
struct Filter(String, Predicate);

/// A linear congruential generator, so that both modes get the same filters on every run.
struct Random(u64);

impl Random {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        choices[(self.0 >> 33) as usize % choices.len()]
    }

    fn number(&mut self) -> Filter {
        let (field, values) = self.pick(&[
            ("fd", [77, 78, 99]),
            ("count", [0, 100, 4096]),
            ("pos", [30, 90, 150]),
            ("ret", [-9, 0, 4096]),
        ]);
        let value: i64 = self.pick(&values);
        let signs: [(_, Relation); 6] = [
            ("==", i64::eq),
            ("!=", i64::ne),
            ("<", i64::lt),
            ("<=", i64::le),
            (">", i64::gt),
            (">=", i64::ge),
        ];
        let (sign, holds) = self.pick(&signs);
        let predicate =
            move |sample: &Sample| sample.args[field].as_i64().is_some_and(|had| holds(&had, &value));
        Filter(format!("args.{field} {sign} {value}"), Box::new(predicate))
    }

    fn name(&mut self) -> Filter {
        let choices: [(_, Property); 9] = [
            ("comm == oak", |it| it.is_from("oak")),
            ("comm ~ 'oak*'", |it| it.is_from("oak") || it.is_from("oak-sapling")),
            ("comm != birch", |it| !it.is_from("birch")),
            ("stack ~ '*_index'", |it| it.has("save_index")),
            ("stack != save_data", |it| !it.has("save_data")),
            ("event ~ '*exit*'", |it| it.event.contains("exit")),
            ("args.newcomm ~ '???'", |it| it.args["newcomm"] == "oak"),
            ("args.newcomm != birch", |it| it.args["newcomm"].as_str().is_some_and(|name| name != "birch")),
            ("args.filename ~ '*/v*d'", |it| it.event.ends_with("exec")),
        ];
        let (text, predicate) = self.pick(&choices);
        Filter(text.into(), Box::new(predicate))
    }

    fn filter(&mut self, depth: u32) -> Filter {
        match self.pick(if depth == 0 { &["number", "name"] } else { &["!", "&&", "&&", "||", "||"] }) {
            "number" => self.number(),
            "name" => self.name(),
            "!" => {
                let Filter(text, holds) = self.filter(depth - 1);
                Filter(format!("!({text})"), Box::new(move |sample| !holds(sample)))
            }
            sign => {
                let (Filter(left, a), Filter(right, b)) = (self.filter(depth - 1), self.filter(depth - 1));
                let predicate = move |it: &Sample| if sign == "&&" { a(it) && b(it) } else { a(it) || b(it) };
                Filter(format!("({left} {sign} {right})"), Box::new(predicate))
            }
        }
    }
}

/// What is the same about these samples on each run, in a fixed order.
fn essence<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Vec<String> {
    let describe = |sample: &Sample| {
        let args =
            ["fd", "count", "pos", "ret", "newcomm", "filename"].map(|field| sample.args[field].clone());
        format!("{} {:?} {}", sample.event, sample.comm, Value::from(args))
    };
    let mut all: Vec<_> = samples.into_iter().map(describe).collect();
    all.sort();
    all
}

/// The ring holds a whole run, since each sample may take 60 KiB of it.
fn record(dir: &Scratch, mode: Mode, file: &str, filter: &[&str]) -> Vec<Sample> {
    dir.record(mode)
        .args(["-g", "-m", "32M", "-o", file, "-e", EVENTS])
        .args(filter)
        .args(["--", "./varied"])
        .ok();
    dir.samples(file)
}

/// The reference works on an unfiltered recording in raw mode, whichever mode is under test.
fn assert_filters_agree(mode: Mode, filters: impl Iterator<Item = Filter>) {
    let dir = Scratch::new();
    dir.install(workload("varied"), "varied");
    // The rename at exec comes just as recording starts.
    let after_exec =
        |samples: Vec<Sample>| samples.into_iter().filter(|it| it.args["newcomm"] != "varied").collect();
    let all: Vec<_> = after_exec(record(&dir, Mode::Raw, "all.data", &[]));
    assert_eq!(all.len(), 2 * 180 + 3 + 1);
    let mut selective = 0;
    for Filter(text, holds) in filters {
        let expected = essence(all.iter().filter(|sample| holds(sample)));
        let read = dir.tracer(["script", "--json", "all.data", "--filter", &text]).ok().samples();
        assert_eq!(essence(&after_exec(read)), expected, "reading with {text}");
        let kept = after_exec(record(&dir, mode, "kept.data", &["--filter", &text]));
        assert_eq!(essence(&kept), expected, "recording with {text}");
        let ledger = dir.info("kept.data").event("syscalls:sys_exit_pwrite64");
        assert_eq!(ledger.written + ledger.filtered, 180, "{text}");
        selective += usize::from((1..all.len()).contains(&kept.len()));
    }
    assert!(selective > 0, "every filter kept all or nothing");
}

fn random_filters_keep_what_the_reference_keeps(mode: Mode) {
    require!(is_root(), "{NEEDS_ROOT}");
    let mut random = Random(4);
    assert_filters_agree(
        mode,
        (0..if in_guest() { 3 } else { 24 }).map(|round| random.filter(3 - round % 3)),
    );
}

/// As many comparisons as are allowed, and all on text, which is the most work for the BPF verifier.
fn the_largest_filter_runs(mode: Mode) {
    require!(is_root(), "{NEEDS_ROOT}");
    let misses = (0..31).map(|n| format!("{} ~ '*{n}?' || ", ["comm", "args.newcomm"][n % 2]));
    let text = misses.collect::<String>() + "comm == birch";
    assert_filters_agree(mode, [Filter(text, Box::new(|sample| sample.is_from("birch")))].into_iter());
}

fn a_later_process_is_matched_by_name_from_its_first_sample(mode: Mode) {
    require!(is_root(), "{NEEDS_ROOT}");
    let dir = Scratch::new();
    dir.install(workload("writes"), "early");
    dir.install(workload("writes"), "a-late-process-with-a-long-name");
    dir.record(mode)
        .args(["-e", "syscalls:sys_enter_write", "--filter", "comm == a-late-process-with-a-long-name", "--"])
        .args(["sh", "-c", "./early 5; for i in 1 2 3 4; do ./a-late* 3; done"])
        .ok()
        .stderr_has("first 15 bytes");
    let samples = dir.info("tracer.data").samples;
    assert_eq!((samples.written, samples.filtered), (12, 5));
}

fn verbose_says_which_part_ran_where() {
    require!(is_root(), "{NEEDS_ROOT}");
    let dir = Scratch::new();
    dir.record(Mode::Bpf)
        .args(["-v", "-e", EVENTS, "--filter", "stack ~ save_d* && args.fd == 99", "--"])
        .arg(workload("varied"))
        .ok()
        .stderr_has("in the kernel: `args.fd == 99`")
        .stderr_has("in userspace: `stack ~ save_d*`");
    assert_eq!(dir.info("tracer.data").samples.written, 30, "a filter on the stack turns stacks on");
}
