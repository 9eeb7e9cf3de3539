//! Numbers that a later version has given a meaning.

use std::collections::BTreeSet;

/// The kinds of value that were met and not understood.
#[derive(Clone, Debug, Default)]
pub struct Unknowns(BTreeSet<&'static str>);

impl Unknowns {
    /// The value that `number` stands for, out of `all`.
    #[inline]
    pub(in crate::format) fn get<T: Copy>(
        &mut self,
        all: &[T],
        number: u64,
        what: &'static str,
    ) -> Option<T> {
        let value = usize::try_from(number).ok().and_then(|number| all.get(number)).copied();
        if value.is_none() {
            self.note(what);
        }
        value
    }

    #[inline]
    pub(in crate::format) fn or<T: Copy>(
        &mut self,
        all: &[T],
        number: u64,
        what: &'static str,
        nearest: T,
    ) -> T {
        self.get(all, number, what).unwrap_or(nearest)
    }

    #[cold]
    fn note(&mut self, what: &'static str) {
        self.0.insert(what);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|what| format!("the recording has {what} that only a newer tracer can show"))
    }
}
