//! The sockets by which probes and replies leave and reach a host, on default sysctls.

mod filter;
mod flow;
mod frame;
mod icmp;
mod listener;
mod options;
mod packet;
mod raw;
mod sender;
mod stamped;
mod udp;

pub use filter::Traffic;
pub use flow::{Departure, FlowWatch};
pub use frame::FrameSocket;
pub use icmp::IcmpSocket;
pub use listener::Listener;
pub(crate) use options::set_option;
pub use options::{
    keep_hop_by_hop, network_cookie, receive_with_hop_by_hop, set_buffers, set_class,
};
pub(crate) use packet::ethertype_of;
pub use packet::{Batch, Neighbour, PacketSocket};
pub use raw::RawSocket;
pub use sender::{Burst, Probe, ProbeSender, Via};
pub use stamped::StampedSocket;
pub use udp::PortGuard;
