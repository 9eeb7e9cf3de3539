//! Where an export goes. It is private, appears only when it is whole, and never takes the place of its input.

mod file;
mod folder;
mod scratch;

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;

pub use file::OutputFile;
pub use folder::OutputFolder;

/// Fails if writing `output` would touch `input`. Either may be a file, a folder, a link, or `-`.
pub fn check_apart(input: &Path, output: &Path) -> anyhow::Result<()> {
    let read = identities(input, io::stdin());
    let mut touched = identities(output, io::stdout());
    // An existing file may be anywhere below an input folder.
    if let Some(file) = fs::canonicalize(output).ok().filter(|file| file.is_file()) {
        touched.extend(file.ancestors().flat_map(fs::metadata).map(|folder| identity(&folder)));
    }
    ensure!(
        !touched.iter().any(|written| read.contains(written)),
        "cannot write {}: that would overwrite the recording that is being read; choose another name",
        output.display()
    );
    Ok(())
}

/// The file or folder at `path`, and what is in that folder. Pipes and devices hold nothing to overwrite.
fn identities(path: &Path, standard: impl AsFd) -> Vec<(u64, u64)> {
    let mut found = Vec::new();
    if is_standard(path) {
        found.push(duplicate(standard).and_then(|file| file.metadata()));
    } else {
        found.push(fs::metadata(path));
        found.extend(fs::read_dir(path).into_iter().flatten().map(|entry| fs::metadata(entry?.path())));
    }
    found.iter().flatten().filter(|found| found.is_file() || found.is_dir()).map(identity).collect()
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

/// What is at `path`, if anything, through links.
fn existing(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

fn folder_of(path: &Path) -> PathBuf {
    Path::new(".").join(path.parent().unwrap_or(path))
}
