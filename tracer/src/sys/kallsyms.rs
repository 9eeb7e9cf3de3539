//! The lines of /proc/kallsyms.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

/// One line: `ffffffffc0a01000 t ext4_read_folio\t[ext4]`.
pub struct Line<'a> {
    pub address: u64,
    pub name: &'a [u8],
    pub kind: u8,
    /// With its brackets; empty for the core kernel.
    pub module: &'a [u8],
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let (address, [b' ', kind, b' ', rest @ ..]) = line.split_at(memchr::memchr(b' ', line)?) else {
            return None;
        };
        let address = u64::from_str_radix(str::from_utf8(address).ok()?, 16).ok()?;
        let (name, module) = rest.split_at(memchr::memchr(b'\t', rest).unwrap_or(rest.len()));
        Some(Self { address, name: name.trim_ascii_end(), kind: *kind, module: module.trim_ascii() })
    }
}

/// The first thing that `pick` makes of a line within the first `most_bytes`.
pub fn find<T>(most_bytes: u64, mut pick: impl FnMut(Line<'_>) -> Option<T>) -> io::Result<Option<T>> {
    let lines = BufReader::new(File::open("/proc/kallsyms")?.take(most_bytes)).split(b'\n');
    Ok(lines.map_while(Result::ok).find_map(|line| pick(Line::parse(&line)?)))
}
