//! The model's settings for a switch of a topology.

use std::time::Duration;

use falcon_switch::Config;
use falcon_switch::config::{Class, FlowControl, Port, Threshold};
use falcon_wire::Dscp;

use crate::topology::{Kind, Link, Topology};

/// The fastest link that a thread can keep up with, in bits a second.
pub(crate) const FASTEST: u64 = 200_000_000;

/// All switches number the lab's classes alike, since signals name them by number: the priority class,
/// those of the links in the order of their first mention, and last the unclassified traffic.
pub(crate) fn of(topology: &Topology, node: usize) -> Config {
    let has_switch =
        |link: &&Link| link.ends.iter().any(|end| topology.nodes[end.node].kind == Kind::Switch);
    let shapings = topology
        .links
        .iter()
        .filter(has_switch)
        .flat_map(|link| &link.ends)
        .flat_map(|end| &end.shaping);
    let mut classes = vec![Class::new(Dscp::PRIORITY)];
    classes[0].priority = 1;
    let named =
        shapings.flat_map(|shaping| &shaping.classes).map(|class| (class.dscp, class.weight));
    for (dscp, weight) in named.chain([(Dscp::BEST_EFFORT, 1)]) {
        let mut class = Class::new(dscp);
        class.weight = weight as u16;
        class.is_lossless = topology
            .ends_of(node)
            .any(|(link, _)| topology.links[link].flow_control != FlowControl::None);
        if classes.iter().all(|known| known.dscp != dscp) {
            classes.push(class);
        }
    }

    let ports = topology.ends_of(node).map(|(link, end)| {
        let (link, shaping) = (&topology.links[link], end.shaping.as_ref());
        let mut port =
            Port::new(shaping.map_or(FASTEST, |shaping| shaping.rate), link.delay + SCHEDULING);
        port.threshold = Threshold::Static(shaping.map_or(0, |shaping| shaping.buffer));
        port.flow_control = link.flow_control;
        port
    });
    let mut config = Config::new(classes, ports.collect());
    // Only the thresholds limit a queue.
    config.buffer = 1 << 40;
    config
}

/// How late a busy machine may carry a frame, which headroom must cover like a cable's delay.
const SCHEDULING: Duration = Duration::from_millis(20);
