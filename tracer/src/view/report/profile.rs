//! Weighing samples by call and by group of threads. Names are looked up once for each stack.

use rustc_hash::FxHashMap;

use super::Key;
use super::row::{Amount, Group, Row};
use crate::model::{
    Batch, Cpu, Description, EventId, EventKind, HostId, Memo, Name, Pid, StackId, Tables, ThreadId,
};
use crate::view::calls::{CallTree, Catalog, Grain, ROOT};
use crate::view::wait::{self, WaitFields};

/// An event and a [`Group`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub event: EventId,
    threads: u32,
    cpu: Option<Cpu>,
}

/// How a sample's [`Spot`] is found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Charge {
    Leaf,
    Slept,
    /// What the function was calling is by chance, or an interrupt.
    Preempted,
}

/// Where a stack is charged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spot {
    pub call: u32,
    detail: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub owner: Owner,
    pub spot: Spot,
    pub amount: Amount,
}

/// `None` stands for all code, when neither symbol nor dso is a key.
type RowKey = (Owner, Option<u32>);

pub struct Profile {
    keys: Vec<Key>,
    /// The tree is wanted whole. Otherwise it is folded into `sums` with each epoch, which bounds its size.
    keeps_tree: bool,
    by_code: bool,
    /// For each event that is charged to its [`wait::site`].
    waits: Vec<Option<WaitFields>>,
    epoch: u64,
    first_process: Option<(HostId, Pid)>,
    pub has_several_processes: bool,
    pub tree: CallTree,
    pub cells: Vec<Cell>,
    groups: Catalog<Group>,
    group_names: FxHashMap<u32, Name>,
    group_of: Memo<ThreadId, u32>,
    /// For each [`Charge`].
    first_cell: [Memo<StackId, u32>; 3],
    other_cells: FxHashMap<(Owner, Spot), u32>,
    details: Catalog<String>,
    /// Own and total.
    sums: FxHashMap<RowKey, (Amount, Amount)>,
    detail_weights: FxHashMap<(RowKey, u32), Amount>,
}

impl Profile {
    pub fn new(description: &Description, keys: &[Key], keeps_tree: bool) -> Self {
        let by_module = keys.contains(&Key::Dso) && !keys.contains(&Key::Symbol);
        let grain = if by_module { Grain::Module } else { Grain::Function };
        let waits = description
            .events
            .iter()
            .map(|event| (event.kind == EventKind::Wait && !keeps_tree).then(|| WaitFields::of(event)));
        Self {
            keys: keys.into(),
            keeps_tree,
            by_code: keeps_tree || by_module || keys.contains(&Key::Symbol),
            waits: waits.collect(),
            epoch: 0,
            first_process: None,
            has_several_processes: false,
            tree: if keeps_tree { CallTree::merging(grain) } else { CallTree::new(grain) },
            cells: Vec::new(),
            groups: Catalog::default(),
            group_names: FxHashMap::default(),
            group_of: Memo::default(),
            first_cell: Default::default(),
            other_cells: FxHashMap::default(),
            details: Catalog::default(),
            sums: FxHashMap::default(),
            detail_weights: FxHashMap::default(),
        }
    }

    pub fn add(&mut self, batch: &Batch) {
        let tables = &batch.tables;
        if std::mem::replace(&mut self.epoch, tables.epoch()) != tables.epoch() {
            self.fold();
        }
        let by_cpu = self.keys.contains(&Key::Cpu);
        for sample in batch.samples() {
            let threads = match *self.group_of.slot(tables, sample.thread) {
                Some(group) => group,
                None => {
                    let group = self.enrol(tables, sample.thread);
                    *self.group_of.slot(tables, sample.thread).insert(group)
                }
            };
            let owner = Owner { event: sample.event, threads, cpu: by_cpu.then_some(sample.cpu) };
            let charge = match &self.waits[sample.event.index()] {
                None => Charge::Leaf,
                Some(fields) if fields.preempted(batch.payload(sample)) => Charge::Preempted,
                Some(_) => Charge::Slept,
            };
            let cell =
                self.cell(tables, owner, charge, if self.by_code { sample.stack } else { StackId::EMPTY });
            self.cells[cell].amount += Amount { weight: sample.period, samples: 1 };
        }
    }

    fn enrol(&mut self, tables: &Tables, id: ThreadId) -> u32 {
        let (thread, line) = (&tables[id], tables.command_line(id));
        let process = (thread.host, thread.pid);
        self.has_several_processes |= *self.first_process.get_or_insert(process) != process;
        let by = |key| self.keys.contains(&key);
        let group = self.groups.id(&Group {
            host: by(Key::Host).then_some(thread.host),
            comm: by(Key::Comm).then(|| thread.comm.clone()),
            pid: by(Key::Pid).then_some(thread.pid),
            tid: by(Key::Tid).then_some(thread.tid),
            cpu: None,
            command_line: ((by(Key::Pid) || by(Key::Tid)) && !line.is_empty()).then(|| line.clone()),
        });
        // A thread goes by its latest name, and a process by that of its main thread.
        let speaks_for_process = thread.pid.0 == thread.tid.0 || !self.group_names.contains_key(&group);
        if by(Key::Tid) || (by(Key::Pid) && speaks_for_process) {
            self.group_names.insert(group, thread.comm.clone());
        }
        group
    }

