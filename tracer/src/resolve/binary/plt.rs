//! Names the stubs through which a binary calls into libraries.
//!
//! Linkers lay stubs out differently, but each jumps through a slot whose relocation names the function.

use anyhow::{Context, Result};
use object::{Endianness, elf};
use rustc_hash::FxHashMap;

use super::elf::{Elf, Section, array_in, string_at};
use crate::model::Name;
use crate::resolve::unwind::Arch;

#[derive(Clone)]
pub enum Target {
    Named(Name),
    /// The function at this address chooses the target at start-up.
    ChosenBy(u64),
}

#[derive(Default)]
pub struct Stubs {
    /// By the stub's address.
    targets: FxHashMap<u64, Target>,
}

/// The section of stubs that holds `address`.
pub fn section_at(file: &Elf, address: u64) -> Option<&Section> {
    sections(file).find(|section| section.extent.addresses().contains(&address))
}

/// The address of the stub that holds `address`.
pub fn stub_at(section: &Section, address: u64) -> u64 {
    address - (address - section.extent.address) % stub_size(section)
}

fn sections(file: &Elf) -> impl Iterator<Item = &Section> {
    [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter().filter_map(|name| file.section(name))
}

fn stub_size(section: &Section) -> u64 {
    // A static program's stubs are short too, and only their total size can show it.
    if section.entry_size == 8 || !section.extent.size.is_multiple_of(16) { 8 } else { 16 }
}

impl Stubs {
    pub fn read(file: &Elf) -> Result<Self> {
        let Some(arch) = Arch::of_machine(file.machine).filter(|_| file.is_64) else {
            return Ok(Self::default());
        };
        let mut stubs_by_slot = FxHashMap::default();
        for section in sections(file) {
            let (code, size) = (file.read_section(section)?, stub_size(section) as usize);
            for (stub, address) in code.chunks_exact(size).zip(section.extent.addresses().step_by(size)) {
                stubs_by_slot.extend((arch.plt_slot)(stub, address).map(|slot| (slot, address)));
            }
        }
        let (symbols, strings) = match file.section(".dynsym") {
            Some(table) => {
                let strings = file.sections.get(table.link).context("its symbols have no names")?;
                (file.read_section(table)?, file.read_section(strings)?)
            }
            None => Default::default(),
        };
        let symbols = array_in::<elf::Sym64<Endianness>>(&symbols);
        let mut targets = FxHashMap::default();
        for section in [".rela.plt", ".rela.dyn"].into_iter().filter_map(|name| file.section(name)) {
            for relocation in array_in::<elf::Rela64<Endianness>>(&file.read_section(section)?) {
                let Some(stub) = stubs_by_slot.remove(&relocation.r_offset.get(file.endian)) else {
                    continue;
                };
                let target = match relocation.r_sym(file.endian, false) as usize {
                    0 => Some(Target::ChosenBy(relocation.r_addend.get(file.endian) as u64)),
                    index => (symbols.get(index)).map(|symbol| {
                        Target::Named(string_at(&strings, symbol.st_name.get(file.endian)).into())
                    }),
                };
                targets.extend(target.map(|target| (stub, target)));
            }
        }
        Ok(Self { targets })
    }

    pub fn target(&self, stub: u64) -> Option<&Target> {
        self.targets.get(&stub)
    }
}
