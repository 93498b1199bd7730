//! The BPF programs: the node's, fed frames through `BPF_PROG_TEST_RUN` beside real qdiscs, and TCP's.

mod boundary;
mod neighbours;
mod policy;
mod qdiscs;
mod rig;
mod stock;
mod tcp;
mod twin;
