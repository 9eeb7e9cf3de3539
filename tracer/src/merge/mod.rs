//! One time-ordered stream from all rings.
