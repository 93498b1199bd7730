//! The names file of a lab, which commands find by themselves under `falcon lab exec`.

use falcon_config::Names;
use falcon_linux::netlink::Netlink;

use crate::Error;
use crate::network::Network;
use crate::topology::{Kind, Node, Topology};

/// Routers that share an id stay nameless, since no packet tells them apart.
pub(crate) fn file(topology: &Topology, network: &Network) -> Result<String, Error> {
    let records = |node: &Node| {
        matches!(node.kind, Kind::Falcon | Kind::Switch) || node.ioam_namespace.is_some()
    };
    let mut text = "version = 1\n".to_owned();
    for (index, node) in topology.nodes.iter().enumerate() {
        let claims = topology.nodes.iter().filter(|other| records(other) && other.id == node.id);
        if !records(node) || claims.count() > 1 {
            continue;
        }
        let links = network.namespace(index).run(|| Netlink::open()?.links())??;
        let interfaces = topology.ends_of(index).zip(1..).filter_map(|((_, end), port)| {
            let ifindex = links.iter().find(|link| link.name == end.interface)?.index;
            Some((if node.kind == Kind::Switch { port } else { ifindex }, end.interface.as_str()))
        });
        text.push('\n');
        text += &Names::entry(node.id.0, &node.name, interfaces);
    }
    Ok(text)
}
