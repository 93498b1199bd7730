//! What a reply carries in place of a path record.

use std::net::IpAddr;

use falcon_wire::message;
use serde::Serialize;

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Message {
    /// The reply itself is the packet's `inner`.
    Relayed {
        arrived_ns: u32,
    },
    Description(Description),
}

#[derive(Serialize)]
pub(crate) struct Description {
    pub(crate) node: u16,
    pub(crate) ingress: u16,
    pub(crate) egress: u16,
    pub(crate) address: Option<IpAddr>,
    pub(crate) name: String,
    pub(crate) ingress_name: String,
    pub(crate) egress_name: String,
    pub(crate) talkers: Option<Vec<Talker>>,
}

#[derive(Serialize)]
pub(crate) struct Talker {
    pub(crate) source: IpAddr,
    pub(crate) destination: IpAddr,
    pub(crate) source_port: u16,
    pub(crate) destination_port: u16,
    pub(crate) protocol: u8,
    pub(crate) permille: u16,
}

impl Description {
    pub(super) fn of(said: &message::Description<'_>) -> Self {
        let [name, ingress_name, egress_name] = said.names.map(str::to_owned);
        let talker = |it: message::Talker| Talker {
            source: it.addresses[0].to_canonical(),
            destination: it.addresses[1].to_canonical(),
            source_port: it.ports[0],
            destination_port: it.ports[1],
            protocol: it.protocol,
            permille: it.permille,
        };
        Self {
            node: said.node.0,
            ingress: said.interfaces[0].0,
            egress: said.interfaces[1].0,
            address: Some(said.address.to_canonical()).filter(|it| !it.is_unspecified()),
            name,
            ingress_name,
            egress_name,
            talkers: said.talkers.map(|all| all.into_iter().flatten().map(talker).collect()),
        }
    }
}
