//! Opening events and draining their rings.
