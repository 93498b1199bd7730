//! A node's page of metrics.

use std::collections::{BTreeMap, BTreeSet};

use falcon_linux::dataplane::{Interface, Role};
use falcon_metrics::{Labels, Page};
use falcon_wire::Reading;

use super::{Config, Node};
use crate::Signals;

impl Node {
    pub(super) fn export(&self, signals: &Signals<Config>, page: &mut Page) {
        crate::export_reload_status(signals, page);
        page.gauge("falcon_node_info", "This router's id.")
            .sample(&Labels::of("node", self.config.transit.id), Some(true));
        // A failure to read them ends the daemon in its next round.
        if let Ok(packets) = self.plane.counters() {
            page.counter("falcon_node_packets_total", "FALCON packets, by what became of them.")
                .reasons(&Labels::default(), &packets);
        }
        if let Ok(verdicts) = self.edge.filter.counters() {
            let help = "Packets dropped or remarked there.";
            page.counter("falcon_node_boundary_packets_total", help)
                .reasons(&Labels::default(), &verdicts);
        }
        page.counter("falcon_node_answers_total", "Packets that it was to answer itself.")
            .reasons(&Labels::default(), &self.answers.counters);
        self.export_interfaces(page);
        self.export_queues(page);
    }

    fn export_interfaces(&self, page: &mut Page) {
        let boundary: BTreeSet<_> = self.config.boundary.iter().collect();
        let inside: BTreeSet<_> = self.config.inside().collect();
        let guarded = self.edge.links.iter().map(|link| link.name.as_str());
        let present: BTreeSet<_> = self.ports.names().chain(guarded).collect();
        for name in inside.union(&boundary) {
            let side = if boundary.contains(name) { "boundary" } else { "inside" };
            let labels = Labels::of("interface", name).with("side", side);
            page.gauge("falcon_node_interface_present", "Whether a named interface exists.")
                .sample(&labels, Some(present.contains(name.as_str())));
        }
        for served in self.plane.described().filter(|interface| interface.role == Role::Served) {
            page.gauge("falcon_node_interface_problems", "What keeps classes from being read.")
                .sample(&Labels::of("interface", &served.link.name), Some(served.problems.len()));
        }
    }

    fn export_queues(&self, page: &mut Page) {
        let readings: Vec<_> =
            self.plane.described().flat_map(|interface| self.readings(interface)).collect();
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
        gauge("falcon_node_drops_per_second", "The packets that it drops.", |reading| {
            reading.drops_per_second.map(f64::from)
        });
        gauge("falcon_node_marks_per_second", "The packets that it ECN-marks.", |reading| {
            reading.marks_per_second.map(f64::from)
        });
    }

    /// As DSCP 0, the deepest queue of unclassified traffic; and each queue that `--queue` names. An
    /// interface that is not served counts if it has a queue that served traffic may meet.
    fn readings(&self, interface: &Interface) -> Vec<(Labels, Reading)> {
        let Interface { link, role, leaves, named, .. } = interface;
        let has_queue = leaves.iter().any(|leaf| leaf.kind != "noqueue");
        if !(*role == Role::Served || (has_queue && *role != Role::Outside)) {
            return Vec::new();
        }
        let read = |leaf| self.plane.read(link.index, leaf);
        let defaults = (0..leaves.len()).filter(|&leaf| leaves[leaf].is_default);
        let unclassified = defaults.map(read).max_by_key(|reading| reading.depth);
        // Its queue is that of the interfaces under it.
        let unclassified = unclassified.filter(|_| has_queue || !interface.is_stacked);
        let mut by_class = BTreeMap::from([(0, unclassified)]);
        by_class.extend(named.iter().map(|&(dscp, leaf)| (dscp.value(), leaf.map(read))));
        let labelled = |(dscp, reading): (u8, Option<Reading>)| {
            (Labels::of("interface", &link.name).with("dscp", dscp), reading.unwrap_or_default())
        };
        by_class.into_iter().map(labelled).collect()
    }
}
