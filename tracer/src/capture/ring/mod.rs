//! The bytes in a ring: copying records out, and parsing them once they are merged. Both modes use this.

mod copy;
mod layout;
mod parse;
#[cfg(any(test, feature = "replay"))]
pub mod synthetic;
#[cfg(test)]
mod tests;

pub use copy::{Copier, Routes, Visit};
pub use layout::{Layout, LayoutId, Role};
pub use parse::Parser;
