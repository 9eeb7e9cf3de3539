//! A report as one JSON object.

use serde_json::{Value, json};

use super::Report;
use super::row::Row;
use crate::model::{Counter, Name};
use crate::text::human::share;
use crate::view::json::joined;
use crate::view::missing::sampled_cpu_ns;
use crate::view::summary::{tally_json, unit};

impl Report {
    pub fn json(&self) -> Value {
        let summary = &self.summary;
        let total = summary.ledger.total();
        let events = summary.description.events_with_ids().zip(&self.listings).map(|((id, event), listing)| {
            let tally = summary.ledger.event(id);
            let (rows, left_out) = self.shown(listing);
            let rows: Value = rows.iter().map(|row| self.row_json(row, tally.weight)).collect();
            let facts = json!({"name": event.name, "unit": unit(event), "weight": tally.weight, "rows_left_out": left_out});
            let mut event = joined(facts, tally_json(&tally));
            event["rows"] = rows;
            event
        });
        let (threads, threads_left_out) = self.first(&self.threads);
        let threads = threads.iter().map(|thread| {
            let entry = json!({
                "pid": thread.pid,
                "tid": thread.tid,
                "comm": thread.comm.lossy(),
                "on_cpu_ns": thread.on_cpu_ns,
                "off_cpu_ns": thread.off_cpu.weight,
                "runnable_ns": thread.runnable_ns,
                "waits": thread.off_cpu.samples,
                "waker_tid": thread.wakers.first().map(|waker| waker.tid),
                "waker_ns": thread.wakers.first().map(|waker| waker.ns),
            });
            summary.with_host(thread.host, entry)
        });
        let mut report = json!({
            "complete": summary.status.damage.is_empty(),
            "duration_ns": summary.duration_ns(),
            "sampled_cpu_ns": sampled_cpu_ns(&summary.description, &summary.ledger),
            "target_cpu_ns": total.count(Counter::TargetCpuNs),
            "short_wait_ns": total.count(Counter::ShortWaitNs),
            "threads": threads.collect::<Value>(),
            "threads_left_out": threads_left_out,
            "notes": self.notes(),
        });
        report["events"] = events.collect();
        report
    }

    fn row_json(&self, row: &Row, whole: u64) -> Value {
        let (group, function) = (&row.group, row.function.as_ref());
        let text = |name: &Name| Value::from(name.lossy());
        // Repeated for each function of a process, it would be most of the report.
        let command_line = group.command_line.as_ref().filter(|_| function.is_none());
        let members = [
            ("self", Some(share(row.own.weight, whole).into())),
            ("total", Some(share(row.total.weight, whole).into())),
            ("self_weight", Some(row.own.weight.into())),
            ("total_weight", Some(row.total.weight.into())),
            ("samples", Some(row.own.samples.into())),
            (
                "symbol",
                function.filter(|function| !function.name.is_empty()).map(|function| text(&function.name)),
            ),
            ("dso", function.map(|it| if it.path.is_empty() { Value::Null } else { text(&it.path) })),
            ("kernel", function.map(|function| function.kernel.into())),
            ("detail", row.detail.as_deref().map(Value::from)),
            ("depth", self.options.tree.then(|| row.depth.into())),
            ("host", group.host.map(|host| self.host_name(host).into())),
            ("comm", group.comm.as_ref().map(text)),
            ("command_line", command_line.map(|line| line.words().collect())),
            ("pid", group.pid.map(|pid| pid.0.into())),
            ("tid", group.tid.map(|tid| tid.0.into())),
            ("cpu", group.cpu.map(|cpu| cpu.0.into())),
        ];
        members.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }
}
