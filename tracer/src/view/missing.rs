//! What a recording does not show, in sentences.

use crate::model::{
    Counter, Cut, Description, Event, EventId, EventKind, Ledger, MarkKind, Rate, SourceStatus, Tally,
    Timestamp,
};
use crate::text::human::{self, count, counted, duration, instant, percent, share};

/// A list of damaged places or of warnings stops after this many.
const MOST_LISTED: usize = 8;
/// The kernel gives the CPU time of ended children only to 10 ms, so a share of less would mislead.
const LEAST_CPU_NS: u64 = 100_000_000;

/// The time that `samples` of `event`, whose periods add up to `weight`, stand for; if that can be told.
pub fn nanoseconds(event: &Event, samples: u64, weight: u64) -> Option<u64> {
    match (event.kind, event.rate) {
        (kind, _) if kind.counts_nanoseconds() => Some(weight),
        (EventKind::Cycles, Rate::Frequency(hz @ 1..)) => Some((samples as f64 * 1e9 / hz as f64) as u64),
        _ => None,
    }
}

/// The first event that tells how long threads were on a CPU.
pub fn cpu_time_event(description: &Description) -> Option<(EventId, &Event)> {
    description
        .events_with_ids()
        .find(|(_, event)| event.kind.is_on_cpu() && nanoseconds(event, 0, 0).is_some())
}

/// The CPU time that the written samples stand for.
pub fn sampled_cpu_ns(description: &Description, ledger: &Ledger) -> Option<u64> {
    let (id, event) = cpu_time_event(description)?;
    let tally = ledger.event(id);
    nanoseconds(event, tally.written, tally.weight)
}

/// What the samples of `tally` lack.
pub fn of_samples(tally: &Tally) -> Vec<String> {
    let [lost, filtered] = [Counter::Lost, Counter::Filtered].map(|counter| tally.count(counter));
    let mut sentences = Vec::new();
    if lost > 0 {
        let part = percent(share(lost, lost.saturating_add(tally.written)));
        let part = if tally.written > 0 { format!(" ({part})") } else { String::new() };
        sentences.push(format!("{} lost{part}: the rings were full", counted(lost, "sample")));
    }
    if filtered > 0 {
        sentences.push(format!("{} filtered out", counted(filtered, "sample")));
    }
    for (counter, noun, what) in [
        (Counter::Throttled, "time", "throttled by the kernel, which took no samples meanwhile"),
        (Counter::Undecided, "sample", "kept that the filter could not decide"),
        (Counter::Idle, "sample", "of idle CPUs left out"),
    ] {
        if tally.count(counter) > 0 {
            sentences.push(format!("{} {what}", counted(tally.count(counter), noun)));
        }
    }
    if tally.cut() > 0 {
        let causes = Cut::ALL.into_iter().filter(|&cause| tally.cut_by(cause) > 0);
        let causes: Vec<_> =
            causes.map(|cause| format!("{} {}", count(tally.cut_by(cause)), cause.name())).collect();
        let part = percent(share(tally.cut(), tally.written));
        sentences.push(format!(
            "{} cut short ({part}): {}",
            counted(tally.cut(), "stack"),
            causes.join(", ")
        ));
    }
    sentences
}

/// What the recording as a whole lacks, apart from damage. It was read up to `end`.
pub fn of_recording(description: &Description, ledger: &Ledger, end: Timestamp) -> Vec<String> {
    let total = ledger.total();
    let mut sentences = Vec::new();
    if let (Some(sampled), charged @ LEAST_CPU_NS..) =
        (sampled_cpu_ns(description, ledger), total.count(Counter::TargetCpuNs))
        && ledger.cpu_time_is_current()
        && cpu_time_event(description).is_some_and(|(id, _)| ledger.event(id).count(Counter::Filtered) == 0)
    {
        let part = percent(share(sampled, charged));
        let excess = match share(sampled, charged) > 1.1 {
            true => "; they also count interrupts, and time that a virtual CPU was not running",
            false => "",
        };
        let [sampled, charged] = [sampled, charged].map(duration);
        sentences.push(format!(
            "the samples account for {sampled} of the target's {charged} of CPU time ({part}){excess}"
        ));
    }
    if let waits @ 1.. = total.count(Counter::ShortWaits) {
        let time = duration(total.count(Counter::ShortWaitNs));
        sentences.push(format!("{} too short to be recorded took {time} in all", counted(waits, "wait")));
    }
    for (counter, noun, what) in [
        (Counter::LostSideband, "record", "of mappings, names or switches lost, so some names may be absent"),
        (Counter::MissedThreads, "thread", "of the target could not be followed"),
        (
            Counter::Skipped,
            "sample",
            "of any process skipped by the kernel, as the CPU was too busy to take them",
        ),
        (Counter::UnknownRecords, "record", "of unknown type or event skipped"),
        (Counter::CoalescedTriggers, "trigger", "had no snapshot of their own"),
        (Counter::AbandonedCalls, "call", "left the timed function another way, untimed"),
    ] {
        if total.count(counter) > 0 {
            sentences.push(format!("{} {what}", counted(total.count(counter), noun)));
        }
    }
    let pauses = ledger.pauses();
    if !pauses.is_empty() {
        let time =
            pauses.iter().map(|pause| pause.to.unwrap_or(end).since(pause.from)).fold(0, u64::saturating_add);
        sentences.push(format!(
            "paused {}, for {} in all",
            counted(pauses.len() as u64, "time"),
            duration(time)
        ));
    }
    sentences.extend(description.notes.iter().cloned());
    let marks = ledger.marks().iter().filter_map(|mark| match (mark.kind, mark.cpu) {
        (MarkKind::Warning, _) => Some(mark.text.lossy().into_owned()),
        (MarkKind::Filter, _) => Some(format!("the filter was changed to `{}`", mark.text.lossy())),
        (MarkKind::CpuOffline, Some(cpu)) => Some(format!("CPU {cpu} went offline")),
        _ => None,
    });
    sentences.extend(first_few(marks.collect(), "warning", "tracer info"));
    sentences
}

/// Which bytes and which time could not be read. Times count from `origin`, and without one are left out.
pub fn damage(status: &SourceStatus, origin: Option<Timestamp>) -> Vec<String> {
    let sentences = status.damage.iter().map(|damage| {
        let place = match (damage.bytes.start, damage.bytes.end.saturating_sub(damage.bytes.start)) {
            (start, 0) => format!("at byte {start}"),
            (start, len) => format!("at byte {start}, and {} could not be read", human::size(len)),
        };
        let time = origin.map_or(String::new(), |origin| {
            let to = damage.to.map_or("the end".into(), |to| instant(to.since(origin)));
            format!(": records from {} to {to} are missing", instant(damage.from.since(origin)))
        });
        format!("{} {place}{time}", damage.cause)
    });
    first_few(sentences.collect(), "damaged place", "tracer info --json")
}

fn first_few(mut sentences: Vec<String>, noun: &str, command: &str) -> Vec<String> {
    if sentences.len() > MOST_LISTED {
        let rest = counted((sentences.len() - MOST_LISTED) as u64, &format!("more {noun}"));
        sentences.truncate(MOST_LISTED);
        sentences.push(format!("and {rest}, which `{command}` lists"));
    }
    sentences
}
