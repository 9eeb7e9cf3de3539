//! A flame graph of one event, drawn by inferno.

use std::io::Write;

use inferno::flamegraph::color::{MultiPalette, Palette};
use inferno::flamegraph::{self, TextTruncateDirection};

use super::events::unit;
use super::folded::{Folded, Options, annotation, one_frame};
use crate::model::Source;
use crate::view::missing;

/// inferno takes a graph without stacks for an error.
const EMPTY: &str = r#"<?xml version="1.0" standalone="no"?>
<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="60">
<text x="50%" y="36" text-anchor="middle" font-family="monospace" font-size="17">No samples</text>
</svg>
"#;

pub fn write(source: &mut dyn Source, options: Options, out: &mut dyn Write) -> anyhow::Result<()> {
    let folded = Folded::read(source, options, annotation)?;
    let Some(event) = folded.event.as_ref().filter(|_| !folded.is_empty()) else {
        return Ok(out.write_all(EMPTY.as_bytes())?);
    };
    let mut losses = missing::damage(&source.status(), Some(source.description().start.monotonic));
    losses.extend(missing::of_samples(&folded.ledger.total()));
    let mut style = flamegraph::Options::default();
    style.title = one_frame(&match source.description().target.as_str() {
        "" => event.name.clone(),
        target => format!("{} of {target}", event.name),
    });
    style.subtitle = (!losses.is_empty()).then(|| one_frame(&losses.join(". ")));
    style.count_name = unit(event).into();
    // The one palette that tells kernel, generated and inlined code apart.
    style.colors = Palette::Multi(MultiPalette::Java);
    style.hash = true;
    style.text_truncate_direction = TextTruncateDirection::Right;
    // inferno sorts whole lines, which puts `f.cold` between `f` and `f;g` and so draws `f` twice. For a chart it
    // keeps our order, reversed.
    style.flame_chart = true;
    let lines: Vec<_> = folded.lines().rev().collect();
    Ok(flamegraph::from_lines(&mut style, lines.iter().map(String::as_str), out)?)
}
