//! A Linux profiler and event recorder.

mod capture;
mod cli;
mod doctor;
mod event;
mod export;
mod filter;
mod format;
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

#[doc(hidden)]
pub use cli::main;
