//! How quick `report` is, and whether memory grows with the length of a recording.

use anyhow::Result;

use super::lab::{Lab, PYTHON, TOOLS, Tool, status_mib, words};
use super::table::{Target, figure, row};

pub fn report(lab: &Lab) -> Result<()> {
    let ten_million = "-e raw_syscalls:sys_enter";
    for (what, flags) in [
        ("a compile", ["-e cpu-clock -F 4000 -g", "-e cpu-clock -F 4000"]),
        ("ten million samples", [ten_million; 2]),
    ] {
        for tool in TOOLS {
            let workload = if flags[0] == ten_million { words("./flood 1 10000000") } else { lab.compile()? };
            lab.record_only(tool, flags, &workload)?;
        }
        let [ms] = lab.medians(|tool| {
            let flags = if tool == Tool::Perf { "--stdio --no-inline" } else { "" };
            Ok([lab.measure(lab.tool(tool, "report").args(words(flags)), true, None)?.seconds * 1e3])
        })?;
        row(&format!("`report` on {what}, ms"), ms, Target::TimesLess(10.0));
    }
    Ok(())
}

/// Anonymous memory only: the rings and the program's own text would make any ratio look better.
fn peaks_mib(lab: &Lab, tool: Tool, seconds: u32) -> Result<Vec<f64>> {
    let record = format!("-- {PYTHON} documents.py {seconds}");
    let peak = |(verb, flags): (&str, &str)| {
        let mut peak = 0f64;
        let mut watch = |pid| peak = peak.max(status_mib(pid, "RssAnon:").unwrap_or(0.0));
        lab.measure(lab.tool(tool, verb).args(words(flags)), true, Some(&mut watch))?;
        Ok(peak)
    };
    [("record", &record[..]), ("report", ""), ("script", "")].into_iter().map(peak).collect()
}

pub fn memory(lab: &Lab) -> Result<()> {
    let both =
        |seconds| anyhow::Ok([peaks_mib(lab, Tool::Bpf, seconds)?, peaks_mib(lab, Tool::Raw, seconds)?]);
    let (usual, long, target) = (both(10)?, both(100)?, Target::AtMost(1.2));
    for (index, verb) in ["record", "report", "script"].into_iter().enumerate() {
        let [bpf, raw] = [0, 1].map(|mode| target.judge(long[mode][index], usual[mode][index]));
        let against = usual.each_ref().map(|peaks| figure(peaks[index])).join(", ");
        println!(
            "| peak memory of `{verb}`, 100 s against 10 s, MiB | {against} | {bpf} | {raw} | {} |",
            target.text()
        );
    }
    Ok(())
}
