//! What placing a probe needs from an ELF file: its functions, their code, and their offsets in the file.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use object::read::ReadCache;
use object::{Architecture, Object, ObjectSegment, ObjectSymbol, SymbolFlags, SymbolKind, elf};

use crate::model::FileOffset;

/// A symbol in code. Addresses are those that the binary was linked at.
#[derive(Clone, Debug)]
pub struct Function {
    /// Without its version.
    pub name: String,
    pub extent: Range<u64>,
    /// An IFUNC: code that picks the real function when the binary is loaded.
    pub is_resolver: bool,
}

pub struct Binary {
    pub path: PathBuf,
    pub architecture: Architecture,
    pub functions: Vec<Function>,
    /// The names that it takes from libraries.
    pub imports: Vec<String>,
    /// Whether there were more symbols than the exported ones.
    pub has_symtab: bool,
    /// The addresses of each loaded part of the file, with its offset.
    segments: Vec<(Range<u64>, u64)>,
}

fn open(path: &Path) -> anyhow::Result<ReadCache<File>> {
    // Opening a FIFO would wait for ever.
    ensure!(path.metadata()?.is_file(), "it is not a file");
    Ok(ReadCache::new(File::open(path)?))
}

impl Binary {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        Self::read(path).with_context(|| format!("cannot probe {}", path.display()))
    }

    fn read(path: &Path) -> anyhow::Result<Self> {
        let data = open(path)?;
        let elf = object::File::parse(&data).ok().context("it is not an ELF program or library")?;
        let segments = elf.segments().map(|segment| {
            let (offset, len) = segment.file_range();
            (segment.address()..segment.address().saturating_add(len), offset)
        });
        let mut binary = Self {
            path: path.into(),
            architecture: elf.architecture(),
            functions: Vec::new(),
            imports: Vec::new(),
            has_symtab: false,
            segments: segments.collect(),
        };
        binary.add_symbols(&elf);
        if !binary.has_symtab
            && let Ok(Some([first, rest @ ..])) = elf.build_id()
        {
            let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
            if let Ok(data) = open(format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug").as_ref())
                && let Ok(debug) = object::File::parse(&data)
            {
                binary.add_symbols(&debug);
            }
        }
        Ok(binary)
    }

    fn add_symbols<'d>(&mut self, elf: &impl Object<'d>) {
        self.has_symtab |= elf.symbols().next().is_some();
        for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
            let name = symbol.name().unwrap_or_default().split('@').next().unwrap_or_default().to_owned();
            if symbol.is_undefined() {
                self.imports.push(name);
            } else if symbol.kind() == SymbolKind::Text && !name.is_empty() {
                let is_resolver = matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info & 0xf == elf::STT_GNU_IFUNC);
                let extent = symbol.address()..symbol.address().saturating_add(symbol.size());
                self.functions.push(Function { name, extent, is_resolver });
            }
        }
    }

    pub fn offset(&self, address: u64) -> anyhow::Result<FileOffset> {
        let segment = self.segments.iter().find(|(addresses, _)| addresses.contains(&address));
        let offset = segment.and_then(|(addresses, offset)| offset.checked_add(address - addresses.start));
        offset.map(FileOffset).with_context(|| format!("{} has no code at {address:#x}", self.path.display()))
    }
}
