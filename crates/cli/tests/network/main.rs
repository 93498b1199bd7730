//! The `falcon` command on real packets, in labs of its own.

mod bad_input;
mod baseline;
mod bonds;
mod boundary;
mod choice;
mod congestion;
mod daemons;
mod demo;
mod ecmp;
mod flood;
mod flows;
mod forms;
mod generated;
mod in_band;
mod lab;
mod lifecycle;
mod lossless;
mod net;
mod offloads;
mod on_the_wire;
mod paths;
mod probing;
mod readings;
mod security;
mod segments;
mod tcp;
