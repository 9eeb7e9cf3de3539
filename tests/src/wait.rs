//! Waiting for a condition, so that no test depends on how fast the machine is.

use std::thread;
use std::time::{Duration, Instant};

/// Only a hang takes this long, even on a loaded or emulated machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

pub(crate) fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || start.elapsed() > limit {
            return found;
        }
        thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}

/// Calls `probe` until it gives something. The test fails, naming `what`, if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(PATIENCE, probe) else { panic!("waited {PATIENCE:?} in vain: {what}") };
    found
}

/// Calls `condition` until it holds. The test fails, naming `what`, if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
