//! A tree of calls between functions, which outlives the tables that its stacks came from.

use std::borrow::Borrow;
use std::hash::Hash;
use std::ops::Index;

use rustc_hash::FxHashMap;

use crate::model::{FrameId, Memo, ModuleKind, Name, StackId, SymbolId, Tables, UNKNOWN};

/// What stands for the function of a sample that has no stack.
pub const NO_STACK: &str = "[no stack]";

/// Numbers distinct values from 0, in the order in which they are first seen.
#[derive(Debug)]
pub struct Catalog<T> {
    ids: FxHashMap<T, u32>,
    values: Vec<T>,
}

impl<T> Default for Catalog<T> {
    fn default() -> Self {
        Self { ids: FxHashMap::default(), values: Vec::new() }
    }
}

impl<T: Hash + Eq> Catalog<T> {
    pub fn id<Q: Hash + Eq + ToOwned<Owned = T> + ?Sized>(&mut self, value: &Q) -> u32
    where
        T: Borrow<Q>,
    {
        if let Some(&id) = self.ids.get(value) {
            return id;
        }
        let id = self.values.len() as u32;
        self.values.push(value.to_owned());
        self.ids.insert(value.to_owned(), id);
        id
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }
}

impl<T> Index<u32> for Catalog<T> {
    type Output = T;

    fn index(&self, id: u32) -> &T {
        &self.values[id as usize]
    }
}

/// How finely code is told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grain {
    Function,
    Module,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function {
    /// Empty at [`Grain::Module`].
    pub name: Name,
    /// The short name of its module.
    pub module: Name,
    /// Its module's path; empty when unknown.
    pub path: Name,
    pub kernel: bool,
}

/// One function, as reached through one chain of callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// Always less than this call's own number, except in [`ROOT`].
    pub caller: u32,
    pub function: u32,
}

/// The call above all others. Its function is not a real one.
pub const ROOT: u32 = 0;

#[derive(Debug)]
pub struct CallTree {
    grain: Grain,
    pub functions: Catalog<Function>,
    pub calls: Vec<Call>,
    /// Finds a call again. Without it each stack gets calls of its own, which is several times faster.
    index: Option<FxHashMap<Call, u32>>,
    of_symbol: Memo<SymbolId, u32>,
    of_frame: Memo<FrameId, u32>,
    of_stack: Memo<StackId, u32>,
    unseen: Vec<StackId>,
}

impl Index<u32> for CallTree {
    type Output = Call;

    fn index(&self, call: u32) -> &Call {
        &self.calls[call as usize]
    }
}

impl CallTree {
    /// A tree in which stacks with the same functions share their calls.
    pub fn merging(grain: Grain) -> Self {
        Self { index: Some(FxHashMap::default()), ..Self::new(grain) }
    }

    /// A tree that may hold one path several times, which does no harm to sums by function.
    pub fn new(grain: Grain) -> Self {
        let mut tree = Self {
            grain,
            functions: Catalog::default(),
            calls: vec![Call { caller: ROOT, function: 0 }],
            index: None,
            of_symbol: Memo::default(),
            of_frame: Memo::default(),
            of_stack: Memo::default(),
            unseen: Vec::new(),
        };
        tree.functions.id(&Function { name: NO_STACK.into(), module: UNKNOWN.into(), ..Function::default() });
        tree
    }

    /// Voids the numbers of all calls. Those of functions stay.
    pub fn forget_calls(&mut self) {
        self.calls.truncate(1);
        self.index.iter_mut().for_each(FxHashMap::clear);
        self.of_stack = Memo::default();
    }

    fn number(&mut self, call: Call) -> u32 {
        let mut push = || {
            self.calls.push(call);
            self.calls.len() as u32 - 1
        };
        match &mut self.index {
            Some(index) => *index.entry(call).or_insert_with(push),
            None => push(),
        }
    }

    /// The call at the leaf of `stack`, which is never [`ROOT`].
    #[inline]
    pub fn call(&mut self, tables: &Tables, stack: StackId) -> u32 {
        match *self.of_stack.slot(tables, stack) {
            Some(call) => call,
            None if stack == StackId::EMPTY => self.number(Call { caller: ROOT, function: 0 }),
            None => self.add(tables, stack),
        }
    }

    fn add(&mut self, tables: &Tables, mut stack: StackId) -> u32 {
        let mut call = ROOT;
        while stack != StackId::EMPTY {
            if let Some(known) = *self.of_stack.slot(tables, stack) {
                call = known;
                break;
            }
            self.unseen.push(stack);
            stack = tables[stack].caller;
        }
        while let Some(stack) = self.unseen.pop() {
            let function = self.function(tables, tables[stack].frame);
            if self.grain == Grain::Function || self[call].function != function {
                call = self.number(Call { caller: call, function });
            }
            *self.of_stack.slot(tables, stack) = Some(call);
        }
        call
    }

    fn function(&mut self, tables: &Tables, frame: FrameId) -> u32 {
        let known = match tables[frame].symbol {
            Some(symbol) => self.of_symbol.slot(tables, symbol),
            None => self.of_frame.slot(tables, frame),
        };
        *known.get_or_insert_with(|| {
            let module = tables[frame].module.map(|module| &tables[module]);
            self.functions.id(&Function {
                name: if self.grain == Grain::Function {
                    (*tables.label(frame)).into()
                } else {
                    Name::default()
                },
                module: module.map_or_else(|| UNKNOWN.into(), |module| module.name.clone()),
                path: module.map(|module| module.path.clone()).unwrap_or_default(),
                kernel: module.is_some_and(|module| module.kind == ModuleKind::Kernel),
            })
        })
    }

    /// `call` and those above it, without [`ROOT`].
    pub fn chain(&self, call: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(call), |&call| Some(self[call].caller)).take_while(|&call| call != ROOT)
    }
}
