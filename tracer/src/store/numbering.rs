//! The names of rotated files and of snapshots.

use std::ffi::OsString;

use anyhow::Context;

use super::place::Place;

/// `FILE.1`, `FILE.2`, ..., going on from the last that an earlier run left.
pub struct Numbering {
    base: Place,
    last: u64,
}

impl Numbering {
    pub fn new(base: Place) -> anyhow::Result<Self> {
        let prefix = base.with_suffix("").name;
        let number = |name: &OsString| {
            let digits = name.as_encoded_bytes().strip_prefix(prefix.as_encoded_bytes())?;
            str::from_utf8(digits).ok()?.parse::<u32>().ok()
        };
        let last = base.folder.names().context(base.cannot_write())?.iter().filter_map(number).max();
        if let Some(last) = last {
            let earlier = base.with_suffix(&last.to_string()).path();
            log::info!(
                "{} is from an earlier run and stays; numbering goes on from there",
                earlier.display()
            );
        }
        Ok(Self { base, last: last.map_or(0, u64::from) })
    }

    pub fn next(&mut self) -> Place {
        self.last += 1;
        self.base.with_suffix(&self.last.to_string())
    }
}
