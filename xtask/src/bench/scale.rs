//! Many CPUs, and long runs.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::Value;

use super::lab::{Lab, Tool, median, status_mib, words};
use super::table::{Target, figure};
use crate::process::Run;

const STAGES: [&str; 4] = ["drain", "merge", "resolve", "encode"];
const KEEP_MINUTES: usize = 20;

pub fn rings(lab: &Lab) -> Result<()> {
    for (what, flag) in [("without stacks", ""), ("16 frames", "--stacks")] {
        let replay = |rings: u32| {
            let mut command = lab.command(&lab.tracer);
            command.args(words(&format!("replay {rings} {flag}")));
            let runs = lab.repeat(|| Ok(serde_json::from_str::<Value>(&command.read()?)?))?;
            anyhow::Ok(STAGES.map(|stage| {
                median(runs.iter().map(|spent| spent[stage].as_f64().unwrap_or(f64::NAN)).collect())
            }))
        };
        let (few, many, target) = (replay(2)?, replay(256)?, Target::AtMost(2.0));
        // All that follows the drain is one thread's work.
        let [few_ns, many_ns] = [few, many].map(|stages| stages[1..].iter().sum::<f64>());
        let judged = target.judge(many_ns, few_ns);
        println!(
            "| merge to encode, 256 rings against 2, {what}, ns | {} | {judged} | the same | {} |",
            figure(few_ns),
            target.text()
        );
        let [few, many] = [few, many].map(|stages| stages.map(figure).join(", "));
        println!("| - {} | {few} | {many} | | |", STAGES.join(", "));
    }
    Ok(())
}

/// The target starts about 200 processes a second, for ever.
pub fn keep(lab: &Lab) -> Result<()> {
    let churn = format!(
        "timeout {KEEP_MINUTES}m sh -c 'while :; do ls /usr | sort | gzip >/dev/null; sleep 0.01; done'; true"
    );
    let (start, mut peaks) = (Instant::now(), [0f64; KEEP_MINUTES + 1]);
    let mut watch = |pid| {
        let peak = &mut peaks[(start.elapsed().as_secs() as usize / 60).min(KEEP_MINUTES)];
        *peak = peak.max(status_mib(pid, "RssAnon:").unwrap_or(0.0));
        std::thread::sleep(std::time::Duration::from_millis(200));
    };
    lab.measure(
        lab.tool(Tool::Bpf, "record").args(words("--keep 60s -- sh -c")).arg(churn),
        true,
        Some(&mut watch),
    )?;
    // The history is full after the first minute.
    let (early, late) =
        (peaks[2], peaks[3..KEEP_MINUTES].iter().copied().reduce(f64::max).context("no minutes")?);
    let target = Target::AtMost(1.2);
    println!(
        "| memory of `--keep 60s`, minutes 4 to 20 against minute 3, MiB | {} | {} | | {} |",
        figure(early),
        target.judge(late, early),
        target.text()
    );
    Ok(())
}
