//! What recording costs the recorder and its target.

use std::num::NonZero;

use anyhow::Result;

use super::lab::{Lab, Tool, median, words};
use super::table::{Target, detail, row};

const FLOOD_CALLS: usize = 2_000_000;
const SPIN_MS: f64 = 700.0;
const SYSCALLS: &str = "-e raw_syscalls:sys_enter -e raw_syscalls:sys_exit";

fn unrecorded_ns(lab: &Lab, workload: &[String]) -> Result<f64> {
    lab.time(lab.command(lab.path(&workload[0])).args(&workload[1..]))?.workload_ns()
}

pub fn flood(lab: &Lab) -> Result<()> {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let workload = words(&format!("./flood {cores} {FLOOD_CALLS}"));
    let perf_flags = format!("{SYSCALLS} -z -B --no-bpf-event");
    let [bytes, cpu, lost, added] = lab.medians(|tool| {
        let recording = lab.record(tool, [&perf_flags, SYSCALLS], &workload)?;
        let added_ns = recording.run.workload_ns()? - unrecorded_ns(lab, &workload)?;
        let [bytes, cpu] =
            [recording.bytes, recording.run.cpu_seconds * 1e9].map(|total| total / recording.samples);
        Ok([bytes, cpu, recording.lost, added_ns / (2 * FLOOD_CALLS) as f64])
    })?;
    row("bytes per event, flood", bytes, Target::TimesLess(2.0));
    row("recorder CPU per event, flood, ns", cpu, Target::AtMost(0.7));
    detail(&format!("- events lost, of {}", cores * 2 * FLOOD_CALLS), lost);
    row("time added per event, flood, ns", added, Target::AtMost(1.05));
    Ok(())
}

pub fn timer(lab: &Lab) -> Result<()> {
    let workload = words(&format!("./spin {SPIN_MS}"));
    let plain = median(lab.repeat(|| unrecorded_ns(lab, &workload))?);
    for (stacks, perf_flag, our_flag) in [("frame pointers", "fp", "fp"), ("whole stacks", "dwarf", "auto")] {
        let flags = [(perf_flag, " -B --no-bpf-event"), (our_flag, "")]
            .map(|(graph, more)| format!("-e cpu-clock -F 10000 --call-graph {graph}{more}"));
        let [added] = lab.medians(|tool| {
            let taken = lab.record_only(tool, [&flags[0], &flags[1]], &workload)?.workload_ns()?;
            Ok([100.0 * (taken - plain) / (SPIN_MS * 1e6 - taken)])
        })?;
        row(&format!("time added at 10 kHz, {stacks}, %"), added, Target::AtMost(1.05));
    }
    Ok(())
}

/// The target sleeps, while another program runs.
pub fn bystander(lab: &Lab) -> Result<()> {
    let workload = words(&format!("./spin {SPIN_MS}"));
    let plain = median(lab.repeat(|| unrecorded_ns(lab, &workload))?);
    let [added] = lab.medians(|tool| {
        let mut record = lab.tool(tool, "record");
        let flags = if tool == Tool::Perf { "-B --no-bpf-event" } else { "" };
        let mut recorder =
            record.args(words(&format!("-q -e cpu-clock -F 999 {flags} sleep 1.3"))).spawn()?;
        std::thread::sleep(std::time::Duration::from_millis(400));
        let taken = unrecorded_ns(lab, &workload);
        recorder.wait()?;
        taken.map(|taken| [100.0 * (taken - plain) / (SPIN_MS * 1e6 - taken)])
    })?;
    detail("time added to a bystander at 999 Hz, %", added);
    Ok(())
}

/// The filter reads an argument, and rejects every hit. Raw mode has to record them all first.
pub fn filtered_hit(lab: &Lab) -> Result<()> {
    let workload = words(&format!("./flood 1 {FLOOD_CALLS}"));
    let flags =
        ["-e raw_syscalls:sys_enter -B --no-bpf-event", "-e raw_syscalls:sys_enter --filter args.id==9999"];
    let [[perf, bpf, raw]] = lab.medians(|tool| {
        let recorded = lab.record_only(tool, flags, &workload)?.workload_ns()?;
        Ok([(recorded - unrecorded_ns(lab, &workload)?) / FLOOD_CALLS as f64])
    })?;
    row("time added by a hit that is filtered out, ns", [perf, bpf, f64::NAN], Target::AtMost(0.33));
    detail("- in raw mode", [f64::NAN, f64::NAN, raw]);
    Ok(())
}

pub fn startup(lab: &Lab) -> Result<()> {
    let [ms] = lab.medians(|tool: Tool| {
        // The kernel keeps its perf hooks in place for a second after the last event closes. A user's run
        // does not find them there.
        std::thread::sleep(std::time::Duration::from_millis(1500));
        Ok([lab.record_only(tool, ["-g", ""], &words("true"))?.seconds * 1e3])
    })?;
    row("`record -- true`, ms", ms, Target::AtMost(0.15));
    Ok(())
}
