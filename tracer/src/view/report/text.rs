//! A report as text: a screen for each event, with time on and off the CPU sharing one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use super::row::{Amount, Row};
use super::threads::Waker;
use super::{Key, Options, Report, tree};
use crate::model::{Event, EventId, EventKind, printable};
use crate::text::human::{count, counted, duration, percent, share};
use crate::view::missing::{self, cpu_time_event, nanoseconds};
use crate::view::summary::unit;
use crate::view::table::{Table, write_list};

type EventRef<'a> = (EventId, &'a Event);

const GROUP_TITLES: [&str; 5] = ["Host", "Pid", "Tid", "CPU", "Command"];
/// It comes last, since it can be of any length.
const COMMAND_LINE: &str = "Command line";

impl Report {
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let description = &self.summary.description;
        let length = duration(self.summary.duration_ns());
        let mut title = format!("{}, for {length} ({})", description.target, description.mode.name());
        if let Some(filter) = &description.filter {
            title += &format!(", where {filter}");
        }
        writeln!(out, "Recording: {}", printable(&title))?;

        let pair = cpu_time_event(description).zip(description.wait_event()).filter(|_| !self.options.tree);
        let mut silent = Vec::new();
        for event in description.events_with_ids() {
            let tally = self.summary.ledger.event(event.0);
            match pair {
                Some((on, off)) if event.0 == on.0 => self.side_by_side(on, off, out)?,
                Some((_, off)) if event.0 == off.0 => {}
                _ if tally.written == 0 && missing::of_samples(&tally).is_empty() => {
                    silent.push(&*event.1.name)
                }
                _ => self.screen(event, out)?,
            }
        }
        if !silent.is_empty() {
            writeln!(out, "\nNo samples of {}", printable(&silent.join(", ")))?;
        }
        self.thread_times(out)?;
        write_list(out, "Notes", &self.notes())
    }

    /// The event's size, and what it lacks.
    fn heading(&self, (id, event): EventRef<'_>, out: &mut dyn Write) -> io::Result<()> {
        let tally = self.summary.ledger.event(id);
        let weight = match nanoseconds(event, tally.written, tally.weight) {
            Some(ns) if event.kind.counts_nanoseconds() => format!(", {}", duration(ns)),
            Some(ns) => format!(", {} cycles in {}", count(tally.weight), duration(ns)),
            None if tally.weight == tally.written => String::new(),
            None => format!(", {} {}", count(tally.weight), unit(event)),
        };
        let noun = if event.kind == EventKind::Wait { "wait" } else { "sample" };
        writeln!(out, "{}: {}{weight}", printable(&event.name), counted(tally.written, noun))?;
        missing::of_samples(&tally).iter().try_for_each(|sentence| writeln!(out, "  - {sentence}"))
    }

    fn screen(&self, event: EventRef<'_>, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out)?;
        self.heading(event, out)?;
        let whole = self.summary.ledger.event(event.0).weight;
        let (rows, left_out) = self.shown(&self.listings[event.0.index()]);
        let shares = |amounts: [Amount; 2]| amounts.map(|amount| percent(share(amount.weight, whole)));
        let mut table;
        if self.options.tree {
            table = Table::default().numbers(["Total", "Self"]).texts(["Calls"]);
            for (row, branch) in rows.iter().zip(tree::branches(rows)) {
                table.push(shares([row.total, row.own]).into_iter().chain([branch + &self.tree_label(row)]));
            }
        } else {
            let (size, detail) = match event.1.kind {
                EventKind::Wait => ("Time", "Waits in"),
                EventKind::Call => ("Time", "Hottest line"),
                _ => ("Samples", "Hottest line"),
            };
            table = Table::default().numbers(["Self", "Total", size]).texts(GROUP_TITLES);
            table = table.texts(["Object", "Function", detail, COMMAND_LINE]);
            for row in rows {
                let size = if event.1.kind.is_interval() {
                    duration(row.own.weight)
                } else {
                    count(row.own.samples)
                };
                let numbers = shares([row.own, row.total]).into_iter().chain([size]);
                let rest = [row.detail.clone().unwrap_or_default(), command_line(row)];
                table.push(numbers.chain(self.label_cells(row)).chain(rest));
            }
        }
        finish(&table, rows.len(), left_out, self.other_ranking(), out)
    }

    fn side_by_side(&self, on: EventRef<'_>, off: EventRef<'_>, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out)?;
        let mut joined = BTreeMap::<_, [Option<&Row>; 2]>::new();
        for (side, event) in [on, off].into_iter().enumerate() {
            self.heading(event, out)?;
            for row in &self.listings[event.0.index()].rows {
                joined.entry((&row.function, &row.group)).or_default()[side] = Some(row);
            }
        }
        // Rows rank by their share of either side. By time alone, idle threads would push out all that runs.
        let wholes = [on, off].map(|(id, _)| self.summary.ledger.event(id).weight);
        let rank = |sides: &[Option<&Row>; 2], place: usize| {
            let shares = sides.iter().zip(wholes).filter_map(|(row, whole)| {
                Some(share((*row)?.ranks(self.options.by_total)[place].weight, whole))
            });
            (shares.sum::<f64>() * 1e15) as u64
        };
        let mut pairs: Vec<_> = joined.into_values().collect();
        pairs.sort_by_cached_key(|sides| Reverse((rank(sides, 0), rank(sides, 1))));

        let titles = ["On CPU", "Self", "Total", "Off CPU", "Self", "Total"];
        let mut table = Table::default().numbers(titles).texts(GROUP_TITLES);
        table = table.texts(["Object", "Function", "Waits in", "Hottest line", COMMAND_LINE]);
        let (pairs, left_out) = self.first(&pairs);
        for sides in pairs {
            let numbers = sides.iter().zip([on.1, off.1]).zip(wholes).flat_map(|((row, event), whole)| {
                let time = |own: Amount| duration(nanoseconds(event, own.samples, own.weight).unwrap_or(0));
                let part = |amount: Amount| percent(share(amount.weight, whole));
                row.map_or(["-"; 3].map(String::from), |row| [time(row.own), part(row.own), part(row.total)])
            });
            let labels = sides.iter().flatten().take(1).flat_map(|row| self.label_cells(row));
            let details =
                sides.iter().rev().map(|row| row.and_then(|row| row.detail.clone()).unwrap_or_default());
            let line = sides.iter().flatten().take(1).map(|row| command_line(row));
            table.push(numbers.chain(labels).chain(details).chain(line));
        }
        finish(&table, pairs.len(), left_out, self.other_ranking(), out)
    }

    /// A function that only calls others, as those of a script do, is among the rows that are left out.
    fn other_ranking(&self) -> &'static str {
        let Options { keys, by_total, tree, .. } = &self.options;
        if keys.contains(&Key::Symbol) && !by_total && !tree { ", and --total ranks by total" } else { "" }
    }

    fn thread_times(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.threads.is_empty() {
            return Ok(());
        }
        let titles = ["Wall", "On CPU", "Off CPU", "Runnable", "Waits", "Pid", "Tid"];
        let mut table =
            Table::default().numbers(titles).texts(["Host", "Command", "Woken by (waiting ended)"]);
        let (threads, left_out) = self.first(&self.threads);
        for thread in threads {
            let host = self.summary.description.merged_host(thread.host);
            table.push([
                thread.on_cpu_ns.map(|_| duration(thread.wall_ns())).unwrap_or_default(),
                thread.on_cpu_ns.map(duration).unwrap_or_default(),
                duration(thread.off_cpu.weight),
                duration(thread.runnable_ns),
                count(thread.off_cpu.samples),
                thread.pid.to_string(),
                thread.tid.to_string(),
                host.map(|name| name.lossy().into()).unwrap_or_default(),
                thread.comm.lossy().into(),
                thread.wakers.iter().map(waker).collect::<Vec<_>>().join(", "),
            ]);
        }
        writeln!(out, "\nThreads (runnable is the time off the CPU that was spent waiting for one)")?;
        finish(&table, threads.len(), left_out, "", out)
    }

    /// Under [`GROUP_TITLES`], then the object and the function.
    fn label_cells(&self, row: &Row) -> [String; 7] {
        let Row { group, function, .. } = row;
        [
            group.host.map(|host| self.host_name(host)),
            group.pid.map(|pid| pid.to_string()),
            group.tid.map(|tid| tid.to_string()),
            group.cpu.map(|cpu| cpu.to_string()),
            group.comm.as_ref().map(|comm| comm.lossy().into()),
            function.as_ref().map(|function| function.module.lossy().into()),
            function.as_ref().map(|function| function.name.lossy().into()),
        ]
        .map(Option::unwrap_or_default)
    }

    fn tree_label(&self, row: &Row) -> String {
        let [group @ .., object, function] = self.label_cells(row);
        match &row.function {
            Some(_) if function.is_empty() => object,
            Some(_) if function.starts_with(&format!("{object}+")) => function,
            Some(_) => format!("{function}  ({object})"),
            None => {
                let cells = GROUP_TITLES.into_iter().zip(group).chain([(COMMAND_LINE, command_line(row))]);
                let cells = cells.filter(|(_, cell)| !cell.is_empty());
                cells.map(|(title, cell)| format!("{title} {cell}")).collect::<Vec<_>>().join(", ")
            }
        }
    }
}

fn waker(Waker { tid, comm, ns }: &Waker) -> String {
    format!("{} {tid} ({})", comm.lossy(), duration(*ns)).trim_start().into()
}

fn command_line(row: &Row) -> String {
    row.group.command_line.as_ref().map(ToString::to_string).unwrap_or_default()
}

fn finish(table: &Table, shown: usize, left_out: usize, advice: &str, out: &mut dyn Write) -> io::Result<()> {
    if shown > 0 {
        writeln!(out)?;
    }
    table.write(out)?;
    if left_out > 0 {
        writeln!(
            out,
            "  and {}; --rows N or --rows all shows more{advice}",
            counted(left_out as u64, "lighter row")
        )?;
    }
    Ok(())
}
