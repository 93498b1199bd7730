//! Congestion-controlled UDP (RFC 3124 §5.1.2), on tokio.
//!
//! A [`Sender`] queues datagrams and sends them as the manager grants. A [`Receiver`] tells it what
//! arrived and what was marked by ECN. Datagrams may be lost, repeated or reordered as any UDP's may,
//! and nothing is sent again, but for data that was lost with an in-band probe.
//! `docs/manager-protocol.md` specifies the packets.
//!
//! With [`Sender::connect_in_band`] and [`Receiver::answer_probes`], the data itself probes its path.

mod flight;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod in_band;
mod packet;
mod queue;
mod receiver;
mod responder;
mod sender;
mod socket;
mod stats;
mod steering;
mod tap;
mod transmitter;

pub use falcon_proto::Sampling;
pub use falcon_proto::receiver::Config as Answering;
pub use in_band::InBand;
pub use receiver::Receiver;
pub use sender::{Monitor, Sender};
pub use stats::Stats;

/// The bytes before the payload in each UDP datagram.
pub const HEADER_LEN: usize = 16;
/// What a packet takes of the MTU beside its payload: that header and UDP's own.
pub const OVERHEAD: usize = HEADER_LEN + 8;
