//! The control plane of `tracer record`.
