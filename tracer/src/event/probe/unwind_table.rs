//! What `.eh_frame` tells about code, even in a stripped binary: where functions end, and how deep the stack is.

use std::ops::Range;

use gimli::{
    AArch64, BaseAddresses, CfaRule, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian,
    UnwindContext, UnwindSection, X86_64,
};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub struct UnwindTable<'a> {
    section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
}

/// The table's entry for one function.
pub struct Entry<'t, 'a> {
    table: &'t UnwindTable<'a>,
    entry: FrameDescriptionEntry<Bytes<'a>>,
}

impl<'a> UnwindTable<'a> {
    pub fn new(bytes: &'a [u8], address: u64) -> Self {
        Self {
            section: EhFrame::new(bytes, LittleEndian),
            bases: BaseAddresses::default().set_eh_frame(address),
        }
    }

    pub fn entry(&self, address: u64) -> Option<Entry<'_, 'a>> {
        let entry = self.section.fde_for_address(&self.bases, address, EhFrame::cie_from_offset).ok()?;
        Some(Entry { table: self, entry })
    }
}

impl Entry<'_, '_> {
    pub fn extent(&self) -> Range<u64> {
        self.entry.initial_address()..self.entry.end_address()
    }

    /// Whether the function is known to hold a stack frame when it gets to `address`.
    pub fn has_frame_at(&self, address: u64) -> bool {
        let mut context = UnwindContext::new();
        let row =
            self.entry.unwind_info_for_address(&self.table.section, &self.table.bases, &mut context, address);
        row.is_ok_and(|row| match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                ![(X86_64::RSP, 8), (AArch64::SP, 0)].contains(&(register, offset))
            }
            CfaRule::Expression(_) => true,
        })
    }
}
