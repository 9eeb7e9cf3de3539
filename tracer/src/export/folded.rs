//! Folded stacks: a line for each distinct stack of one event, root first, with the sum of its periods.

use std::collections::BTreeSet;
use std::io::Write;

use rustc_hash::FxHashMap;

use super::events::{like_events, main_event};
use super::stacks::{Node, StackTree, cut_label, label};
use crate::model::{
    Cut, Event, EventId, FrameId, Ledger, Memo, ModuleKind, Source, Tables, UNKNOWN, printable,
};
use crate::view::calls::Catalog;

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// `None` for the main event of those that have samples.
    pub event: Option<EventId>,
    /// Tell the lines of a function apart.
    pub lines: bool,
}

pub fn write(source: &mut dyn Source, options: Options, out: &mut dyn Write) -> anyhow::Result<()> {
    for line in Folded::read(source, options, |_, _| "")?.lines() {
        writeln!(out, "{line}")?;
    }
    Ok(())
}

/// The suffix by which flame graph tools colour a frame.
pub(super) fn annotation(tables: &Tables, frame: FrameId) -> &'static str {
    match tables[frame].module.map(|module| tables[module].kind) {
        _ if tables[frame].inlined => "_[i]",
        Some(ModuleKind::Kernel) => "_[k]",
        Some(ModuleKind::Jit) => "_[j]",
        _ => "",
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    event: EventId,
    root: u32,
    cut: Option<Cut>,
    stack: Node,
}

/// The stacks of one event.
pub(super) struct Folded {
    /// `None` when there was nothing to choose from.
    pub event: Option<Event>,
    pub ledger: Ledger,
    /// The thread's name, after the host's if there are several.
    roots: Catalog<Vec<String>>,
    tree: StackTree<String>,
    weights: FxHashMap<Key, u64>,
}

impl Folded {
    pub fn read(
        source: &mut dyn Source,
        options: Options,
        suffix: fn(&Tables, FrameId) -> &'static str,
    ) -> anyhow::Result<Self> {
        let description = source.description().clone();
        let like = like_events(&description.events);
        let (mut ledger, mut roots, mut tree) =
            (Ledger::new(&description), Catalog::default(), StackTree::new());
        let mut weights = FxHashMap::<Key, u64>::default();
        let mut known_threads = Memo::default();
        while let Some(batch) = source.next_batch()? {
            ledger.add(batch);
            let tables = &batch.tables;
            for sample in batch.samples() {
                let event = like[sample.event.index()];
                if options.event.is_some_and(|chosen| chosen != event) {
                    continue;
                }
                let root = *known_threads.get_or_insert_with(tables, sample.thread, || {
                    let thread = &tables[sample.thread];
                    let host = description.hosts.get(usize::from(thread.host.0));
                    let host = host.filter(|_| description.hosts.len() > 1);
                    let names = host.map(|host| &host.name).into_iter().chain([&thread.comm]);
                    roots.id(&Vec::from_iter(names.map(|name| root_name(&name.lossy()))))
                });
                let stack = tree.add(tables, sample.stack, |frame| {
                    frame_name(&label(tables, frame, options.lines)) + suffix(tables, frame)
                });
                let weight = weights.entry(Key { event, root, cut: sample.cut, stack }).or_default();
                *weight = weight.saturating_add(sample.period);
            }
        }
        let chosen =
            options.event.or_else(|| choose(&description.events, weights.keys().map(|key| key.event)));
        weights.retain(|key, _| Some(key.event) == chosen);
        let event = chosen.map(|event| description.events[event.index()].clone());
        if weights.is_empty() {
            log::warn!("there are no samples to export");
        }
        Ok(Self { event, ledger, roots, tree, weights })
    }

    pub fn is_empty(&self) -> bool {
        self.weights.values().all(|&weight| weight == 0)
    }

    /// Sorted frame by frame, so that the stacks through one call are next to each other.
    pub fn lines(&self) -> impl DoubleEndedIterator<Item = String> {
        let mut stacks = Vec::with_capacity(self.weights.len());
        for (key, &weight) in &self.weights {
            let mut names: Vec<_> =
                self.tree.walk(key.stack).map(|frame| &*self.tree.frames()[frame]).collect();
            names.extend(key.cut.map(cut_label).or(names.is_empty().then_some(UNKNOWN)));
            names.extend(self.roots[key.root].iter().rev().map(String::as_str));
            names.reverse();
            stacks.push((names, weight));
        }
        stacks.sort_unstable();
        stacks.into_iter().map(|(names, weight)| format!("{} {weight}", names.join(";")))
    }
}

/// Picks one of the events that have samples, and says so if there are others.
fn choose(events: &[Event], sampled: impl Iterator<Item = EventId>) -> Option<EventId> {
    let mut sampled = BTreeSet::from_iter(sampled);
    let chosen = main_event(events, sampled.iter().copied())?;
    sampled.remove(&chosen);
    if !sampled.is_empty() {
        let others: Vec<_> = sampled.iter().map(|event| printable(&events[event.index()].name)).collect();
        let name = printable(&events[chosen.index()].name);
        log::info!("exporting {name} only; --event picks another: {}", others.join(", "));
    }
    Some(chosen)
}

/// `name` as one frame, which XML can hold too.
pub(super) fn one_frame(name: &str) -> String {
    match printable(name).trim() {
        "" => UNKNOWN.into(),
        name => name.replace(';', ":").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"),
    }
}

/// A name that may start a line, where `# ` would make a comment of it.
fn root_name(name: &str) -> String {
    let name = one_frame(name);
    name.strip_prefix("# ").map(|rest| format!("#_{rest}")).unwrap_or(name)
}

/// A name that may end a stack, where a number after a space would be read as a second weight.
fn frame_name(name: &str) -> String {
    let name = one_frame(name);
    match name.rsplit_once(' ') {
        Some((start, end)) if end.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') => {
            format!("{start}_{end}")
        }
        _ => name,
    }
}
