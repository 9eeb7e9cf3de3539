//! The benchmark's output: a Markdown table of ratios against their targets.

/// A figure for perf, BPF mode and raw mode, in that order.
pub type Figures = [f64; 3];

#[derive(Clone, Copy)]
pub enum Target {
    /// perf's figure is at least this many times ours.
    TimesLess(f64),
    /// Ours is at most this many times perf's.
    AtMost(f64),
}

pub fn header() {
    println!("| Measure | Against | BPF mode | Raw mode | Target |\n|---|---|---|---|---|");
}

/// Three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = if value == 0.0 { 0 } else { (2.0 - value.abs().log10().floor()).max(0.0) as usize };
    format!("{value:.decimals$}")
}

impl Target {
    /// `ours`, its ratio to `peer`, and whether that misses the target. Empty for a figure that does not apply.
    pub fn judge(self, ours: f64, peer: f64) -> String {
        let (ratio, is_met) = match self {
            _ if ours.is_nan() => return String::new(),
            Self::TimesLess(least) => (format!("{}x less", figure(peer / ours)), peer / ours >= least),
            Self::AtMost(most) => (format!("{:.2}x", ours / peer), ours / peer <= most),
        };
        format!("{} ({ratio}){}", figure(ours), if is_met { "" } else { " **missed**" })
    }

    pub fn text(self) -> String {
        match self {
            Self::TimesLess(least) => format!("{least}x less"),
            Self::AtMost(most) => format!("at most {most}x"),
        }
    }
}

pub fn row(measure: &str, [peer, bpf, raw]: Figures, target: Target) {
    let [bpf, raw] = [bpf, raw].map(|ours| target.judge(ours, peer));
    println!("| {measure} | {} | {bpf} | {raw} | {} |", figure(peer), target.text());
}

/// Figures that have no target of their own.
pub fn detail(measure: &str, figures: Figures) {
    let [peer, bpf, raw] = figures.map(|value| if value.is_nan() { String::new() } else { figure(value) });
    println!("| {measure} | {peer} | {bpf} | {raw} | |");
}
