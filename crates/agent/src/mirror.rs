//! Answers the probes that peers send for this host, so that it reads the direction towards itself.

use std::net::Ipv6Addr;
use std::num::NonZeroU32;
use std::time::Duration;

use falcon_linux::clock;
use falcon_linux::socket::{Batch, Listener};
use falcon_proto::receiver::{self, MAX_REPLY_LEN};
use falcon_proto::{Receiver, address, source};
use falcon_wire::header::Kind;
use falcon_wire::{Block, Dscp, tunnel};

use crate::Error;

#[derive(Debug)]
pub(crate) struct Mirror {
    receiver: Receiver,
    pub(crate) listener: Listener,
    probes: Batch,
    replies: Batch,
}

/// A receiver that has been handed only its own probes. It holds when the one in hand arrived.
pub(crate) struct Host(pub(crate) u32);

impl Mirror {
    /// For the sources whose replies come to `port`.
    pub(crate) fn open(source: &source::Config, block: Block, port: u16) -> Result<Self, Error> {
        let mut listener = Listener::open(Kind::Probe, source.namespace, &[], false)?;
        listener.follow_bonds(&falcon_linux::netlink::Netlink::open()?.links()?)?;
        let receiver = Receiver::new(Self::config(source, block, port));
        Ok(Self { receiver, listener, probes: Batch::default(), replies: Batch::default() })
    }

    pub(crate) fn reconfigure(&mut self, source: &source::Config, block: Block) {
        self.receiver.reconfigure(Self::config(source, block, self.receiver.config().port));
    }

    /// Only a probe that one of the sources awaits is answered, so no further limit is needed.
    fn config(source: &source::Config, block: Block, port: u16) -> receiver::Config {
        let mut config = receiver::Config::new(address::EVERYBODY.into());
        config.rate = NonZeroU32::MAX;
        config.port = port;
        config.block = block;
        config.namespace = source.namespace;
        config.return_class = source.return_class;
        config.keys = source.keys;
        config
    }

    /// Answers those of the waiting probes that are awaited.
    pub(crate) fn answer(&mut self, is_awaited: impl Fn(&[u8]) -> bool) -> Result<(), Error> {
        let receiver::Config { namespace, block, .. } = *self.receiver.config();
        let mut reply = [0; MAX_REPLY_LEN];
        self.listener.receive(&mut self.probes)?;
        self.replies.clear();
        for (index, (probe, neighbour)) in self.probes.iter().enumerate() {
            let mut host = Host(clock::timestamp_at(self.probes.arrival(index)));
            if is_awaited(probe)
                && let Ok(len) = self.receiver.answer(clock::now(), probe, &mut host, &mut reply)
            {
                if self.probes.came_by_addresses(index) {
                    tunnel::swap(&mut reply[..len], namespace, block);
                }
                self.replies.push(neighbour, &reply[..len]);
            }
        }
        // One that is not sent counts as lost.
        self.listener.send(&mut self.replies);
        Ok(())
    }
}

impl receiver::Host for Host {
    fn owns(&self, _: Ipv6Addr) -> bool {
        true
    }

    fn wait(&mut self, _: Dscp) -> Option<Duration> {
        None
    }

    fn timestamp_ns(&self) -> Option<u32> {
        Some(clock::timestamp_ns())
    }

    fn arrival_ns(&self) -> Option<u32> {
        Some(self.0)
    }
}
