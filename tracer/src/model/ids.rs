//! Numbers that must not be mistaken for each other.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

macro_rules! number {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

number! {
    /// A process, in the recorder's pid namespace. 0 is the idle task or one that is not visible there.
    Pid(u32);
    /// A thread, in the recorder's pid namespace.
    Tid(u32);
    Cpu(u32);
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    Timestamp(u64);
    /// An address in a running process or in the kernel.
    Address(u64);
    /// A position in a mapped file.
    FileOffset(u64);
    /// An index into [`super::Description::events`].
    EventId(u16);
    /// An index into [`super::Description::hosts`].
    HostId(u16);
}

impl EventId {
    pub fn index(self) -> usize {
        usize::from(self.0)
    }
}

impl Timestamp {
    /// Nanoseconds since `earlier`, or 0 if that is later.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// A duration in nanoseconds, saturating after 584 years.
pub fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

/// One instant on both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockPair {
    pub monotonic: Timestamp,
    pub unix_ns: u64,
}

impl ClockPair {
    /// The wall-clock time of `time`, in nanoseconds since 1970.
    pub fn unix_ns_at(self, time: Timestamp) -> u64 {
        self.unix_ns.wrapping_add(time.0.wrapping_sub(self.monotonic.0))
    }
}
