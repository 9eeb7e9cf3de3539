//! Stacks that outlive the tables they came from, for formats that sum up a whole recording.

use std::hash::Hash;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::model::{Cut, FrameId, Memo, StackId, Tables};
use crate::view::calls::Catalog;

/// A stack in a [`StackTree`]; `None` is the empty one.
pub type Node = Option<u32>;

/// Stacks of `F`, which is as much of a frame as the format tells apart.
pub struct StackTree<F> {
    frames: Catalog<F>,
    /// A caller and a frame.
    nodes: Catalog<(Node, u32)>,
    known_frames: Memo<FrameId, u32>,
    known_stacks: Memo<StackId, u32>,
}

impl<F: Clone + Eq + Hash> StackTree<F> {
    pub fn new() -> Self {
        Self {
            frames: Catalog::default(),
            nodes: Catalog::default(),
            known_frames: Memo::default(),
            known_stacks: Memo::default(),
        }
    }

    /// Calls `describe` once for each frame id, and visits each stack id once.
    pub fn add(
        &mut self,
        tables: &Tables,
        mut stack: StackId,
        mut describe: impl FnMut(FrameId) -> F,
    ) -> Node {
        let mut unknown = Vec::new();
        let mut node = None;
        while stack != StackId::EMPTY {
            node = *self.known_stacks.slot(tables, stack);
            if node.is_some() {
                break;
            }
            unknown.push(stack);
            stack = tables[stack].caller;
        }
        for stack in unknown.into_iter().rev() {
            let id = tables[stack].frame;
            let frame = *self.known_frames.get_or_insert_with(tables, id, || self.frames.id(&describe(id)));
            node = Some(self.nodes.id(&(node, frame)));
            *self.known_stacks.slot(tables, stack) = node;
        }
        node
    }

    /// The numbers of a stack's frames, leaf first.
    pub fn walk(&self, mut node: Node) -> impl Iterator<Item = u32> {
        std::iter::from_fn(move || {
            let (caller, frame) = self.nodes[node?];
            node = caller;
            Some(frame)
        })
    }

    pub fn frames(&self) -> &Catalog<F> {
        &self.frames
    }
}

/// The root frame that stands for the missing part of a stack.
pub fn cut_label(cut: Cut) -> &'static str {
    static LABELS: LazyLock<FxHashMap<Cut, String>> =
        LazyLock::new(|| Cut::ALL.into_iter().map(|cut| (cut, format!("[cut: {}]", cut.name()))).collect());
    &LABELS[&cut]
}

/// A frame's name; with `lines`, followed by its place in the source, for formats that have no field for that.
pub fn label(tables: &Tables, frame: FrameId, lines: bool) -> String {
    match &tables[frame].line {
        Some(place) if lines => format!("{} ({}:{})", tables.label(frame), place.file.lossy(), place.line),
        _ => tables.label(frame).into_owned(),
    }
}
