//! The clock that the kernel stamps records with.

use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

use crate::model::{ClockPair, Timestamp};

/// What a time namespace adds to `CLOCK_MONOTONIC`. Perf and BPF timestamps do not have it.
static NAMESPACE_OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let monotonic = offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
    let parts = monotonic.split_whitespace().map(|part| part.parse::<i64>().unwrap_or(0));
    parts.zip([1_000_000_000, 1]).map(|(part, nanos)| part * nanos).sum()
});

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn now() -> Timestamp {
    let offset = *NAMESPACE_OFFSET;
    Timestamp(read(ClockId::Monotonic).wrapping_add_signed(-offset))
}

pub fn both() -> ClockPair {
    ClockPair { monotonic: now(), unix_ns: read(ClockId::Realtime) }
}
