//! Reading the `MODS`, `SYMS`, `THRD` and `MAPS` sections into tables.

use super::Scope;
use crate::format::Malformed;
use crate::format::wire::{Cursor, index, narrow, offset};
use crate::model::{
    Address, FileOffset, HostId, Mapping, Module, ModuleId, ModuleKind, Name, Pid, Space, SpaceId, Symbol,
    Tables, Thread, Tid,
};

pub fn modules(mut input: Cursor<'_>, tables: &mut Tables, scope: &mut Scope<'_>) -> Result<(), Malformed> {
    let kinds = [ModuleKind::File, ModuleKind::Jit, ModuleKind::Kernel];
    while !input.is_empty() {
        scope.budget.entry()?;
        tables.push_module(Module {
            kind: scope.unknowns.or(&kinds, input.varint()?, "a kind of module", ModuleKind::Jit),
            instance: input.narrow()?,
            path: input.bytes()?.into(),
            name: input.bytes()?.into(),
            build_id: input.bytes()?.to_vec(),
        });
    }
    Ok(())
}

fn module(input: &mut Cursor<'_>, tables: &Tables) -> Result<ModuleId, Malformed> {
    index(input.varint()?, tables.modules().len()).map(ModuleId)
}

pub fn symbols(mut section: Cursor<'_>, tables: &mut Tables, scope: &mut Scope<'_>) -> Result<(), Malformed> {
    if section.is_empty() {
        return Ok(());
    }
    let (mut names, mut input) = (section.nested()?, section.nested()?);
    let mut start = 0;
    while !input.is_empty() {
        scope.budget.entry()?;
        let module = module(&mut input, tables)?;
        start = offset(start, input.varint()?);
        tables.push_symbol(Symbol::new(module, start, names.take(input.narrow()?)?.into()));
    }
    Ok(())
}

pub fn threads(mut input: Cursor<'_>, tables: &mut Tables, scope: &mut Scope<'_>) -> Result<(), Malformed> {
    let mut pid = 0;
    while !input.is_empty() {
        scope.budget.entry()?;
        pid = offset(pid, input.varint()?);
        let tid = offset(pid, input.varint()?);
        let spaces = tables.spaces().len();
        let space = match index(input.varint()?, spaces + 1)? {
            0 => scope.budget.entry().map(|()| tables.push_space(Space::default()))?,
            back => SpaceId(spaces as u32 - back),
        };
        tables.push_thread(Thread {
            pid: Pid(narrow(pid)?),
            tid: Tid(narrow(tid)?),
            space,
            host: HostId(index(input.varint()?, scope.hosts)? as u16),
            comm: input.bytes()?.into(),
            uid: input.optional()?,
            cgroup: input.optional_bytes()?.map(Name::from),
        });
    }
    Ok(())
}

pub fn mappings(mut input: Cursor<'_>, tables: &mut Tables, scope: &mut Scope<'_>) -> Result<(), Malformed> {
    let mut start = 0;
    while !input.is_empty() {
        let space = SpaceId(index(input.varint()?, tables.spaces().len())?);
        for _ in 0..input.varint()? {
            scope.budget.entry()?;
            let module = module(&mut input, tables)?;
            let [len, file_offset] = [input.varint()?, input.varint()?].map(|pages| pages.rotate_left(12));
            start = offset(start, input.varint()?);
            let (start, offset) = (Address(start.rotate_left(12)), FileOffset(file_offset));
            tables.push_mapping(space, Mapping { module, start, len, offset });
        }
    }
    Ok(())
}
