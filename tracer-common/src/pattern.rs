//! Globs as bit-parallel automata: matching is one pass over the text with no backtracking, which is
//! both linear and simple enough for the BPF verifier.

use bytemuck::{Pod, Zeroable};

/// One element of a glob.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Byte(u8),
    /// `?`
    AnyByte,
    /// `*`
    AnyRun,
}

/// A glob of fewer than `64 * WORDS` tokens, not counting `*`. Bit `n` of a state is set while the text
/// so far matches the first `n` of them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pattern<const WORDS: usize> {
    /// For each byte, the states that it may enter from the state before.
    enters: [[u64; WORDS]; 256],
    /// The states that a `*` follows, which every byte keeps alive.
    stays: [u64; WORDS],
    accepts: [u64; WORDS],
}

// SAFETY: the struct is `repr(C)` and holds only `u64`s, so zero is valid.
unsafe impl<const WORDS: usize> Zeroable for Pattern<WORDS> {}
// SAFETY: as above; there is no padding and every bit pattern is valid.
unsafe impl<const WORDS: usize> Pod for Pattern<WORDS> {}

/// The size of pattern that the kernel matches. Longer ones are left to userspace.
pub type KernelPattern = Pattern<1>;

impl<const WORDS: usize> Pattern<WORDS> {
    pub const MAX_TOKENS: usize = 64 * WORDS - 1;

    /// The state before any text.
    pub const START: [u64; WORDS] = {
        let mut state = [0; WORDS];
        state[0] = 1;
        state
    };

    /// `None` when there are more than [`Self::MAX_TOKENS`].
    pub fn new(tokens: impl IntoIterator<Item = Token>) -> Option<Self> {
        let set = |bits: &mut [u64; WORDS], state: usize| bits[state / 64] |= 1 << (state % 64);
        let mut pattern = Self::zeroed();
        let mut state = 0;
        for token in tokens {
            if token != Token::AnyRun {
                state += 1;
            }
            match token {
                _ if state > Self::MAX_TOKENS => return None,
                Token::AnyRun => set(&mut pattern.stays, state),
                Token::Byte(byte) => set(&mut pattern.enters[usize::from(byte)], state),
                Token::AnyByte => pattern.enters.iter_mut().for_each(|bits| set(bits, state)),
            }
        }
        set(&mut pattern.accepts, state);
        Some(pattern)
    }

    #[inline(always)]
    pub fn step(&self, state: [u64; WORDS], byte: u8) -> [u64; WORDS] {
        let enters = &self.enters[usize::from(byte)];
        core::array::from_fn(|word| {
            let carry = if word == 0 { 0 } else { state[word - 1] >> 63 };
            ((state[word] << 1 | carry) & enters[word]) | (state[word] & self.stays[word])
        })
    }

    #[inline(always)]
    pub fn accepts(&self, state: [u64; WORDS]) -> bool {
        (0..WORDS).any(|word| state[word] & self.accepts[word] != 0)
    }

    /// Whether the whole of `text`, up to its first NUL, matches.
    #[inline(always)]
    pub fn matches(&self, text: &[u8]) -> bool {
        let bytes = text.iter().take_while(|&&byte| byte != 0);
        self.accepts(bytes.fold(Self::START, |state, &byte| self.step(state, byte)))
    }
}
