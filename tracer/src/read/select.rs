//! Narrowing a recording by `--filter` and `--time`.
