//! Reads the recordings of `tracer`, a Linux profiler and event recorder, and perf.data files.
//!
//! ```no_run
#![doc = include_str!("../examples/hottest.rs")]
//! ```

#![warn(missing_docs)]

mod api;
mod capture;
mod cli;
mod doctor;
mod event;
mod export;
mod filter;
mod format;
#[cfg(fuzzing)]
pub mod fuzz;
mod import;
mod merge;
mod model;
mod read;
mod record;
mod resolve;
mod store;
mod sys;
mod track;
mod view;

pub use api::{Error, Frame, Recording, Sample, Totals, Value};
#[doc(hidden)]
pub use cli::main;
