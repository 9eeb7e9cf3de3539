//! Stacks in the profile, where each track has a table of its own.

use std::sync::Arc;

use fxprof_processed_profile::debugid::DebugId;
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, Frame, FrameFlags, FrameInfo, LibraryHandle, LibraryInfo, Profile,
    StackHandle, Symbol, SymbolTable, ThreadHandle,
};
use rustc_hash::FxHashMap;

use crate::export::stacks::{Node, StackTree, cut_label, label};
use crate::model::{Cut, Module, ModuleKind, Sample, Tables, hex};

#[derive(Clone, PartialEq, Eq, Hash)]
struct Function {
    name: String,
    module: Option<Module>,
    inlined: bool,
}

pub struct Stacks {
    lines: bool,
    /// For user, generated, kernel and inlined code.
    categories: [CategoryHandle; 4],
    tree: StackTree<Function>,
    libraries: FxHashMap<Module, LibraryHandle>,
    handles: FxHashMap<(ThreadHandle, Option<Cut>, Node), Option<StackHandle>>,
}

impl Stacks {
    pub fn new(profile: &mut Profile, lines: bool) -> Self {
        let categories = [
            ("User", CategoryColor::Yellow),
            ("JIT", CategoryColor::Green),
            ("Kernel", CategoryColor::Orange),
            ("Inlined", CategoryColor::LightBlue),
        ];
        Self {
            lines,
            categories: categories.map(|(name, colour)| profile.add_category(name, colour)),
            tree: StackTree::new(),
            libraries: FxHashMap::default(),
            handles: FxHashMap::default(),
        }
    }

    pub fn of(
        &mut self,
        profile: &mut Profile,
        track: ThreadHandle,
        tables: &Tables,
        sample: &Sample,
    ) -> Option<StackHandle> {
        let node = self.tree.add(tables, sample.stack, |id| Function {
            name: label(tables, id, self.lines),
            module: tables[id].module.map(|module| Module { instance: 0, ..tables[module].clone() }),
            inlined: tables[id].inlined,
        });
        if let Some(&handle) = self.handles.get(&(track, sample.cut, node)) {
            return handle;
        }
        let mut handle = None;
        let mut push = |profile: &mut Profile, frame, category: CategoryHandle| {
            let info = FrameInfo { frame, category_pair: category.into(), flags: FrameFlags::empty() };
            let frame = profile.intern_frame(track, info);
            handle = Some(profile.intern_stack(track, handle, frame));
        };
        if let Some(cut) = sample.cut {
            let frame = Frame::Label(profile.intern_string(cut_label(cut)));
            push(profile, frame, CategoryHandle::OTHER);
        }
        for number in Vec::from_iter(self.tree.walk(node)).into_iter().rev() {
            let (frame, category) = self.frame(profile, number);
            push(profile, frame, category);
        }
        self.handles.insert((track, sample.cut, node), handle);
        handle
    }

    /// The library ties a function to its binary only by looking an address up, and has one name for each address,
    /// whereas inlined functions share theirs. So a function's number serves as its address, in a table of one.
    fn frame(&mut self, profile: &mut Profile, number: u32) -> (Frame, CategoryHandle) {
        let Function { name, module, inlined } = &self.tree.frames()[number];
        let Some(module) = module else {
            return (Frame::Label(profile.intern_string(name)), CategoryHandle::OTHER);
        };
        let library =
            *self.libraries.entry(module.clone()).or_insert_with(|| profile.add_lib(library(module)));
        let symbol = Symbol { address: number, size: None, name: name.clone() };
        profile.set_lib_symbol_table(library, Arc::new(SymbolTable::new(vec![symbol])));
        let [user, jit, kernel, inline] = self.categories;
        let category = match module.kind {
            ModuleKind::Kernel => kernel,
            ModuleKind::Jit => jit,
            ModuleKind::File if *inlined => inline,
            ModuleKind::File => user,
        };
        (Frame::RelativeAddressFromInstructionPointer(library, number), category)
    }
}

/// It has no debug id, so that no symbol server is asked about addresses that are not real.
fn library(module: &Module) -> LibraryInfo {
    let (name, path) = (module.name.lossy().into_owned(), module.path.lossy().into_owned());
    LibraryInfo {
        debug_name: name.clone(),
        debug_path: path.clone(),
        name,
        path,
        debug_id: DebugId::nil(),
        code_id: (!module.build_id.is_empty()).then(|| hex(&module.build_id)),
        arch: None,
        symbol_table: None,
    }
}
