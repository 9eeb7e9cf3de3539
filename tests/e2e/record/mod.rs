//! `tracer record`: targets, samples, filters, the file, the ledger and the end.

mod exit;
mod file;
mod filters;
mod ledger;
mod samples;
mod targets;
mod unprivileged;
