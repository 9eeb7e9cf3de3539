//! The layouts of the BPF maps, and the tag that a program puts on each sample.
