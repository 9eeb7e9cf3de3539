//! The compiled form of `--filter`, and its one evaluator, which runs in BPF and in userspace.
//!
//! A [`Table`] is a list of tests that jump only forwards, so a run visits each test at most once. The
//! compiler pushes every `!` down onto a test. A test that cannot be decided is then simply taken as
//! passed: if the run still ends in [`DROP`], no value of the unknown could have kept the sample.

use bytemuck::{Pod, Zeroable};

/// The most comparisons that a filter may hold.
pub const MAX_TESTS: usize = 32;

/// The jump target that keeps the sample.
pub const KEEP: u8 = 0xff;
/// The jump target that rejects the sample.
pub const DROP: u8 = 0xfe;

/// What a [`Test`] looks at. These are plain numbers because a table crosses into the kernel as bytes.
pub mod subject {
    /// Never decided. The compiler puts it where one side cannot evaluate a comparison.
    pub const UNKNOWN: u8 = 0;
    pub const PID: u8 = 1;
    pub const TID: u8 = 2;
    pub const UID: u8 = 3;
    pub const CPU: u8 = 4;
    /// One of [`super::context`].
    pub const CONTEXT: u8 = 5;
    /// The length of a wait or a call, in nanoseconds.
    pub const DURATION: u8 = 6;
    /// An integer of `size` bytes at `offset` in the payload.
    pub const ARG_INTEGER: u8 = 7;
    /// Membership of a cgroup or of one below it. In the kernel, `low` is its id.
    pub const CGROUP: u8 = 8;
    /// The thread's name, against pattern number `pattern`.
    pub const COMM: u8 = 9;
    /// A string of at most `size` bytes at `offset` in the payload.
    pub const ARG_TEXT: u8 = 10;
    /// A string that the `__data_loc` word at `offset` points to.
    pub const ARG_DYNAMIC_TEXT: u8 = 11;
    /// The name of any frame.
    pub const STACK: u8 = 12;
}

/// The values of [`subject::CONTEXT`].
pub mod context {
    pub const USER: u8 = 0;
    pub const KERNEL: u8 = 1;
    pub const IDLE: u8 = 2;
}

/// One comparison. Every numeric operator is a range: a value is in it when `value - low <= span` in
/// wrapping arithmetic, which serves signed and unsigned values alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Test {
    pub low: u64,
    pub span: u64,
    pub offset: u16,
    pub size: u16,
    pub subject: u8,
    /// Non-zero when an integer argument is signed.
    pub signed: u8,
    /// Non-zero when the test passes on a mismatch.
    pub negated: u8,
    /// The index of this test's pattern or cgroup, below [`MAX_TESTS`].
    pub pattern: u8,
    /// A later test's index, [`KEEP`] or [`DROP`].
    pub on_pass: u8,
    pub on_fail: u8,
    pub padding: [u8; 6],
}

/// A filter as it applies to one event: the event's name and the places of its fields are folded in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Table {
    /// The first test's index, or [`KEEP`] or [`DROP`] when the event alone settles the matter.
    pub entry: u8,
    pub padding: [u8; 7],
    pub tests: [Test; MAX_TESTS],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Drop,
    Keep,
    /// Kept for now: the answer depends on something that is not known here.
    Undecided,
}

/// What is known about one sample. `None` means that it is not known here.
pub trait Facts {
    /// The value of a subject from [`subject::PID`] to [`subject::DURATION`].
    fn number(&mut self, subject: u8) -> Option<u64>;
    /// `size` (at most 8) little-endian bytes of the payload, zero-extended.
    fn integer(&mut self, offset: u16, size: u16) -> Option<u64>;
    /// The outcome of a test from [`subject::CGROUP`] to [`subject::STACK`], before `negated`.
    fn matches(&mut self, test: &Test) -> Option<bool>;
}

impl Test {
    #[inline(always)]
    fn matches(&self, facts: &mut impl Facts) -> Option<bool> {
        let value = match self.subject {
            subject::UNKNOWN => return None,
            subject::PID..=subject::DURATION => facts.number(self.subject)?,
            subject::ARG_INTEGER => {
                let raw = facts.integer(self.offset, self.size)?;
                let spare_bits = 64u32.wrapping_sub(u32::from(self.size) * 8) & 63;
                if self.signed == 0 { raw } else { ((raw << spare_bits) as i64 >> spare_bits) as u64 }
            }
            _ => return facts.matches(self),
        };
        Some(value.wrapping_sub(self.low) <= self.span)
    }
}

impl Table {
    /// The table of an event that is not filtered.
    pub fn keep_all() -> Self {
        Self { entry: KEEP, ..Self::zeroed() }
    }

    /// Runs the table, making at most `steps` tests. The BPF verifier explores every step, so the loader
    /// passes the filter's real length; userspace passes [`MAX_TESTS`].
    #[inline(always)]
    pub fn evaluate(&self, steps: usize, facts: &mut impl Facts) -> Verdict {
        let mut next = self.entry;
        let mut kept = Verdict::Keep;
        for _ in 0..steps {
            let Some(test) = self.tests.get(usize::from(next)) else { break };
            let passed = match test.matches(facts) {
                Some(matched) => matched != (test.negated != 0),
                None => {
                    kept = Verdict::Undecided;
                    true
                }
            };
            next = if passed { test.on_pass } else { test.on_fail };
        }
        match next {
            KEEP => kept,
            DROP => Verdict::Drop,
            _ => Verdict::Undecided,
        }
    }
}
