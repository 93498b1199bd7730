//! A node's page of metrics.

use std::collections::BTreeSet;

use falcon_linux::queues::InterfaceQueues;
use falcon_metrics::{Labels, Page};
use falcon_wire::{Dscp, Reading};

use super::{Config, Node};
use crate::Orders;

impl Node {
    pub(super) fn export(&self, orders: &Orders<Config>, page: &mut Page) {
        orders.export(page);
        page.gauge("falcon_node_info", "This router's id.")
            .sample(&Labels::of("node", self.config.transit.id), Some(true));
        // A failure to read them ends the daemon in its next round.
        if let (Ok(packets), Ok(verdicts)) = (self.plane.counters(), self.edge.filter.counters()) {
            page.counter("falcon_node_packets_total", "FALCON packets, by what became of them.")
                .reasons(&Labels::default(), &packets);
            page.counter(
                "falcon_node_boundary_packets_total",
                "Packets dropped or remarked there.",
            )
            .reasons(&Labels::default(), &verdicts);
        }
        self.export_interfaces(page);
        self.export_queues(page);
    }

    fn served(&self) -> impl Iterator<Item = &InterfaceQueues> {
        self.ports.values().filter_map(|port| port.queues.as_ref())
    }

    fn export_interfaces(&self, page: &mut Page) {
        let boundary: BTreeSet<_> = self.config.boundary.iter().collect();
        let inside: BTreeSet<_> = self.config.interfaces.iter().map(|(name, _)| name).collect();
        let guarded = self.edge.links.iter().map(|link| link.name.as_str());
        let present: BTreeSet<_> =
            self.ports.values().map(|port| port.name.as_str()).chain(guarded).collect();
        for name in inside.union(&boundary) {
            let side = if boundary.contains(name) { "boundary" } else { "inside" };
            page.gauge("falcon_node_interface_present", "Whether a named interface exists.")
                .sample(
                    &Labels::of("interface", name).with("side", side),
                    Some(present.contains(name.as_str())),
                );
        }
        for queues in self.served() {
            page.gauge("falcon_node_interface_problems", "What keeps classes from being read.")
                .sample(
                    &Labels::of("interface", &queues.link().name),
                    Some(queues.layout().problems.len()),
                );
        }
    }

    fn export_queues(&self, page: &mut Page) {
        let readings: Vec<_> = self.served().flat_map(readings).collect();
        let mut gauge = |name, help, value: fn(&Reading) -> Option<f64>| {
            for (labels, reading) in &readings {
                page.gauge(name, help).sample(labels, value(reading));
            }
        };
        gauge("falcon_node_queue_bytes", "What waits in a class's queue.", |reading| {
            reading.depth.map(f64::from)
        });
        gauge("falcon_node_queue_delay_seconds", "How long that takes to leave.", |reading| {
            Some(reading.delay?.as_secs_f64())
        });
        gauge("falcon_node_utilization_ratio", "How busy it is, from 0 to 1.", |reading| {
            Some(reading.utilization?.fraction())
        });
        gauge("falcon_node_capacity_bytes_per_second", "The most that it may send.", |reading| {
            Some(125.0 * f64::from(reading.capacity_kbps?))
        });
    }
}

/// Of DSCP 0, and of each that is read from another queue.
fn readings(queues: &InterfaceQueues) -> impl Iterator<Item = (Labels, Reading)> {
    let place = move |dscp| &queues.layout().class(dscp).queues;
    let is_listed =
        move |&dscp: &Dscp| dscp == Dscp::BEST_EFFORT || place(dscp) != place(Dscp::BEST_EFFORT);
    Dscp::all().filter(is_listed).map(|dscp| {
        (Labels::of("interface", &queues.link().name).with("dscp", dscp), queues.read(dscp))
    })
}
