//! Replies to in-band probes, on the feedback that a receiver sends anyway (F11).

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use falcon_cm::Dscp;
use falcon_proto::receiver::{self, Config, MAX_REPLY_LEN};
use falcon_runtime::clock;
use falcon_wire::header::Kind;
use falcon_wire::{Packet, tunnel};
use nix::sys::socket::LinkAddr;

use super::packet;
use super::socket::BUFFER_LEN;
use super::tap::Tap;

#[derive(Debug)]
pub(super) struct Responder {
    receiver: falcon_proto::Receiver,
    tap: Tap,
    buffer: Vec<u8>,
    /// By each sender's address, port and token: its latest probe, and the neighbour that it came from.
    waiting: HashMap<(IpAddr, u16, u32), (Vec<u8>, LinkAddr)>,
}

/// The address at which the socket has received a sender's data.
struct Local(Option<IpAddr>);

impl Responder {
    pub(super) fn open(mut config: Config) -> io::Result<Self> {
        getrandom::fill(&mut config.seed).map_err(io::Error::other)?;
        Ok(Self {
            tap: Tap::open(Kind::Probe, config.namespace, config.port)?,
            receiver: falcon_proto::Receiver::new(config),
            buffer: vec![0; BUFFER_LEN],
            waiting: HashMap::new(),
        })
    }

    /// Reads the probes that have arrived. Their data comes through the UDP socket like all other data.
    pub(super) fn collect(&mut self) {
        for _ in 0..MAX_WAITING {
            let Ok((len, Some(neighbour))) = self.tap.receive(&mut self.buffer) else { return };
            let probe = &self.buffer[..len];
            let Some(sender) = sender_of(probe) else { continue };
            if self.waiting.len() == MAX_WAITING {
                self.waiting.clear();
            }
            self.waiting.insert(sender, (probe.to_vec(), neighbour));
        }
    }

    /// Replies to the sender's probe, if one waits. The reply carries `feedback` if it has room.
    pub(super) fn reply(
        &mut self,
        (sender, token): (SocketAddr, u32),
        local: Option<IpAddr>,
        feedback: &[u8],
    ) {
        let key = (sender.ip(), sender.port(), token);
        let Some((probe, neighbour)) = self.waiting.remove(&key) else { return };
        let mut reply = [0; MAX_REPLY_LEN];
        let host = &mut Local(local);
        let built = self.receiver.answer_carrying(clock::now(), &probe, feedback, host, &mut reply);
        if let Ok((len, _)) = built {
            if neighbour.hatype() == libc::ARPHRD_NONE {
                let config = self.receiver.config();
                tunnel::swap(&mut reply[..len], config.namespace, config.block);
            }
            // If the kernel refuses the reply, the sender sees it as lost.
            let _ = self.tap.send(&reply[..len], &neighbour);
        }
    }
}

fn sender_of(probe: &[u8]) -> Option<(IpAddr, u16, u32)> {
    let probe = Packet::parse(probe).ok()?;
    let udp = probe.udp().ok()?;
    let (token, ..) = packet::parse(packet::Kind::Data, udp.payload)?;
    Some((probe.ip.source.into(), udp.source_port, token))
}

impl receiver::Host for Local {
    fn owns(&self, address: Ipv6Addr) -> bool {
        self.0 == Some(address.into())
    }

    fn wait(&mut self, _: Dscp) -> Option<Duration> {
        None
    }
}

/// A probe waits only until its data is read, unless the socket has dropped that.
const MAX_WAITING: usize = 1024;
