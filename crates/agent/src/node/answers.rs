//! What a node says itself: replies in the place of others, and descriptions of itself.

use std::io;

use falcon_linux::dataplane::{DataPlane, Diverted};
use falcon_linux::{Context, clock};
use falcon_proto::address::{EVERYBODY, is_ipv4};
use falcon_proto::receiver::{self, MAX_REPLY_LEN, Outcome};
use falcon_proto::{Counters, Receiver};
use falcon_wire::header::Header;
use falcon_wire::message::Description;
use falcon_wire::{InterfaceId, Packet, ipv4};

use super::Config;
use crate::Error;
use crate::mirror::Host;

pub(super) struct Answers {
    receiver: Receiver,
    name: String,
    pub(super) counters: Counters<Outcome>,
}

impl Answers {
    pub(super) fn new(node: &Config) -> Result<Self, Error> {
        let mut config = config(node);
        getrandom::fill(&mut config.seed).map_err(io::Error::other).cannot("get random bytes")?;
        Ok(Self {
            receiver: Receiver::new(config),
            name: name(node),
            counters: Counters::default(),
        })
    }

    pub(super) fn reconfigure(&mut self, node: &Config) {
        self.receiver.reconfigure(config(node));
        self.name = name(node);
    }

    pub(super) fn serve(&mut self, plane: &DataPlane) {
        let mut out = [0; MAX_REPLY_LEN];
        for diverted in plane.take_diverted() {
            let made = self.describe(plane, &diverted, &mut out).unwrap_or_else(|| {
                let mut host = Host(diverted.arrived_ns);
                let len =
                    self.receiver.answer(clock::now(), &diverted.packet, &mut host, &mut out)?;
                Ok((len, false))
            });
            let sent = made.and_then(|(len, goes_on)| {
                plane.inject(&diverted, &out[..len], goes_on).map_err(|_| Outcome::NotSent)
            });
            self.counters.add(sent.err().unwrap_or(Outcome::Answered), 1);
        }
    }

    /// `None` unless it is a query for this node. Gives the answer's length, and whether it goes on to
    /// the query's destination.
    fn describe(
        &self,
        plane: &DataPlane,
        diverted: &Diverted,
        out: &mut [u8; MAX_REPLY_LEN],
    ) -> Option<Result<(usize, bool), Outcome>> {
        let config = self.receiver.config();
        let probe = Packet::parse(ipv4::unwrapped(&diverted.packet)).ok()?;
        let header = Header::new(probe.hop_by_hop?).ok()?;
        let query = header.query().filter(|query| Some(query.node) == config.node)?;
        let is_restricted =
            header.request().capabilities.contains(falcon_wire::header::Capabilities::RESTRICTED);
        let (entry, _) =
            header.marked_entries().find(|(_, mark)| mark.is_some()).filter(|_| !is_restricted)?;
        let ids = [entry.ingress(), entry.egress()].map(|id| id.unwrap_or(InterfaceId::UNKNOWN));
        let interfaces = ids.map(|id| plane.interface(id));
        let [ingress, egress] = interfaces.map(|it| it.map_or("", |it| &it.link.name));

        // The one that faces the asker, as an ICMP error would have.
        let goes_on = header.relay().is_some();
        let mut facing = interfaces;
        facing.rotate_left(goes_on.into());
        let mut addresses = facing.into_iter().flatten().flat_map(|it| &it.addresses).copied();
        let address = addresses
            .find(|&it| is_ipv4(it) == is_ipv4(probe.ip.source) && !it.is_unicast_link_local());
        let description = Description {
            node: query.node,
            interfaces: ids,
            address: address.unwrap_or(std::net::Ipv6Addr::UNSPECIFIED),
            names: [&self.name, ingress, egress],
            talkers: plane.talkers(diverted, clock::now()),
        };
        Some(
            receiver::describe(&diverted.packet, description, config.return_class, out)
                .map(|len| (len, goes_on)),
        )
    }
}

/// The data plane has checked the source, before any NAT.
fn config(node: &Config) -> receiver::Config {
    let mut config = receiver::Config::new(EVERYBODY.into());
    config.node = Some(node.transit.id);
    config.block = node.transit.block;
    config.namespace = node.transit.namespace;
    config.other_blocks.clone_from(&node.other_blocks);
    config.keys = node.policy.keys;
    config.return_class =
        node.policy.return_classes.first().copied().unwrap_or(config.return_class);
    config.other_return_classes.clone_from(&node.policy.return_classes);
    config
}

fn name(node: &Config) -> String {
    node.name.clone().unwrap_or_else(falcon_linux::host_name)
}
