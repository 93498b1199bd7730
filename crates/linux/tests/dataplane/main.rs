//! The BPF programs, fed frames through `BPF_PROG_TEST_RUN`, beside real qdiscs.

mod neighbours;
mod qdiscs;
mod rig;
mod stock;
mod twin;
