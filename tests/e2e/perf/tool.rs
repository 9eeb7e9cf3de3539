//! Runs perf, and parses what it prints.

use std::collections::BTreeMap;

use tracer_tests::*;

/// `perf ARGS`, with its cache and its settings inside `dir`.
pub fn perf(dir: &Scratch, args: &str) -> Cmd {
    dir.command(tool("perf")).env("HOME", dir.root()).args(args.split_whitespace())
}

/// The total period of each sampled function, for a file with one event.
pub fn perf_report(dir: &Scratch, file: &str) -> BTreeMap<String, u64> {
    let report =
        perf(dir, &format!("report -i {file} --stdio --no-children -g none -F period,sym -t |")).ok();
    let mut periods = BTreeMap::new();
    for line in report.text().lines().filter(|line| !line.starts_with('#')) {
        if let Some((period, symbol)) = line.split_once('|') {
            *periods.entry(symbol.trim()[4..].to_owned()).or_default() +=
                period.trim().parse::<u64>().unwrap();
        }
    }
    periods
}

/// What both programs say of a sample.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seen {
    pub comm: String,
    pub task: String,
    pub period: u64,
    pub event: String,
}

impl From<&Sample> for Seen {
    fn from(sample: &Sample) -> Self {
        let comm = sample.comm.clone().filter(|comm| !comm.is_empty());
        Self {
            comm: comm.unwrap_or_else(|| format!(":{}", sample.tid as i32)),
            task: format!("{}/{}", sample.pid as i32, sample.tid as i32),
            period: sample.period,
            event: sample.event.clone(),
        }
    }
}

/// A function and its binary, each `[unknown]` if perf has no name for it.
pub type PerfFrame = (String, String);

/// The samples of `perf script`, each with its stack.
pub fn perf_script(dir: &Scratch, file: &str) -> Vec<(Seen, Vec<PerfFrame>)> {
    let fields = "comm,pid,tid,period,event,ip,sym,dso";
    let script =
        perf(dir, &format!("script -i {file} --no-inline --no-demangle --max-stack 1024 -F {fields}")).ok();
    let frame = |text: &str| {
        let (symbol, dso) = text.trim().split_once(' ')?.1.rsplit_once(" (")?;
        Some((symbol.to_owned(), dso.strip_suffix(')')?.to_owned()))
    };
    let mut samples: Vec<(Seen, Vec<PerfFrame>)> = Vec::new();
    for line in script.text().lines().filter(|line| !line.is_empty()) {
        if line.starts_with('\t') {
            samples.last_mut().unwrap().1.extend(frame(line));
            continue;
        }
        let (head, leaf) = line.split_once(": ").unwrap_or_else(|| panic!("perf printed {line:?}"));
        let words: Vec<_> = head.split_whitespace().collect();
        let [comm @ .., task, period, event] = &words[..] else { panic!("perf printed {line:?}") };
        let (task, event) = (task.to_string(), event.to_string());
        samples.push((
            Seen { comm: comm.join(" "), task, period: period.parse().unwrap(), event },
            Vec::from_iter(frame(leaf)),
        ));
    }
    samples
}

/// The lost samples of `perf report`, over all events.
pub fn perf_lost(dir: &Scratch, file: &str) -> u64 {
    let stats = perf(dir, &format!("report -i {file} --stats")).ok().text();
    let of_events =
        stats.lines().skip_while(|line| !line.ends_with(" stats:") || line.starts_with("Aggregated"));
    of_events
        .filter_map(|line| line.trim().strip_prefix("LOST_SAMPLES events:")?.trim().parse::<u64>().ok())
        .sum()
}

/// The public perf.data files, each with its number of samples. They are not part of the project, and are used
/// only where a folder of them lies beside the checkout, or at `$TRACER_PERF_DATA`.
pub fn public_files() -> Vec<(String, usize)> {
    let folder =
        std::env::var_os("TRACER_PERF_DATA").map_or_else(|| repo().join("../shared/perf-data"), Into::into);
    let Ok(table) = std::fs::read_to_string(folder.join("expected.tsv")) else {
        eprintln!("there are no public perf.data files in {}", folder.display());
        return Vec::new();
    };
    let row = |line: &str| {
        let columns: Vec<_> = line.split('\t').collect();
        (folder.join(columns[0]).to_str().unwrap().to_owned(), columns[1].parse().unwrap())
    };
    table.lines().skip(1).map(row).collect()
}
