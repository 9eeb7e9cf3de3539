//! Which of a ring's events a record is from. Its id should say so, but does not always.
//!
//! When one software occurrence, such as a page fault, fires several events, some kernels (6.12 is one) give
//! all their samples the id and time of the first, even if that one belongs to another tool.

use rustc_hash::FxHashMap;

use super::layout::{Layout, LayoutId};
use crate::model::Timestamp;
use crate::sys::clock;

/// How long a thread's records must stay away from one event before its twin may speak for it.
const CLAIM_NS: u64 = 10_000_000_000;

/// The events that write to one ring.
#[derive(Default)]
pub struct Routes {
    layouts: FxHashMap<u64, LayoutId>,
    /// A thread born while we attach may both inherit events and get its own, and nothing tells which. So
    /// when any was born, each thread is heard only through the first event that speaks for it.
    claims: Option<FxHashMap<(u32, LayoutId), (u64, Timestamp)>>,
    /// The id and time of the last sample of an occurrence, unless it repeated the one before.
    last_occurrence: Option<(u64, Timestamp)>,
    newest: Timestamp,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Route {
    To(LayoutId, Timestamp),
    /// Another record says the same.
    Twin,
}

/// The layout that is `wanted`, if there is just one.
fn sole(layouts: &[Layout], wanted: impl Fn(LayoutId, &Layout) -> bool) -> Option<LayoutId> {
    let mut found = (0..).zip(layouts).filter(|&(id, layout)| wanted(id, layout));
    found.next().filter(|_| found.next().is_none()).map(|(id, _)| id)
}

impl Routes {
    pub fn add(&mut self, id: u64, layout: LayoutId) {
        self.layouts.insert(id, layout);
    }

    pub fn expect_twins(&mut self) {
        self.claims.get_or_insert_default();
    }

    #[inline]
    pub(super) fn layout_of(&self, id: u64) -> Option<LayoutId> {
        self.layouts.get(&id).copied()
    }

    /// `None` when it cannot be told.
    #[inline]
    pub(super) fn route(
        &mut self,
        id: u64,
        time: Timestamp,
        tid: u32,
        is_sample: bool,
        layouts: &[Layout],
    ) -> Option<Route> {
        match self.layout_of(id) {
            Some(layout) if layouts[layout as usize].occurrence.is_none() => {
                Some(self.unless_twin(layout, id, time, tid))
            }
            named if is_sample => self.route_occurrence(named, id, time, tid, layouts),
            _ => None,
        }
    }

    fn route_occurrence(
        &mut self,
        named: Option<LayoutId>,
        id: u64,
        time: Timestamp,
        tid: u32,
        layouts: &[Layout],
    ) -> Option<Route> {
        let repeats = self.last_occurrence == Some((id, time));
        self.last_occurrence = (!repeats).then_some((id, time));
        let layout = named.or_else(|| sole(layouts, |_, layout| layout.occurrence.is_some()))?;
        if repeats {
            let occurrence = layouts[layout as usize].occurrence;
            match sole(layouts, |id, other| id != layout && other.occurrence == occurrence) {
                Some(sibling) => return Some(Route::To(sibling, time)),
                None if self.claims.is_some() => return Some(Route::Twin),
                // A coarse clock gives two occurrences one time.
                None => {}
            }
        }
        if named.is_some() {
            return Some(self.unless_twin(layout, id, time, tid));
        }
        // The other tool's clock may not be ours.
        self.newest = time.min(clock::now()).max(self.newest);
        Some(Route::To(layout, self.newest))
    }

    #[inline]
    fn unless_twin(&mut self, layout: LayoutId, id: u64, time: Timestamp, tid: u32) -> Route {
        self.newest = time;
        let Some(claims) = &mut self.claims else { return Route::To(layout, time) };
        if claims.len() == claims.capacity() {
            claims.retain(|_, (_, last)| time.since(*last) < CLAIM_NS);
            claims.reserve(claims.len());
        }
        let claim = claims.entry((tid, layout)).or_insert((id, time));
        if claim.0 != id && time.since(claim.1) < CLAIM_NS {
            return Route::Twin;
        }
        *claim = (id, time);
        Route::To(layout, time)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Role;
    use super::*;

    /// The routes of samples, each an id and a time, on a ring whose event `10 + n` has layout `n`.
    fn routes(occurrences: &[Option<u64>], samples: &[(u64, u64)]) -> Vec<Option<(LayoutId, u64)>> {
        let layout = |&occurrence| Layout { occurrence, ..Layout::new(Role::SwitchStack) };
        let (layouts, mut routes) = (occurrences.iter().map(layout).collect::<Vec<_>>(), Routes::default());
        (0..layouts.len() as u32).for_each(|layout| routes.add(10 + u64::from(layout), layout));
        let route = |&(id, time)| match routes.route(id, Timestamp(time), 1, true, &layouts)? {
            Route::To(layout, time) => Some((layout, time.0)),
            Route::Twin => panic!("no twins are expected"),
        };
        samples.iter().map(route).collect()
    }

    #[test]
    fn another_tools_id_goes_to_the_only_event_that_can_have_it() {
        let samples = [(10, 50), (99, 60), (99, 7)];
        assert_eq!(routes(&[None, Some(2)], &samples), [(0, 50), (1, 60), (1, 60)].map(Some));
        assert_eq!(routes(&[Some(3), Some(2)], &samples), [Some((0, 50)), None, None]);
    }

    #[test]
    fn a_repeated_id_and_time_goes_to_the_other_event_on_that_occurrence() {
        let samples = [(10, 5), (10, 5), (10, 5), (10, 5), (10, 6), (11, 6)];
        assert_eq!(
            routes(&[Some(3); 2], &samples),
            [(0, 5), (1, 5), (0, 5), (1, 5), (0, 6), (1, 6)].map(Some)
        );
        assert_eq!(routes(&[Some(3), Some(2)], &samples[..2]), [Some((0, 5)); 2]);
    }
}
