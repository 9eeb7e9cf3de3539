//! Working something out once for each table entry, not once for each sample.

use std::marker::PhantomData;

use super::{TableId, Tables};

/// A value for each id. It forgets them all when the tables' epoch changes.
#[derive(Debug)]
pub struct Memo<I, T> {
    epoch: u64,
    values: Vec<Option<T>>,
    ids: PhantomData<I>,
}

impl<I, T> Default for Memo<I, T> {
    fn default() -> Self {
        Self { epoch: 0, values: Vec::new(), ids: PhantomData }
    }
}

impl<I: TableId, T> Memo<I, T> {
    #[inline]
    pub fn slot(&mut self, tables: &Tables, id: I) -> &mut Option<T> {
        if self.epoch != tables.epoch() {
            self.epoch = tables.epoch();
            self.values.clear();
        }
        if self.values.len() <= id.index() {
            self.values.resize_with(id.index() + 1, || None);
        }
        &mut self.values[id.index()]
    }

    #[inline]
    pub fn get_or_insert_with(&mut self, tables: &Tables, id: I, make: impl FnOnce() -> T) -> &mut T {
        self.slot(tables, id).get_or_insert_with(make)
    }
}
