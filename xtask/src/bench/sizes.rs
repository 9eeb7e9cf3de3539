//! How large recordings are.

use std::fs;

use anyhow::Result;

use super::lab::{Lab, PYTHON, Tool, words};
use super::table::{Target, detail, figure, row};

pub fn frame_pointers(lab: &Lab) -> Result<()> {
    let flags = ["-e cpu-clock -F 4000 -g -z", "-e cpu-clock -F 4000 --call-graph fp --no-symbols"];
    let [compile, node] = lab.medians(|tool| {
        let compile = lab.record(tool, flags, &lab.compile()?)?;
        let node = lab.record(tool, flags, &words("node documents.js 4"))?;
        Ok([compile, node].map(|recording| recording.bytes / recording.samples))
    })?;
    let mean = std::array::from_fn(|tool| (compile[tool] * node[tool]).sqrt());
    row("bytes per sample, frame pointers at 4 kHz", mean, Target::TimesLess(2.0));
    detail("- on the compile", compile);
    detail("- on node", node);
    Ok(())
}

pub fn whole_stacks(lab: &Lab) -> Result<()> {
    let flags = ["-e cpu-clock -F 999 --call-graph dwarf -z", "-e cpu-clock"];
    let [bytes, cpu] = lab.medians(|tool| {
        let recording = lab.record(tool, flags, &words(&format!("{PYTHON} documents.py 10")))?;
        let mut cpu_seconds = recording.run.cpu_seconds;
        if tool == Tool::Perf {
            cpu_seconds += lab.measure(lab.tool(tool, "script").arg("--no-inline"), true, None)?.cpu_seconds;
        }
        Ok([recording.bytes, cpu_seconds * 1e6].map(|total| total / recording.samples))
    })?;
    row("bytes per sample, whole stacks with names", bytes, Target::TimesLess(10.0));
    row("recorder CPU per whole stack, µs", cpu, Target::AtMost(0.5));
    Ok(())
}

/// Recompresses one recording of each kind. Decoding and encoding cost the same at every level, so level 0
/// is taken off the time; the best of the runs is used, since that difference is small.
pub fn levels(lab: &Lab) -> Result<()> {
    let compile = lab.record(Tool::Bpf, ["", "-F 4000"], &lab.compile()?)?;
    let flood = lab.record(Tool::Raw, ["", "-e @syscalls"], &words("./flood 1 1000000"))?;
    let recompress = |tool: Tool, level: u8| {
        let flags = words(&format!("--to tracer -o level.data -z{level}"));
        let runs = lab.repeat(|| Ok(lab.time(lab.tool(tool, "export").args(&flags))?.seconds))?;
        let seconds = runs.into_iter().fold(f64::INFINITY, f64::min);
        anyhow::Ok((fs::metadata(lab.path("level.data"))?.len() as f64, seconds))
    };
    println!(
        "\n| Level | Compile, bytes per sample | ns per sample | Flood, bytes per event | ns per event |\n|---|---|---|---|---|"
    );
    let mut plain = [None; 2];
    for level in [0, 1, 3, 6, 9, 15, 22] {
        print!("| {level} |");
        for ((tool, samples), plain) in
            [(Tool::Bpf, compile.samples), (Tool::Raw, flood.samples)].into_iter().zip(&mut plain)
        {
            let (bytes, seconds) = recompress(tool, level)?;
            let added = seconds - *plain.get_or_insert(seconds);
            print!(" {} | {:.0} |", figure(bytes / samples), added.max(0.0) * 1e9 / samples);
        }
        println!();
    }
    Ok(())
}
