//! What people look at: summaries of a recording, and what `report`, `script` and `info` print.

pub mod calls;
#[cfg(test)]
pub mod fixture;
mod hints;
pub mod info;
pub mod json;
pub mod missing;
pub mod report;
pub mod script;
pub mod summary;
mod table;
mod top;
pub mod wait;

pub use hints::Hints;
pub use summary::Summary;
pub use top::TopFunctions;
