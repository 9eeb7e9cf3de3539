//! An export that is a folder of files, one of which is the index that makes the others readable.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};

use super::scratch::{self, Scratch};
use super::{existing, folder_of};
use crate::sys::folder::{follow_own_links, hand_over};

pub struct OutputFolder {
    path: PathBuf,
    scratch: Scratch,
    /// The files of an earlier export, if the folder is there already. The folder itself is never removed.
    earlier: Option<Vec<OsString>>,
}

impl OutputFolder {
    /// `path` must be new, empty, or hold just the files of what `is_export` takes for an earlier export.
    pub fn create(path: &Path, is_export: fn(&Path, &[OsString]) -> bool) -> anyhow::Result<Self> {
        let path = &follow_own_links(path)?;
        let earlier = match existing(path)? {
            None => None,
            Some(found) if !found.is_dir() => {
                bail!("this format is a folder, and something else has that name")
            }
            Some(_) => Some(names_in(path)?),
        };
        if let Some(names) = earlier.as_ref().filter(|names| !names.is_empty()) {
            ensure!(is_export(path, names), "the folder holds more than an earlier export; name a new one");
        }
        let scratch = Scratch::new_in(&if earlier.is_some() { path.to_owned() } else { folder_of(path) })?;
        Ok(Self { path: path.to_owned(), scratch, earlier })
    }

    /// Where to write the files.
    pub fn staging(&self) -> &Path {
        self.scratch.path()
    }

    /// Puts the files in their place. Dropping the folder instead leaves no trace.
    pub fn commit(self, index: &str) -> io::Result<()> {
        let mut names = names_in(self.staging())?;
        for name in &names {
            hand_over(File::open(self.staging().join(name))?);
        }
        self.scratch.finish(|staging| {
            let Some(mut earlier) = self.earlier else {
                hand_over(File::open(staging)?);
                return fs::rename(staging, &self.path);
            };
            // The old index goes first and the new one comes last, so no reader finds a mixture.
            earlier.sort_by_key(|name| name != index);
            names.sort_by_key(|name| name == index);
            earlier.iter().try_for_each(|name| fs::remove_file(self.path.join(name)))?;
            names.iter().try_for_each(|name| fs::rename(staging.join(name), self.path.join(name)))
        })
    }
}

/// Leaves out the scratch folder of an export that was killed.
fn names_in(folder: &Path) -> io::Result<Vec<OsString>> {
    let mut names =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| !name.as_encoded_bytes().starts_with(scratch::PREFIX.as_bytes()));
    Ok(names)
}
