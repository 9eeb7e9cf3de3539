//! The strings, mappings, functions and locations that a profile's samples refer to.

use super::proto::{Function, Label, Line, Location, Mapping, Profile};
use crate::export::stacks::cut_label;
use crate::model::{Cut, FrameId, Tables, hex};
use crate::view::calls::Catalog;

/// One frame. Inlined ones share a location with the frame that they are in.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    mapping_id: u64,
    address: u64,
    line: Line,
    inlined: bool,
}

/// Entries get their ids when they are written.
#[derive(Default)]
pub struct Dictionary {
    strings: Catalog<String>,
    mappings: Catalog<Mapping>,
    functions: Catalog<Function>,
    locations: Catalog<Location>,
}

impl Dictionary {
    pub fn new() -> Self {
        let mut dictionary = Self::default();
        dictionary.string("");
        dictionary
    }

    pub fn string(&mut self, text: &str) -> i64 {
        self.strings.id(text).into()
    }

    pub fn text_label(&mut self, key: &str, text: &str) -> Label {
        Label { key: self.string(key), text: self.string(text), number: 0 }
    }

    pub fn number_label(&mut self, key: &str, number: u32) -> Label {
        Label { key: self.string(key), text: 0, number: number.into() }
    }

    pub fn frame(&mut self, tables: &Tables, id: FrameId) -> Frame {
        let frame = &tables[id];
        // Each file is mapped at 0, so addresses are offsets and all processes share their locations.
        let mapping = frame.module.map(|module| Mapping {
            id: 0,
            memory_limit: u64::MAX,
            filename: self.string(&tables[module].path.lossy()),
            build_id: self.string(&hex(&tables[module].build_id)),
            has_functions: true,
        });
        let name = self.string(&tables.label(id));
        let mangled = frame.symbol.map_or(0, |symbol| self.string(&tables[symbol].name.lossy()));
        let function = Function {
            id: 0,
            name,
            // When the two are equal, pprof strips whatever is in brackets from the name.
            system_name: if mangled == name { 0 } else { mangled },
            filename: frame.line.as_ref().map_or(0, |place| self.string(&place.file.lossy())),
        };
        Frame {
            mapping_id: mapping.map_or(0, |mapping| id_of(self.mappings.id(&mapping))),
            address: frame.position.saturating_sub(frame.is_return.into()),
            line: Line {
                function_id: id_of(self.functions.id(&function)),
                line: frame.line.as_ref().map_or(0, |place| place.line.into()),
            },
            inlined: frame.inlined,
        }
    }

    /// The locations of a stack, leaf first.
    pub fn locations(&mut self, frames: &[&Frame], cut: Option<Cut>) -> Vec<u64> {
        let mut ids = Vec::with_capacity(frames.len() + 1);
        for frames in frames.split_inclusive(|frame| !frame.inlined) {
            let &Frame { mapping_id, address, .. } = frames[0];
            let line = frames.iter().map(|frame| frame.line).collect();
            ids.push(id_of(self.locations.id(&Location { id: 0, mapping_id, address, line })));
        }
        if let Some(cut) = cut {
            let function = Function { name: self.string(cut_label(cut)), ..Function::default() };
            let line = vec![Line { function_id: id_of(self.functions.id(&function)), line: 0 }];
            ids.push(id_of(self.locations.id(&Location { line, ..Location::default() })));
        }
        ids
    }

    pub fn into_profile(self) -> Profile {
        let mut profile = Profile {
            mapping: (1..)
                .zip(self.mappings.values().iter().cloned())
                .map(|(id, entry)| Mapping { id, ..entry })
                .collect(),
            function: (1..)
                .zip(self.functions.values().iter().cloned())
                .map(|(id, entry)| Function { id, ..entry })
                .collect(),
            location: (1..)
                .zip(self.locations.values().iter().cloned())
                .map(|(id, entry)| Location { id, ..entry })
                .collect(),
            string_table: self.strings.values().to_vec(),
            ..Profile::default()
        };
        // pprof names the profile after its first mapping, so programs go before libraries and the kernel.
        profile.mapping.sort_by_key(|mapping| {
            let path = &profile.string_table[mapping.filename as usize];
            path.starts_with('[') || path.ends_with(".so") || path.contains(".so.")
        });
        profile
    }
}

fn id_of(number: u32) -> u64 {
    u64::from(number) + 1
}
