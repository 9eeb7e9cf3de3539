//! Running the recorders and measuring one run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, WaitId, WaitIdOptions};
use serde_json::Value;
use tempfile::TempDir;
use tracer_tests::repo;

use super::table::Figures;
use crate::process::{Run, cargo, executables};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Perf,
    Bpf,
    Raw,
}

pub const TOOLS: [Tool; 3] = [Tool::Perf, Tool::Bpf, Tool::Raw];

/// Debian's, which has no frame pointers.
pub const PYTHON: &str = "/usr/bin/python3";

pub struct Lab {
    pub tracer: PathBuf,
    folder: TempDir,
    runs: usize,
}

pub struct Measured {
    pub seconds: f64,
    /// Of the program's own threads, not of its children.
    pub cpu_seconds: f64,
    pub stdout: String,
}

pub struct Recording {
    pub run: Measured,
    pub bytes: f64,
    pub samples: f64,
    pub lost: f64,
}

impl Measured {
    /// The nanoseconds that a workload says it took.
    pub fn workload_ns(&self) -> Result<f64> {
        self.stdout
            .trim()
            .parse()
            .with_context(|| format!("a workload printed `{}`, not its time", self.stdout))
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

impl Lab {
    pub fn new(runs: usize) -> Result<Self> {
        let mut build = cargo(["build", "--locked", "--release", "--package=tracer", "--features=replay"]);
        let built = executables(&mut build)?.pop().context("cargo built no tracer binary")?.1;
        let folder = tempfile::Builder::new().prefix("tracer-bench").tempdir()?;
        let tracer = folder.path().join("tracer");
        fs::copy(built, &tracer)?;
        let lab = Self { tracer, folder, runs };
        for name in ["documents.js", "documents.py"] {
            fs::copy(repo().join("xtask/workloads").join(name), lab.path(name))?;
        }
        for name in ["spin", "flood"] {
            let source = repo().join(format!("xtask/workloads/{name}.c"));
            lab.command("cc")
                .args(words("-O1 -Wall -Werror -fno-omit-frame-pointer -pthread -o"))
                .arg(name)
                .arg(source)
                .run()?;
        }
        Ok(lab)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A program that runs in the scratch folder, which is also where perf keeps its cache of binaries.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(self.folder.path())
            .env("PERF_BUILDID_DIR", self.path("perf-cache"))
            .stdin(Stdio::null());
        command
    }

    /// A clean build of one of our crates and its procedural macros, on all cores.
    pub fn compile(&self) -> Result<Vec<String>> {
        let target = self.path("target");
        if target.exists() {
            fs::remove_dir_all(&target)?;
        }
        let paths = [repo().join("Cargo.toml"), target].map(|path| path.display().to_string());
        let [manifest, target] = paths;
        Ok([
            words("cargo build -q --offline -p tracer-common --manifest-path"),
            vec![manifest, "--target-dir".into(), target],
        ]
        .concat())
    }

    pub fn file(tool: Tool) -> &'static str {
        ["perf.data", "bpf.data", "raw.data"][tool as usize]
    }

    /// `tool`'s command for `verb`, on its own file.
    pub fn tool(&self, tool: Tool, verb: &str) -> Command {
        let mut command = self.command(if tool == Tool::Perf { Path::new("perf") } else { &self.tracer });
        command.args([verb, if verb == "record" { "-o" } else { "-i" }, Self::file(tool)]);
        if verb == "record" && tool != Tool::Perf {
            command.args(["--mode", if tool == Tool::Bpf { "bpf" } else { "raw" }]);
        }
        command
    }

    /// Runs `command`, calling `watch` with its pid every few milliseconds if there is one. Its output is kept
    /// unless `discards_output`.
    pub fn measure(
        &self,
        command: &mut Command,
        discards_output: bool,
        mut watch: Option<&mut dyn FnMut(u32)>,
    ) -> Result<Measured> {
        let (stdout, stderr) = (self.path("stdout"), self.path("stderr"));
        let output = File::create(&stdout)?;
        command
            .stdout(if discards_output { Stdio::null() } else { output.into() })
            .stderr(File::create(&stderr)?);
        let start = Instant::now();
        let mut child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        let polls = if watch.is_some() { WaitIdOptions::NOHANG } else { WaitIdOptions::empty() };
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | polls;
        while rustix::process::waitid(WaitId::Pid(Pid::from_child(&child)), options)?.is_none() {
            watch.iter_mut().for_each(|watch| watch(child.id()));
            std::thread::sleep(Duration::from_millis(2));
        }
        let seconds = start.elapsed().as_secs_f64();
        // Until it is reaped, its own time is still apart from its children's.
        let stat = fs::read_to_string(format!("/proc/{}/stat", child.id()))?;
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks: f64 = fields.skip(11).take(2).filter_map(|field| field.parse::<f64>().ok()).sum();
        ensure!(child.wait()?.success(), "{command:?} failed:\n{}", fs::read_to_string(stderr)?);
        let cpu_seconds = ticks / rustix::param::clock_ticks_per_second() as f64;
        Ok(Measured { seconds, cpu_seconds, stdout: fs::read_to_string(stdout)? })
    }

    pub fn time(&self, command: &mut Command) -> Result<Measured> {
        self.measure(command, false, None)
    }

    /// Records `workload`, with the first flags for perf and the second for tracer.
    pub fn record_only(&self, tool: Tool, flags: [&str; 2], workload: &[String]) -> Result<Measured> {
        let _ = fs::remove_file(self.path(Self::file(tool)));
        self.time(
            self.tool(tool, "record")
                .args(words(flags[usize::from(tool != Tool::Perf)]))
                .arg("--")
                .args(workload),
        )
    }

    /// The same, and then counts what the file holds.
    pub fn record(&self, tool: Tool, flags: [&str; 2], workload: &[String]) -> Result<Recording> {
        let run = self.record_only(tool, flags, workload)?;
        let bytes = fs::metadata(self.path(Self::file(tool)))?.len() as f64;
        // tracer reads perf's files too; its tests check those counts against perf's own.
        let info = self.time(self.command(&self.tracer).args(["info", "--json", Self::file(tool)]))?;
        let info: Value = serde_json::from_str(&info.stdout)?;
        let [samples, lost] =
            ["written", "lost"].map(|key| info["samples"][key].as_f64().unwrap_or(f64::NAN));
        Ok(Recording { run, bytes, samples, lost })
    }

    /// Has the tools take turns at `run`, and gives the median of each of its figures.
    pub fn medians<const N: usize>(
        &self,
        mut run: impl FnMut(Tool) -> Result<[f64; N]>,
    ) -> Result<[Figures; N]> {
        let mut results = [const { Vec::new() }; 3];
        for _ in 0..self.runs {
            for tool in TOOLS {
                results[tool as usize].push(run(tool)?);
            }
        }
        Ok(std::array::from_fn(|figure| {
            results.each_ref().map(|runs| median(runs.iter().map(|run| run[figure]).collect()))
        }))
    }

    pub fn repeat<T>(&self, mut run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
        (0..self.runs).map(|_| run()).collect()
    }
}

/// A line of a process's /proc status, in MiB.
pub fn status_mib(pid: u32, key: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib: f64 =
        status.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()?;
    Some(kib / 1024.0)
}
