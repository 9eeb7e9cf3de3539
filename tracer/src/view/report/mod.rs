//! `report`: where each event's samples fall, and what is missing from them.

mod causes;
mod json;
mod profile;
mod row;
#[cfg(test)]
mod tests;
mod text;
mod threads;
mod tree;

use rustc_hash::FxHashMap;

use causes::Causes;
use profile::Profile;
use row::Row;
use threads::{ThreadTime, Threads};

use super::{Hints, Summary};
use crate::model::{HostId, Mode, Source, Timestamp};

/// What tells rows apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    #[value(aliases = ["sym", "function"])]
    Symbol,
    Dso,
    Comm,
    Pid,
    Tid,
    Cpu,
    Host,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub keys: Vec<Key>,
    /// A tree is ranked so in any case.
    pub by_total: bool,
    pub tree: bool,
    /// The most rows of a table, or paths of a tree. Not 0.
    pub rows: Option<usize>,
}

/// The rows of one event. A flat listing holds them all, since those of two events may yet be joined.
struct Listing {
    rows: Vec<Row>,
    left_out: usize,
}

pub struct Report {
    summary: Summary,
    causes: Causes,
    hints: Hints,
    has_several_processes: bool,
    options: Options,
    /// One for each event.
    listings: Vec<Listing>,
    /// Empty without an event of waits.
    threads: Vec<ThreadTime>,
}

impl Report {
    pub fn read(source: &mut dyn Source, origin: Timestamp, mut options: Options) -> anyhow::Result<Self> {
        let description = &source.description().clone();
        // Two machines use the same numbers for different things.
        if description.hosts.len() > 1
            && options.keys.iter().any(|key| [Key::Pid, Key::Tid, Key::Cpu].contains(key))
        {
            options.keys.push(Key::Host);
        }
        let mut profile = Profile::new(description, &options.keys, options.tree);
        let mut threads = Threads::new(description);
        let (mut causes, mut hints) = (Causes::default(), Hints::default());
        let summary = Summary::read(source, origin, |batch| {
            causes.add(description, batch);
            hints.add(description, batch);
            profile.add(batch);
            threads.iter_mut().for_each(|threads| threads.add(batch));
        })?;
        let listings = if options.tree {
            summary
                .description
                .events_with_ids()
                .map(|(id, _)| tree::listing(&profile, id, options.rows))
                .collect()
        } else {
            profile.rows(options.by_total).into_iter().map(|rows| Listing { rows, left_out: 0 }).collect()
        };
        let threads = threads.map(Threads::finish).unwrap_or_default();
        Ok(Self {
            summary,
            causes,
            hints,
            has_several_processes: profile.has_several_processes,
            options,
            listings,
            threads,
        })
    }

    fn notes(&self) -> Vec<String> {
        let causes = self.causes.sentences(self.summary.origin);
        let hints = self.hints.sentences().chain(self.on_processes());
        self.summary.missing().into_iter().chain(causes).chain(hints).collect()
    }

    /// How to tell processes apart, if the rows do not.
    fn on_processes(&self) -> Option<String> {
        if self.has_several_processes && self.options.keys == [Key::Symbol] {
            return Some("the samples are of several processes; `--sort pid` gives the share of each".into());
        }
        let groups = || self.listings.iter().flat_map(|listing| self.shown(listing).0).map(|row| &row.group);
        if self.summary.description.mode == Mode::Imported || groups().any(|it| it.command_line.is_some()) {
            return None;
        }
        let mut pids = FxHashMap::default();
        let mut named = groups().filter_map(|group| group.comm.as_ref().zip(group.pid));
        let (comm, _) = named.find(|&(comm, pid)| *pids.entry(comm).or_insert(pid) != pid)?;
        Some(format!(
            "several processes are named {}; `tracer record --command-lines` tells them apart",
            comm.lossy()
        ))
    }

    /// The rows to show, and how many that leaves out.
    fn first<'a, T>(&self, rows: &'a [T]) -> (&'a [T], usize) {
        let shown = rows.len().min(self.options.rows.unwrap_or(usize::MAX));
        (&rows[..shown], rows.len() - shown)
    }

    fn shown<'a>(&self, listing: &'a Listing) -> (&'a [Row], usize) {
        if self.options.tree { (&listing.rows, listing.left_out) } else { self.first(&listing.rows) }
    }

    fn host_name(&self, host: HostId) -> String {
        let host = self.summary.description.hosts.get(usize::from(host.0));
        host.map(|host| host.name.lossy().into_owned()).unwrap_or_default()
    }
}
