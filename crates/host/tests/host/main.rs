//! The API, embedded and against a daemon, on loopback and without root.

mod api;
mod daemon;
mod protocol;
mod udp;
