//! A recording in other tools' formats.

pub mod html;
pub mod perf;
