//! The heaviest paths of a profile's call tree, as rows from the top down.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Listing;
use super::profile::{Owner, Profile};
use super::row::{Amount, Group, Row};
use crate::model::EventId;
use crate::view::calls::ROOT;

struct Node {
    owner: Owner,
    call: u32,
    own: Amount,
    total: Amount,
}

/// Every call of `event`, with a [`ROOT`] for each group.
fn nodes(profile: &Profile, event: EventId) -> Vec<Node> {
    let mut pending = BTreeMap::<_, (Amount, Amount)>::new();
    for cell in profile.cells.iter().filter(|cell| cell.owner.event == event) {
        pending.entry((cell.owner, cell.spot.call)).or_default().0 += cell.amount;
    }
    // Callees have higher numbers than their callers, so a call's total is whole when its turn comes.
    let mut nodes = Vec::new();
    while let Some(((owner, call), (own, mut total))) = pending.pop_last() {
        total += own;
        if call != ROOT {
            pending.entry((owner, profile.tree[call].caller)).or_default().1 += total;
        }
        nodes.push(Node { owner, call, own, total });
    }
    nodes
}

/// At most `limit` paths, and no call under a quarter of an even share of them: 1% for 25.
pub fn listing(profile: &Profile, event: EventId, limit: Option<usize>) -> Listing {
    let mut nodes = nodes(profile, event);
    let has_row = |node: &Node| node.call != ROOT || profile.group(node.owner) != Group::default();
    let all = nodes.iter().filter(|node| has_row(node)).count();
    if let Some(limit) = limit {
        let mut whole = Amount::default();
        nodes.iter().for_each(|node| whole += node.own);
        nodes.retain(|node| node.total.weight >= whole.weight / 4 / limit as u64);
    }
    nodes.sort_unstable_by_key(|node| (Reverse(node.total.weight), node.call, node.owner));

    // The shown callees of each shown call; under `None`, the groups.
    let mut shown = FxHashMap::<_, Vec<&Node>>::from_iter([(None, Vec::new())]);
    let mut paths = 1;
    for node in &nodes {
        let caller = (node.call != ROOT).then(|| (node.owner, profile.tree[node.call].caller));
        let Some(siblings) = shown.get_mut(&caller) else { continue };
        if siblings.is_empty() || limit.is_none_or(|limit| paths < limit) {
            paths += usize::from(!siblings.is_empty());
            siblings.push(node);
            shown.insert(Some((node.owner, node.call)), Vec::new());
        }
    }

    let mut rows = Vec::new();
    let mut to_visit: Vec<_> = shown[&None].iter().rev().map(|&node| (node, 0)).collect();
    while let Some((node, depth)) = to_visit.pop() {
        let function = profile.tree[node.call].function;
        rows.extend(has_row(node).then(|| Row {
            group: profile.group(node.owner),
            function: (node.call != ROOT).then(|| profile.tree.functions[function].clone()),
            own: node.own,
            total: node.total,
            detail: None,
            depth,
        }));
        let callees = shown[&Some((node.owner, node.call))].iter().rev();
        to_visit.extend(callees.map(|&callee| (callee, depth + usize::from(has_row(node)))));
    }
    Listing { left_out: all - rows.len(), rows }
}

/// The lines to draw before each row. Only a fork indents, so that deep stacks stay on the screen.
pub fn branches(rows: &[Row]) -> Vec<String> {
    let mut has_later_sibling = vec![false; rows.len()];
    let mut depths_below: Vec<usize> = Vec::new();
    for (row, later) in rows.iter().zip(&mut has_later_sibling).rev() {
        while depths_below.pop_if(|depth| *depth > row.depth).is_some() {}
        *later = depths_below.last() == Some(&row.depth);
        depths_below.extend((!*later).then_some(row.depth));
    }
    let mut trunks: Vec<&str> = Vec::new();
    let drawn = rows.iter().zip(has_later_sibling).map(|(row, later)| {
        let earlier = trunks.len() > row.depth;
        trunks.truncate(row.depth);
        let (twig, trunk) = match (earlier, later) {
            (_, true) => ("├─ ", "│  "),
            (true, false) => ("└─ ", "   "),
            (false, false) => ("", ""),
        };
        let line = trunks.concat() + twig;
        trunks.push(trunk);
        line
    });
    drawn.collect()
}