    /// Most stacks have one owner, whose cell is found without hashing.
    #[inline]
    fn cell(&mut self, tables: &Tables, owner: Owner, charge: Charge, stack: StackId) -> usize {
        let first = *self.first_cell[charge as usize].slot(tables, stack);
        let spot = match first.map(|cell| cell as usize) {
            Some(cell) if self.cells[cell].owner == owner => return cell,
            Some(cell) => self.cells[cell].spot,
            None => self.spot(tables, stack, charge),
        };
        let mut push = || {
            self.cells.push(Cell { owner, spot, amount: Amount::default() });
            self.cells.len() as u32 - 1
        };
        // A kept tree meets the same spots again in each epoch.
        let may_exist = first.is_some() || self.keeps_tree;
        let cell =
            if may_exist { *self.other_cells.entry((owner, spot)).or_insert_with(push) } else { push() };
        self.first_cell[charge as usize].slot(tables, stack).get_or_insert(cell);
        cell as usize
    }

    fn spot(&mut self, tables: &Tables, stack: StackId, charge: Charge) -> Spot {
        if !self.by_code {
            return Spot { call: ROOT, detail: None };
        }
        let (stack, detail) = if charge != Charge::Leaf {
            let site = wait::site(tables, stack);
            let callee = site.callee.map_or("[asleep]".into(), |callee| tables.label(callee));
            (site.stack, Some(if charge == Charge::Preempted { "[preempted]".into() } else { callee }))
        } else {
            let line = tables.walk(stack).next().and_then(|leaf| tables[leaf].line.as_ref());
            (stack, line.map(|place| format!("{}:{}", place.file.lossy(), place.line).into()))
        };
        Spot { call: self.tree.call(tables, stack), detail: detail.map(|text| self.details.id(&*text)) }
    }

    /// Moves the weights of calls into sums by function.
    fn fold(&mut self) {
        if self.keeps_tree {
            return;
        }
        self.cells.sort_unstable_by_key(|cell| (cell.owner, cell.spot.call));
        // For each function: the last stack that counted it, and its total for the present owner.
        let mut totals = vec![(usize::MAX, Amount::default()); self.tree.functions.len()];
        let mut touched = Vec::new();
        let mut serial = 0;
        for run in self.cells.chunk_by(|a, b| a.owner == b.owner) {
            for &Cell { owner, spot, amount } in run {
                let key = (owner, self.by_code.then(|| self.tree[spot.call].function));
                self.sums.entry(key).or_default().0 += amount;
                if let Some(detail) = spot.detail {
                    *self.detail_weights.entry((key, detail)).or_default() += amount;
                }
                for function in self.tree.chain(spot.call).map(|call| self.tree[call].function) {
                    let (counted_in, total) = &mut totals[function as usize];
                    if std::mem::replace(counted_in, serial) != serial {
                        touched.extend((total.samples == 0).then_some(function));
                        *total += amount;
                    }
                }
                serial += 1;
            }
            for function in touched.drain(..) {
                let total = std::mem::take(&mut totals[function as usize].1);
                self.sums.entry((run[0].owner, Some(function))).or_default().1 += total;
            }
        }
        self.tree.forget_calls();
        self.cells.clear();
        self.other_cells.clear();
        self.first_cell = Default::default();
    }

    pub fn group(&self, owner: Owner) -> Group {
        let group = self.groups[owner.threads].clone();
        let comm = group.comm.or_else(|| self.group_names.get(&owner.threads).cloned());
        Group { cpu: owner.cpu, comm, ..group }
    }

    /// The flat rows of each event, the heaviest first.
    pub fn rows(&mut self, by_total: bool) -> Vec<Vec<Row>> {
        self.fold();
        let mut details = FxHashMap::default();
        for (&(key, detail), amount) in &self.detail_weights {
            let candidate = (amount.weight, &self.details[detail]);
            let best = details.entry(key).or_insert(candidate);
            *best = candidate.max(*best);
        }
        let mut rows = vec![Vec::new(); self.waits.len()];
        for (&(owner, function), &(own, total)) in &self.sums {
            rows[owner.event.index()].push(Row {
                group: self.group(owner),
                function: function.map(|function| self.tree.functions[function].clone()),
                own,
                total: if self.by_code { total } else { own },
                detail: details.get(&(owner, function)).map(|&(_, text)| text.clone()),
                depth: 0,
            });
        }
        for rows in &mut rows {
            rows.sort_unstable_by(|a, b| {
                let weights = |row: &Row| row.ranks(by_total).map(|amount| amount.weight);
                let by_weight = weights(b).cmp(&weights(a));
                by_weight.then_with(|| (&a.function, &a.group).cmp(&(&b.function, &b.group)))
            });
        }
        rows
    }
}
