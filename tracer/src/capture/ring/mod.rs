//! The bytes in a ring: copying records out, and parsing them once they are merged. Both modes use this.

mod copy;
mod layout;
mod parse;
mod routes;
#[cfg(any(test, feature = "replay"))]
pub mod synthetic;
#[cfg(test)]
mod tests;

pub use copy::{Copier, Visit};
pub use layout::{Layout, LayoutId, Role};
pub use parse::Parser;
pub use routes::Routes;
