//! Watching flows leave this machine, to learn their labels, classes and next hops.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use falcon_wire::follow::Flow;
use falcon_wire::{Dscp, ipv6};
use nix::sys::socket::{LinkAddr, recvfrom};
use socket2::{Domain, Socket, Type};

use super::{Neighbour, Traffic, filter, frame};
use crate::{Context, Error};

/// Sees the headers of a flow's packets as they are sent or forwarded. It never blocks.
#[derive(Debug)]
pub struct FlowWatch(Socket);

/// How a flow's packet has left.
#[derive(Debug, Clone, Copy)]
pub struct Departure {
    /// Where it went.
    pub next_hop: Neighbour,
    /// Its class.
    pub class: Dscp,
    /// Whether it takes a long bare probe to stand for it.
    pub is_long: bool,
}

impl FlowWatch {
    /// Of some traffic, on any interface.
    pub fn open(traffic: Traffic<'_>) -> Result<Self, Error> {
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)
            .cannot("open a packet socket")?;
        // The minimum buffer, so that only a few packets of a fast flow are queued between two reads.
        socket.set_recv_buffer_size(0).cannot("size a packet socket")?;
        let watch = Self(socket);
        watch.turn_to(traffic)?;
        frame::bind_to_all_frames(&watch.0, 0).cannot("bind a packet socket")?;
        Ok(watch)
    }

    /// Turns to other traffic, which is far quicker than closing one watch and opening another.
    pub fn turn_to(&self, traffic: Traffic<'_>) -> Result<(), Error> {
        (self.0.attach_filter(&filter::leaving(traffic, SNAP_LEN as u32)))
            .cannot("filter a packet socket")?;
        // What waits is of the former traffic.
        self.take();
        Ok(())
    }

    /// Some flows that have sent since the last call, each once, and how they leave.
    pub fn take(&self) -> Vec<(Flow, Departure)> {
        let mut frame = [0; SNAP_LEN];
        let mut seen = Vec::<(Flow, Departure)>::new();
        for _ in 0..MAX_AT_ONCE {
            let Ok((_, Some(link))) = recvfrom::<LinkAddr>(self.0.as_raw_fd(), &mut frame) else {
                break;
            };
            let (mac, packet) = match link.hatype() {
                libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK => {
                    (std::array::from_fn(|index| frame[index]), &frame[ETHERNET_LEN..])
                }
                _ => ([0; 6], &frame[..]),
            };
            let next_hop = Neighbour { ifindex: link.ifindex() as u32, mac };
            let Some((flow, ip)) = Flow::of_packet(packet) else { continue };
            // A packet shows again on the interface under a VLAN, which is not where to send one.
            if seen.iter().all(|(earlier, _)| *earlier != flow) {
                let class = Dscp::of_traffic_class(ip.traffic_class);
                // A GSO packet beyond 64 KiB has a length of zero.
                let is_long = !(1..LONG_PAYLOAD).contains(&ip.payload_len);
                seen.push((flow, Departure { next_hop, class, is_long }));
            }
        }
        seen
    }
}

impl AsFd for FlowWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

const ETHERNET_LEN: usize = 14;
/// Through the ports.
const SNAP_LEN: usize = ETHERNET_LEN + ipv6::HEADER_LEN + 4;
/// Filters that favour short packets stop at 512 bytes or less.
const LONG_PAYLOAD: u16 = 512 - ipv6::HEADER_LEN as u16;
const MAX_AT_ONCE: usize = 64;
