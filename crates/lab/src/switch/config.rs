//! The model's settings for a switch of a topology.

use std::time::Duration;

use falcon_switch::Config;
use falcon_switch::config::{Class, FlowControl, Port, Threshold};
use falcon_wire::Dscp;

use crate::topology::{Link, Topology};

/// The fastest link that a thread can keep up with, in bits a second.
pub(crate) const MAX_RATE: u64 = 200_000_000;

/// All switches number the lab's classes alike, since signals name them by number: the priority class,
/// those of the links in the order of their first mention, and last the unclassified traffic.
pub(crate) fn of(topology: &Topology, node: usize) -> Config {
    let has_switch = |link: &&Link| link.ends.iter().any(|end| topology.is_switch(end.node));
    let ends = topology.links.iter().filter(has_switch).flat_map(|link| &link.ends);
    let links = || topology.ends_of(node).map(|(link, end)| (&topology.links[link], end));
    let is_lossless = links().any(|(link, _)| link.flow_control != FlowControl::None);
    let mut classes = vec![Class::new(Dscp::PRIORITY)];
    classes[0].priority = 1;
    let named = ends.flat_map(|end| &end.shaping).flat_map(|shaping| &shaping.classes);
    for (dscp, weight) in named.map(|it| (it.dscp, it.weight)).chain([(Dscp::BEST_EFFORT, 1)]) {
        let mut class = Class::new(dscp);
        class.weight = weight as u16;
        class.is_lossless = is_lossless;
        if classes.iter().all(|known| known.dscp != dscp) {
            classes.push(class);
        }
    }

    let ports = links().map(|(link, end)| {
        let shaping = end.shaping.as_ref();
        let mut port =
            Port::new(shaping.map_or(MAX_RATE, |shaping| shaping.rate), link.delay + SCHEDULING);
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
