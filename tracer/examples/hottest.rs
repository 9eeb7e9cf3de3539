//! Prints the ten functions with the most samples: `cargo run --example hottest -- tracer.data`

use std::collections::HashMap;

fn main() -> Result<(), tracer::Error> {
    let path = std::env::args_os().nth(1).unwrap_or("tracer.data".into());
    let mut samples = HashMap::<String, u64>::new();
    let totals = tracer::Recording::open(path)?.for_each_sample(|sample| {
        if let Some(name) = sample.stack().next().and_then(|leaf| leaf.symbol()) {
            *samples.entry(name.into()).or_default() += 1;
        }
    })?;

    let mut hottest: Vec<_> = samples.into_iter().map(|(name, count)| (count, name)).collect();
    hottest.sort_unstable_by(|a, b| b.cmp(a));
    for (count, name) in hottest.iter().take(10) {
        println!("{count:>8}  {}", name.escape_debug());
    }
    println!(
        "{} samples, {} lost, {}",
        totals.written,
        totals.lost,
        if totals.complete { "whole" } else { "damaged" }
    );
    Ok(())
}
