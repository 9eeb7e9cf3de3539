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

const VERBS: [&str; 3] = ["record", "report", "script"];
/// The first is what `time` and `top` show. The second leaves out the rings and the program's own text, which
/// never grow, and so is the harder test.
const KINDS: [(&str, &str); 2] = [("resident", "VmHWM:"), ("anonymous", "RssAnon:")];

/// For each verb, each kind of memory.
fn peaks_mib(lab: &Lab, tool: Tool, seconds: u32) -> Result<Vec<[f64; 2]>> {
    let record = format!("-- {PYTHON} documents.py {seconds}");
    let peak = |verb: &str| {
        let mut peaks = [0f64; 2];
        let mut watch = |pid| {
            for (peak, (_, key)) in peaks.iter_mut().zip(KINDS) {
                *peak = peak.max(status_mib(pid, key).unwrap_or(0.0));
            }
        };
        let flags = words(if verb == "record" { &record } else { "" });
        lab.measure(lab.tool(tool, verb).args(flags), true, Some(&mut watch))?;
        Ok(peaks)
    };
    VERBS.into_iter().map(peak).collect()
}

pub fn memory(lab: &Lab) -> Result<()> {
    let both =
        |seconds| anyhow::Ok([peaks_mib(lab, Tool::Bpf, seconds)?, peaks_mib(lab, Tool::Raw, seconds)?]);
    let (usual, long, target) = (both(10)?, both(100)?, Target::AtMost(1.2));
    for (kind, (name, _)) in KINDS.into_iter().enumerate() {
        for (index, verb) in VERBS.into_iter().enumerate() {
            let [bpf, raw] =
                [0, 1].map(|mode| target.judge(long[mode][index][kind], usual[mode][index][kind]));
            let against = usual.each_ref().map(|peaks| figure(peaks[index][kind])).join(", ");
            println!(
                "| peak {name} memory of `{verb}`, 100 s against 10 s, MiB | {against} | {bpf} | {raw} | {} |",
                target.text()
            );
        }
    }
    Ok(())
}
