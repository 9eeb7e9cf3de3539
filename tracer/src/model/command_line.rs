//! The arguments that a program was started with.

use std::borrow::Cow;
use std::fmt;

use super::{Name, printable};

/// Words that each end with a NUL, as in /proc; the last may lack it. Empty when unknown.
/// `Display` quotes them as a shell would need, and is safe to send to a terminal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommandLine(Name);

impl CommandLine {
    pub const MAX_BYTES: usize = 16 << 10;

    /// Keeps the first [`Self::MAX_BYTES`].
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes[..bytes.len().min(Self::MAX_BYTES)].into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn words(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let words = self.as_bytes().split_inclusive(|&byte| byte == 0);
        words.map(|word| String::from_utf8_lossy(super::until_nul(word)))
    }
}

impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: Vec<_> = self.words().map(|word| printable(&word).into_owned()).collect();
        f.pad(&shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_stay_apart_and_harmless() {
        let line = CommandLine::new(b"sh\0\0a b\0\x1b[2J\0cut");
        assert_eq!(line.words().collect::<Vec<_>>(), ["sh", "", "a b", "\x1b[2J", "cut"]);
        let shown = line.to_string();
        assert_eq!(shlex::split(&shown).unwrap(), ["sh", "", "a b", "\\u{1b}[2J", "cut"]);
        assert_eq!(CommandLine::new(b"").words().count(), 0);
    }
}
