//! Text as people type and read it. This folder depends only on `model`.

pub mod glob;
pub mod human;
pub mod mistake;
pub mod units;
