//! The text of `info`: what was recorded, and the whole ledger.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use super::Summary;
use super::summary::{SAMPLE_COUNTERS, call_graph_name};
use super::table::{Table, write_list};
use crate::model::{Counter, Cpu, Event, HostId, Name, Rate, Tally, printable};
use crate::text::human::{count, counted, duration, instant, size};

const MOST_GAPS_SHOWN: usize = 20;

const TALLY_TITLES: [&str; 8] =
    ["Written", "Filtered", "Lost", "Idle", "Throttled", "Undecided", "Late", "Cut"];

pub fn write(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    for (label, value) in facts(summary) {
        writeln!(out, "{label:<10}{}", printable(&value))?;
    }
    write_tallies(summary, out)?;
    write_gaps(summary, out)?;
    write_marks(summary, out)?;
    write_list(out, "Notes", &summary.missing_with(&summary.ledger.total()))
}

/// What was recorded, as labels with values that are not yet safe for a terminal.
pub fn facts(summary: &Summary) -> Vec<(&'static str, String)> {
    let Summary { description, ledger, status, .. } = summary;
    let total = ledger.total();
    let words: Vec<_> = description.command_line.iter().map(Name::lossy).collect();
    let started =
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(description.start.unix_ns));
    let mut facts = vec![
        ("Command", shlex::try_join(words.iter().map(|word| &**word)).unwrap_or_else(|_| words.join(" "))),
        ("Target", description.target.clone()),
        ("Filter", description.filter.clone().unwrap_or_default()),
        ("Mode", description.mode.name().into()),
        ("Recorder", description.recorder.clone()),
        ("Started", if description.start.unix_ns == 0 { String::new() } else { started.to_string() }),
        ("Duration", duration(summary.duration_ns())),
    ];
    facts.extend(description.hosts.iter().map(|host| {
        let (name, kernel, machine) =
            (host.name.lossy(), host.kernel_release.lossy(), host.architecture.lossy());
        ("Host", format!("{name} (Linux {kernel} {machine}, {})", counted(host.cpus.len() as u64, "CPU")))
    }));
    facts.extend(description.events.iter().map(|event| ("Event", describe(event))));
    let format = match status.format_version {
        0 => "perf.data".into(),
        version => format!("format {version}"),
    };
    let state = if status.damage.is_empty() { "complete" } else { "incomplete" };
    let mut file = format!("{}, {format}, {state}", size(summary.file_bytes()));
    if let ring @ 1.. = total.count(Counter::RingBytes) {
        file += &format!("; {} read from the kernel", size(ring));
    }
    facts.push(("File", file));
    if let triggers @ 1.. = total.count(Counter::Triggers) {
        facts.push(("Triggers", count(triggers)));
    }
    facts.retain(|(_, value)| !value.is_empty());
    facts
}

fn describe(event: &Event) -> String {
    let rate = match event.rate {
        Rate::Frequency(hz) => format!("{} Hz", count(hz)),
        Rate::Period(0 | 1) => "every one".into(),
        Rate::Period(ns) if event.kind.is_interval() => format!("at least {}", duration(ns)),
        Rate::Period(ns) if event.kind.counts_nanoseconds() => format!("every {}", duration(ns)),
        Rate::Period(period) => format!("one in {}", count(period)),
    };
    let scope = match (event.excludes_user, event.excludes_kernel) {
        (false, true) => ", user space only",
        (true, false) => ", kernel only",
        _ => "",
    };
    format!("{} ({rate}, call graph {}{scope})", event.name, call_graph_name(event))
}

fn tally_cells(tally: &Tally) -> impl Iterator<Item = String> {
    let counters = SAMPLE_COUNTERS.map(|counter| tally.count(counter));
    [tally.written].into_iter().chain(counters).chain([tally.late, tally.cut()]).map(count)
}

fn host_cell(summary: &Summary, host: HostId) -> String {
    summary.description.merged_host(host).map(|name| name.lossy().into_owned()).unwrap_or_default()
}

fn cpu_cell(cpu: Option<Cpu>) -> String {
    cpu.map(|cpu| cpu.to_string()).unwrap_or_default()
}

fn write_tallies(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let Summary { description, ledger, .. } = summary;
    let mut table = Table::default().texts(["Event", "Host"]).numbers(["CPU"]).numbers(TALLY_TITLES);
    let mut row = |event: &str, place: Option<(HostId, Cpu)>, tally: &Tally| {
        let (host, cpu) = place
            .map_or((String::new(), "all".into()), |(host, cpu)| (host_cell(summary, host), cpu.to_string()));
        table.push([event.into(), host, cpu].into_iter().chain(tally_cells(tally)));
    };
    let several = description.events.len() != 1;
    row(if several { "all" } else { &description.events[0].name }, None, &ledger.total());
    ledger.cpus().iter().for_each(|(&place, tally)| row("", Some(place), tally));
    for (id, event) in description.events_with_ids().filter(|_| several) {
        row(&event.name, None, &ledger.event(id));
        ledger.cpus_of(id).iter().for_each(|(&place, tally)| row("", Some(place), tally));
    }
    writeln!(out, "\nSamples")?;
    table.write(out)
}

fn write_gaps(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let gaps = summary.ledger.gaps();
    if gaps.is_empty() {
        return Ok(());
    }
    let mut table = Table::default().numbers(["From", "To", "Count"]).texts(["What", "Event", "Host", "CPU"]);
    for gap in gaps.iter().take(MOST_GAPS_SHOWN) {
        table.push([
            instant(gap.from.since(summary.origin)),
            instant(gap.to.since(summary.origin)),
            count(gap.amount),
            gap.counter.name().into(),
            summary.event_name(gap.cell.event).unwrap_or_default().into(),
            host_cell(summary, gap.cell.host),
            cpu_cell(gap.cell.cpu),
        ]);
    }
    writeln!(out, "\nGaps")?;
    table.write(out)?;
    if let rest @ 1.. = gaps.len().saturating_sub(MOST_GAPS_SHOWN) {
        writeln!(out, "  and {} more, which --json lists", count(rest as u64))?;
    }
    Ok(())
}

fn write_marks(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    if summary.ledger.marks().is_empty() {
        return Ok(());
    }
    let mut table = Table::default().numbers(["Time"]).texts(["Kind", "Host", "CPU", "Text"]);
    for mark in summary.ledger.marks() {
        table.push([
            instant(mark.time.since(summary.origin)),
            mark.kind.name().into(),
            host_cell(summary, mark.host),
            cpu_cell(mark.cpu),
            mark.text.lossy().into(),
        ]);
    }
    writeln!(out, "\nMarks")?;
    table.write(out)?;
    if let rest @ 1.. = summary.ledger.marks_left_out() {
        writeln!(out, "  and {} more, which `tracer script` lists", count(rest))?;
    }
    Ok(())
}
