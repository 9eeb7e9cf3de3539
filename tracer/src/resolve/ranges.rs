//! Address ranges that do not overlap, where a new range replaces whatever it covers.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Debug)]
pub struct RangeMap<T> {
    /// The end and the value, by start.
    ranges: BTreeMap<u64, (u64, T)>,
}

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self { ranges: BTreeMap::new() }
    }
}

impl<T: Clone> RangeMap<T> {
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn len(&self) -> usize {
        self.ranges.len()
    }

    #[inline]
    pub fn get(&self, address: u64) -> Option<&T> {
        self.entry(address).map(|(_, value)| value)
    }

    #[inline]
    pub fn entry(&self, address: u64) -> Option<(Range<u64>, &T)> {
        let (&start, (end, value)) = self.ranges.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, value))
    }

    pub fn insert(&mut self, range: Range<u64>, value: T) {
        if !range.is_empty() {
            self.remove(range.clone());
            self.ranges.insert(range.start, (range.end, value));
        }
    }

    /// Empties `range` and returns the pieces that were in it. What sticks out on either side stays.
    pub fn remove(&mut self, range: Range<u64>) -> Vec<(Range<u64>, T)> {
        let mut removed = Vec::new();
        while !range.is_empty()
            && let Some((&start, &(end, _))) = self.ranges.range(..range.end).next_back()
            && end > range.start
            && let Some((_, value)) = self.ranges.remove(&start)
        {
            if start < range.start {
                self.ranges.insert(start, (range.start, value.clone()));
            }
            if end > range.end {
                self.ranges.insert(range.end, (end, value.clone()));
            }
            removed.push((start.max(range.start)..end.min(range.end), value));
        }
        removed
    }
}
