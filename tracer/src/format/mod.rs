//! The file format, as docs/format.md specifies it. Nothing here does I/O.
