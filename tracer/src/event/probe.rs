//! Uprobes and kprobes, opened through their PMUs so that nothing is left behind in tracefs.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, anyhow};

use super::binary::Binary;
use super::mistake::Mistake;
use super::pmu::Pmus;
use super::syntax::{self, Term};
use super::{EventSpec, Probe, locate, symbol};
use crate::model::{EventKind, FileOffset};

/// A probe of the PMU `pmu`, as yet without its place.
fn unplaced(pmus: &Pmus, pmu: &str, name: String, on_return: bool) -> anyhow::Result<EventSpec> {
    let option = format!("CONFIG_{}_EVENTS", pmu.to_uppercase());
    let pmu =
        pmus.get(pmu).with_context(|| format!("this kernel has no {pmu}s: it was built without {option}"))?;
    let mut spec = EventSpec::new(name, EventKind::Probe, pmu.perf_type, 0);
    if on_return {
        let set = pmu.set(&mut spec, Term { key: "retprobe", value: None });
        set.map_err(|_| anyhow!("this kernel has no return probes"))?;
    }
    Ok(spec)
}

fn blaming<'a>(part: &'a str) -> impl Fn(anyhow::Error) -> Mistake<'a> {
    move |error| Mistake::at(part, format!("{error:#}"))
}

pub fn kernel<'a>(pmus: &Pmus, symbol: &'a str, on_return: bool) -> Result<EventSpec, Mistake<'a>> {
    let name = format!("{}:{symbol}", if on_return { "kretprobe" } else { "kprobe" });
    let mut spec = unplaced(pmus, "kprobe", name, on_return).map_err(blaming(symbol))?;
    let is_name =
        !symbol.is_empty() && symbol.chars().all(|c| c.is_ascii_alphanumeric() || "_.:".contains(c));
    let name = CString::new(symbol).ok().filter(|_| is_name);
    let form = || Mistake::at(symbol, "expected a kernel function, as in kprobe:vfs_read");
    spec.probe = Some(Probe::Kernel { symbol: name.ok_or_else(form)? });
    Ok(spec)
}

pub fn user<'a>(
    pmus: &Pmus,
    binary: &'a str,
    place: &'a str,
    on_return: bool,
) -> Result<Vec<EventSpec>, Mistake<'a>> {
    let name = format!("{}:{binary}:{place}", if on_return { "uretprobe" } else { "uprobe" });
    let spec = unplaced(pmus, "uprobe", name, on_return).map_err(blaming(binary))?;
    let binaries = open_all(binary).map_err(blaming(binary))?;
    let specs = in_any(&binaries, |binary| {
        offsets(binary, place)?.into_iter().map(|offset| placed(&spec, binary, offset)).collect()
    });
    let specs = specs.map_err(blaming(place))?;
    if on_return {
        log::warn!(
            "{} replaces return addresses: a C++ exception that passes through the function aborts the \
             program, Go programs may crash, and stacks taken inside it are cut",
            spec.event.name
        );
    }
    Ok(specs)
}

fn placed(spec: &EventSpec, binary: &Binary, offset: FileOffset) -> anyhow::Result<EventSpec> {
    let path = CString::new(binary.path.as_os_str().as_bytes())?;
    Ok(EventSpec { probe: Some(Probe::User { path, offset }), ..spec.clone() })
}

fn open_all(name: &str) -> anyhow::Result<Vec<Binary>> {
    in_any(locate::files(name)?, |path| Ok(vec![Binary::open(&path)?]))
}

/// What `find` gives for all the versions of a library. An error counts only if it finds nothing in any.
fn in_any<V, T>(
    versions: impl IntoIterator<Item = V>,
    find: impl Fn(V) -> anyhow::Result<Vec<T>>,
) -> anyhow::Result<Vec<T>> {
    let (mut found, mut first_error) = (Vec::new(), None);
    for version in versions {
        match find(version) {
            Ok(more) => found.extend(more),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    first_error.filter(|_| found.is_empty()).map_or(Ok(found), Err)
}

fn offsets(binary: &Binary, place: &str) -> anyhow::Result<Vec<FileOffset>> {
    if let Some(offset) = syntax::number(place) {
        return Ok(vec![FileOffset(offset)]);
    }
    symbol::find(binary, place)?.iter().map(|function| binary.offset(function.extent.start)).collect()
}
