//! `--control`: the requests of `tracer ctl`, the socket that carries them, and the answers.

mod desk;
mod request;
mod socket;

pub(super) use desk::Desk;
pub use request::Request;
pub(super) use socket::Listener;
pub use socket::send;

/// What was asked for, or why it was refused.
pub type Reply = Result<serde_json::Value, String>;
