//! A pprof profile: samples summed by thread and stack, with two sample types for each event.

mod dictionary;
mod proto;

use std::collections::BTreeSet;
use std::io::Write;

use prost::Message;
use rustc_hash::FxHashMap;

use self::dictionary::{Dictionary, Frame};
use self::proto::{Label, Profile, ValueType};
use super::events::{like_events, main_event};
use super::gaps;
use super::stacks::{Node, StackTree};
use crate::model::{Cut, Description, Event, EventId, Ledger, Memo, Source, Thread};
use crate::view::calls::Catalog;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    stack: Node,
    cut: Option<Cut>,
    labels: u32,
    event: EventId,
}

struct Sums {
    dictionary: Dictionary,
    tree: StackTree<Frame>,
    labels: Catalog<Vec<Label>>,
    /// The sum of periods, and the number of samples.
    values: FxHashMap<Key, [i64; 2]>,
    ledger: Ledger,
}

/// Writes the profile uncompressed. By convention, the caller gzips it.
pub fn write(source: &mut dyn Source, out: &mut dyn Write) -> anyhow::Result<()> {
    let Sums { mut dictionary, tree, labels, values, ledger } = sum_up(source)?;
    let description = source.description();
    let sampled = BTreeSet::from_iter(values.keys().map(|key| key.event));
    // pprof wants a sample type even when there are no samples.
    let shown = if sampled.is_empty() { vec![EventId(0)] } else { Vec::from_iter(sampled) };

    // Messages that follow each other are read as one, so samples need not be gathered first.
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    for rows in values.chunk_by(|(a, _), (b, _)| (a.stack, a.cut) == (b.stack, b.cut)) {
        let Key { stack, cut, .. } = rows[0].0;
        let frames: Vec<_> = tree.walk(stack).map(|frame| &tree.frames()[frame]).collect();
        let location_id = dictionary.locations(&frames, cut);
        let cut = cut.map(|cut| dictionary.text_label("cut", cut.name()));
        for (key, sums) in rows {
            let value =
                shown.iter().flat_map(|&event| if event == key.event { *sums } else { [0; 2] }).collect();
            let label = labels[key.labels].iter().chain(&cut).cloned().collect();
            let sample = vec![proto::Sample { location_id: location_id.clone(), value, label }];
            out.write_all(&Profile { sample, ..Profile::default() }.encode_to_vec())?;
        }
    }

    let none = Event { name: "none".into(), ..Event::default() };
    let mut types =
        |id: EventId| sample_types(&mut dictionary, description.events.get(id.index()).unwrap_or(&none));
    let sample_type = shown.iter().flat_map(|&event| types(event)).collect();
    let main = main_event(&description.events, shown.iter().copied().filter(|_| shown.len() > 1));
    let [main, _] = types(main.unwrap_or(shown[0]));
    let profile = Profile {
        sample_type,
        default_sample_type: main.name,
        period_type: Some(main),
        time_nanos: description.start.unix_ns as i64,
        duration_nanos: source.status().end.since(description.start.monotonic) as i64,
        comment: gaps::notes(source, &ledger).iter().map(|note| dictionary.string(note)).collect(),
        ..dictionary.into_profile()
    };
    Ok(out.write_all(&profile.encode_to_vec())?)
}

fn sum_up(source: &mut dyn Source) -> anyhow::Result<Sums> {
    let description = source.description().clone();
    let like = like_events(&description.events);
    let mut known_threads = Memo::default();
    let mut sums = Sums {
        dictionary: Dictionary::new(),
        tree: StackTree::new(),
        labels: Catalog::default(),
        values: FxHashMap::default(),
        ledger: Ledger::new(&description),
    };
    while let Some(batch) = source.next_batch()? {
        sums.ledger.add(batch);
        let tables = &batch.tables;
        for sample in batch.samples() {
            let labels = *known_threads.get_or_insert_with(tables, sample.thread, || {
                sums.labels.id(&thread_labels(&mut sums.dictionary, &description, &tables[sample.thread]))
            });
            let stack = sums.tree.add(tables, sample.stack, |frame| sums.dictionary.frame(tables, frame));
            let key = Key { stack, cut: sample.cut, labels, event: like[sample.event.index()] };
            let [weight, count] = sums.values.entry(key).or_default();
            *weight = weight.saturating_add_unsigned(sample.period);
            *count += 1;
        }
    }
    Ok(sums)
}

fn thread_labels(dictionary: &mut Dictionary, description: &Description, thread: &Thread) -> Vec<Label> {
    let mut labels =
        vec![dictionary.number_label("pid", thread.pid.0), dictionary.number_label("tid", thread.tid.0)];
    let host = description.hosts.get(usize::from(thread.host.0)).map(|host| &host.name);
    for (key, name) in [("comm", Some(&thread.comm)), ("host", host), ("cgroup", thread.cgroup.as_ref())] {
        labels.extend(
            name.filter(|name| !name.is_empty()).map(|name| dictionary.text_label(key, &name.lossy())),
        );
    }
    labels
}

fn sample_types(dictionary: &mut Dictionary, event: &Event) -> [ValueType; 2] {
    let unit = if event.kind.counts_nanoseconds() { "nanoseconds" } else { "count" };
    [(event.name.clone(), unit), (format!("{}_samples", event.name), "count")]
        .map(|(name, unit)| ValueType { name: dictionary.string(&name), unit: dictionary.string(unit) })
}
