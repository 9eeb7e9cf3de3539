//! A recording in other tools' formats. Each format reads a [`crate::model::Source`] to its end.

pub mod ctf;
mod events;
pub mod firefox;
pub mod folded;
mod format;
mod gaps;
pub mod html;
pub mod output;
pub mod parquet;
pub mod perf;
pub mod pprof;
mod progress;
mod stacks;
pub mod svg;

pub use events::find_event;
pub use format::Format;
pub use progress::Watched;
