//! The types that travel between stages. This folder depends on no other.
//!
//! Capture and import produce [`Observation`]s, which still hold raw addresses and stack bytes. The resolver
//! turns them into [`Batch`]es of [`Record`]s, and everything after it, on both sides of the file, sees
//! only those.

mod batch;
mod description;
mod field;
mod ids;
mod ledger;
mod name;
mod observation;
mod record;
mod tables;

pub use batch::*;
pub use description::*;
pub use field::*;
pub use ids::*;
pub use ledger::*;
pub use name::*;
pub use observation::*;
pub use record::*;
pub use tables::*;
