//! The lines of a message.

use std::net::SocketAddr;

use falcon_config::Printable;

use super::format::{Percent, Shown, put};
use crate::packet::message::Message;

pub(super) fn write(out: &mut Vec<u8>, message: &Message) {
    let node = match message {
        Message::Relayed { arrived_ns } => {
            return put!(out, "\n  Relays a reply that came at clock ", *arrived_ns);
        }
        Message::Description(node) => node,
    };
    put!(
        out,
        "\n  Node ",
        node.node,
        " is ",
        Shown(Printable(&node.name)),
        " at ",
        node.address.map(Shown)
    );
    put!(out, ", in ", node.ingress, " ", Shown(Printable(&node.ingress_name)));
    put!(out, ", out ", node.egress, " ", Shown(Printable(&node.egress_name)));
    for talker in node.talkers.iter().flatten() {
        put!(out, "\n    ", Percent(f64::from(talker.permille) / 1000.0), " from ");
        put!(out, Shown(SocketAddr::new(talker.source, talker.source_port)), " to ");
        put!(out, Shown(SocketAddr::new(talker.destination, talker.destination_port)));
        put!(out, ", protocol ", talker.protocol);
    }
}
