//! What people look at: the sums over a recording, and what `report`, `script` and `info` print of them.

pub mod calls;
#[cfg(test)]
pub mod fixture;
pub mod human;
pub mod info;
pub mod json;
mod ledger;
pub mod missing;
pub mod report;
pub mod script;
pub mod summary;
mod table;
mod top;
pub mod wait;

pub use ledger::{Ledger, Tally};
pub use summary::Summary;
pub use top::TopFunctions;
