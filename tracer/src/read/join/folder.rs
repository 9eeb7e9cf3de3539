//! Opening a `--split-cpus` folder.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, ensure};

use super::{Input, Joined, Terms};
use crate::format::{part_cpu, part_name};
use crate::model::{Damage, Description, Source};
use crate::read::native::{Native, Threads};

/// A file that cannot be opened is damage, as long as another can.
pub fn open_folder(folder: &Path) -> anyhow::Result<Box<dyn Source>> {
    let mut cpus = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        cpus.extend(part_cpu(&entry?.file_name()));
    }
    let mut description: Option<Description> = None;
    let (mut inputs, mut failures) = (Vec::new(), Vec::new());
    for name in cpus.iter().copied().map(part_name) {
        match open_part(&folder.join(&name)) {
            Ok(part) => {
                let first = description.get_or_insert_with(|| part.description().clone());
                ensure!(
                    first == part.description(),
                    "{name} is from another recording than the files beside it"
                );
                inputs.push(Input::new(name, Box::new(part), Terms::unchanged(first)));
            }
            Err(error) => failures.push(format!("{name} cannot be read ({error})")),
        }
    }
    let description = description.with_context(|| {
        failures
            .first()
            .cloned()
            .unwrap_or("it is a folder, and not one that --split-cpus wrote; name a file".into())
    })?;
    let absent = description.hosts.iter().flat_map(|host| &host.cpus).filter(|cpu| !cpus.contains(cpu));
    failures.extend(absent.map(|&cpu| format!("{} is missing", part_name(cpu))));
    let from = description.start.monotonic;
    let absent = failures.into_iter().map(|cause| Damage { cause, bytes: 0..0, from, to: None }).collect();
    Ok(Box::new(Joined::new(description, inputs, absent)))
}

fn open_part(path: &Path) -> anyhow::Result<Native> {
    let metadata = fs::metadata(path)?;
    ensure!(metadata.is_file(), "it is not a regular file");
    Native::new(Box::new(File::open(path)?), Some(metadata.len()), Threads::One)
}
