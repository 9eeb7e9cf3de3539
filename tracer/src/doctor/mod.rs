//! What works on this machine, why not, and the cure.
