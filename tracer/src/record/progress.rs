//! What the user sees of a recording: the live line, and the summary at its end.

use std::io::{self, IsTerminal, Write};

use super::board::Status;
use super::output::Totals;
use super::recorder::State;
use crate::model::{Counter, Cut, Tally, printable};
use crate::store::Progress;
use crate::text::human;
use crate::view::missing;

const TOP_FUNCTIONS: usize = 5;

/// With standard error gone there is nobody left to tell.
fn show(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

pub struct LiveLine {
    is_wanted: bool,
    is_drawn: bool,
    /// A command writes to the same terminal. The line then keeps to the right, clear of its prompts.
    is_shared: bool,
}

impl LiveLine {
    pub fn new(is_shared: bool) -> Self {
        let is_wanted = io::stderr().is_terminal() && log::log_enabled!(log::Level::Info);
        Self { is_wanted, is_drawn: false, is_shared }
    }

    pub fn draw(&mut self, status: &Status) {
        // While it waits, ssh may be asking for a password.
        if !self.is_wanted || status.state == State::Waiting || !crate::sys::signals::is_foreground() {
            return;
        }
        self.is_drawn = true;
        let Progress { written_bytes, held_bytes, .. } = status.progress;
        let size = if held_bytes > 0 {
            format!("{} held", human::size(held_bytes))
        } else {
            human::size(written_bytes)
        };
        let line = format!(
            " {} {:.1} s, {}, {size}, {} lost",
            if status.state == State::Paused { "paused" } else { "recording" },
            status.duration_ns as f64 / 1e9,
            human::counted(status.total.written, "sample"),
            human::count(status.total.count(Counter::Lost)),
        );
        let width = usize::from(console::Term::stderr().size().1).saturating_sub(1);
        let line = console::truncate_str(&line, width, "");
        let column = if self.is_shared { width.saturating_sub(line.len()) + 1 } else { 1 };
        show(&format!("\x1b7\x1b[{column}G{line}\x1b[K\x1b8"));
    }

    /// `after_ctrl_c` also takes away the terminal's echo of that.
    pub fn erase(&mut self, after_ctrl_c: bool) {
        if std::mem::take(&mut self.is_drawn) {
            show(if after_ctrl_c { "\r\x1b[K" } else { "\x1b[K" });
        }
    }
}

/// Losses are warnings, so `-q` does not hide them.
pub fn warn_of_losses(total: &Tally, cure: &str) {
    if let lost @ 1.. = total.count(Counter::Lost) {
        let share = human::percent(human::share(lost, lost + total.written));
        log::warn!("{} lost ({share}); {cure}", human::counted(lost, "sample"));
    }
    if let lost @ 1.. = total.count(Counter::LostSideband) {
        log::warn!(
            "{} of mappings and names lost, so some names may be absent; {cure}",
            human::counted(lost, "record")
        );
    }
    if let times @ 1.. = total.count(Counter::Throttled) {
        let times = human::counted(times, "time");
        log::warn!(
            "the kernel throttled sampling {times}; lower -F, or raise kernel.perf_event_max_sample_rate"
        );
    }
    if let threads @ 1.. = total.count(Counter::MissedThreads) {
        log::warn!("{} of the target may have been missed", human::counted(threads, "thread"));
    }
    if let stacks @ 1.. = total.cut_by(Cut::Backlog) {
        log::warn!(
            "unwinding fell behind, so {} only frame pointers; lower -F",
            human::counted(stacks, "stack") + " had"
        );
    }
}

pub fn summarise(totals: &Totals, progress: &Progress) {
    if !log::log_enabled!(log::Level::Info) {
        return;
    }
    let Totals { description, ledger, top, end } = totals;
    let total = ledger.total();
    let (read, written) = (total.count(Counter::RingBytes), progress.written_bytes);
    let place = match &progress.files[..] {
        [] => "standard output".into(),
        [file] => file.display().to_string(),
        [first, .., last] => {
            format!("{} files, {} to {}", progress.files.len(), first.display(), last.display())
        }
    };
    // A flight recorder writes only a part of what it reads.
    let ratio = if read > written && progress.held_bytes == 0 {
        format!(" ({:.1}x smaller)", read as f64 / written.max(1) as f64)
    } else {
        String::new()
    };
    let mut lines = vec![
        format!(
            "tracer: {} in {}, {} mode, {} lost",
            human::counted(total.written, "sample"),
            human::duration(end.since(description.start.monotonic)),
            description.mode.name(),
            human::count(total.count(Counter::Lost)),
        ),
        format!("  read {}, wrote {}{ratio} to {place}", human::size(read), human::size(written)),
    ];
    // Losses have had their warnings, and the notes were given at the start.
    let is_news = |sentence: &String| !sentence.contains(" lost") && !description.notes.contains(sentence);
    let sentences =
        missing::of_samples(&total).into_iter().chain(missing::of_recording(description, ledger, *end));
    lines.extend(sentences.filter(is_news).map(|sentence| format!("  {sentence}")));
    lines.extend(top.top(TOP_FUNCTIONS).into_iter().map(|(name, share)| {
        format!("  {:>8}  {}", human::percent(share), console::truncate_str(name, 100, "..."))
    }));
    if let Some(file) = progress.files.last() {
        let file = file.to_string_lossy();
        let argument =
            if file == "tracer.data" { "".into() } else { shlex::try_quote(&file).unwrap_or_default() };
        lines.push(format!("  next: tracer report {argument}").trim_end().into());
    }
    show(&lines.iter().map(|line| printable(line) + "\n").collect::<String>());
}
