//! What a topology with model switches must keep to.

use falcon_config::{Error, File, Rate};
use falcon_switch::config::FlowControl;

use super::{End, Topology, file};
use crate::switch::config;

pub(super) fn check(file: &File, typed: &file::Topology, topology: &Topology) -> Result<(), Error> {
    for (link, typed) in topology.links.iter().zip(&typed.link) {
        let at_switches: Vec<_> =
            link.ends.iter().filter(|end| topology.is_switch(end.node)).collect();
        let shapings = || at_switches.iter().flat_map(|end| &end.shaping);
        let is_paced =
            |end: &&End| end.shaping.as_ref().is_some_and(|it| it.rate <= config::MAX_RATE);
        let mut classes = typed.classes.iter().flat_map(|classes| classes.get_ref());
        let has_flow_control = link.flow_control != FlowControl::None;
        let complaint = if has_flow_control && at_switches.len() != link.ends.len() {
            "only a link between two switches has `flow_control`, since Linux obeys none".to_owned()
        } else if at_switches.is_empty() {
            continue;
        } else if link.ends.len() > 2 {
            "a switch cannot be on a LAN".to_owned()
        } else if typed.encapsulation.is_some() || typed.shape_on.is_some() || typed.nft.is_some() {
            "a switch's link has no `encapsulation`, `shape_on` or `nft`".to_owned()
        } else if !at_switches.iter().all(is_paced) {
            format!("a switch sends at a `rate`, of at most {}", Rate(config::MAX_RATE))
        } else if shapings().any(|shaping| !shaping.priority) {
            "a switch always has the priority class".to_owned()
        } else if classes.any(|class| class.ceiling.is_some() || class.buffer.is_some()) {
            "a switch's classes have only a `dscp` and a `weight`".to_owned()
        } else {
            continue;
        };
        return Err(file.error_at(typed.between.span(), complaint));
    }
    for index in topology.switches() {
        let node = &topology.nodes[index];
        let fault = |complaint| file.error_at(typed.node[index].name.span(), complaint);
        if node.responder
            || node.manager.is_some()
            || node.ioam_namespace.is_some()
            || node.hash_policy.is_some()
        {
            return Err(fault(
                "a switch has no IP stack, and so no `responder`, `manager`, `ioam_namespace` or `hash_policy`".to_owned(),
            ));
        }
        config::of(topology, index).check().map_err(|error| fault(error.to_string()))?;
    }
    Ok(())
}
