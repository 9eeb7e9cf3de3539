//! What `report`, `script` and `info` print.
