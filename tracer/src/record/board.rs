//! How the recording stands, for the live line and `tracer ctl`.

use std::sync::{Arc, Mutex, MutexGuard};

use super::recorder::State;
use crate::model::{Tally, Timestamp};
use crate::store::Progress;
use crate::sys;

#[derive(Clone, Default)]
pub struct Status {
    pub state: State,
    pub duration_ns: u64,
    pub total: Tally,
    pub progress: Progress,
    /// When each snapshot was triggered. The files of those that are whole are in `progress`, in this order.
    pub causes: Vec<Timestamp>,
    /// How it went, once the last file is closed.
    pub ending: Option<Result<(), String>>,
}

#[derive(Clone, Default)]
pub struct Board(Arc<Mutex<Status>>);

impl Board {
    pub fn lock(&self) -> MutexGuard<'_, Status> {
        sys::lock(&self.0)
    }

    pub fn read(&self) -> Status {
        self.lock().clone()
    }
}
