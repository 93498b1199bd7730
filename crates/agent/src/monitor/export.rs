//! A monitor's page of metrics. After the first, each part is one metric of one target.

use falcon_metrics::{Labels, Page};
use falcon_proto::probing::PathId;
use falcon_wire::path_record::Hop;

use super::rounds::Monitor;
use super::target::Target;
use super::{Config, hops};

impl Monitor {
    /// Says whether more parts follow.
    pub(super) fn export(&self, part: usize, page: &mut Page) -> bool {
        let count = self.set.iter().len();
        match part.checked_sub(1) {
            None => self.export_own(page),
            Some(at) => {
                METRICS[at / count](&self.set[PathId((at % count) as u32)].data, &self.config, page)
            }
        }
        part < METRICS.len() * count
    }

    fn export_own(&self, page: &mut Page) {
        page.counter("falcon_monitor_rejected_answers_total", "Replies that were not accepted.")
            .reasons(&Labels::default(), self.set.rejected());
        page.counter("falcon_monitor_overruns_total", "Replies that came faster than it read.")
            .only(self.overruns);
        page.counter("falcon_monitor_skipped_probes_total", "Probes that it had no time to send.")
            .only(self.skipped);
        page.gauge("falcon_monitor_hops", "The hops that have series.")
            .only(self.series_count.listed);
        page.gauge("falcon_monitor_hops_limit", "The most that may.").only(self.config.max_hops);
        page.counter("falcon_monitor_unlisted_readings_total", "Readings of hops without room.")
            .only(self.series_count.unlisted);
    }
}

const METRICS: &[fn(&Target, &Config, &mut Page)] = &[
    |target, _, page| {
        page.gauge("falcon_path_info", "The address that is probed.").sample(
            &target.labels.clone().with("address", target.address.ip().to_canonical()),
            Some(true),
        );
    },
    |target, _, page| {
        page.gauge("falcon_path_up", "Whether the destination answers.")
            .sample(&target.labels, target.is_up);
    },
    |target, _, page| {
        page.gauge("falcon_path_partial", "Whether a node answers in the destination's place.")
            .sample(&target.labels, target.report.as_ref().map(|report| report.is_partial));
    },
    |target, _, page| {
        page.counter("falcon_path_probes_total", "Probes, by what became of them.")
            .reasons(&target.labels, &target.outcomes);
    },
    |target, _, page| {
        page.counter("falcon_path_changes_total", "Replies over another path than the last.")
            .sample(&target.labels, Some(target.path_changes));
    },
    |target, Config { buckets, .. }, page| {
        let mut family = page.histogram("falcon_path_rtt_seconds", "The probes' RTTs.");
        family.distribution(&target.labels, buckets, &target.rtt);
    },
    |target, Config { buckets, .. }, page| {
        page.histogram("falcon_path_queue_delay_seconds", "The queuing on the whole path.")
            .distribution(&target.labels, buckets, &target.queue_delay);
    },
    |target, _, page| {
        page.gauge("falcon_path_baseline_rtt_seconds", "The RTT without queuing.")
            .sample(&target.labels, target.report.as_ref().map(|report| report.baseline_rtt));
    },
    |target, _, page| {
        page.gauge("falcon_path_explained", "Whether the readings explain the path's delay.")
            .sample(&target.labels, target.check().explains_path);
    },
    |target, _, page| {
        page.gauge("falcon_path_unexplained_delay_seconds", "The queuing that no reading shows.")
            .sample(&target.labels, target.check().unexplained_delay);
    },
    |target, config, page| {
        let mut family = page.gauge("falcon_path_unexplained_info", "Where most of that is.");
        let Some(stretch) = target.check().stretch else { return };
        let name = |end: Option<Hop>, host: &str| {
            end.map_or_else(|| host.to_owned(), |hop| hops::node_name(hop.node, config))
        };
        let labels = (target.labels.clone().with("from", name(stretch.from, "source")))
            .with("to", name(stretch.to, "destination"));
        family.sample(&labels, Some(true));
    },
    |target, _, page| {
        page.gauge("falcon_path_routers", "The routers on the path.")
            .sample(&target.labels, target.report.as_ref().map(|report| report.routers));
    },
    |target, _, page| {
        page.gauge("falcon_path_unobserved_routers", "Those of them that report nothing.")
            .sample(&target.labels, target.report.as_ref().map(|report| report.unobserved_hops));
    },
    |target, Config { buckets, .. }, page| {
        let mut family = page.histogram("falcon_hop_queue_delay_seconds", "A hop's queuing delay.");
        target.hops.iter().for_each(|hop| family.distribution(&hop.labels, buckets, &hop.delay));
    },
    |target, _, page| {
        let mut family = page.counter("falcon_hop_congested_total", "Readings while congested.");
        target.hops.iter().for_each(|hop| family.sample(&hop.labels, Some(hop.congested)));
    },
    |target, _, page| {
        let mut family = page.counter("falcon_hop_throttled_total", "Readings while held back.");
        target.hops.iter().for_each(|hop| family.sample(&hop.labels, hop.throttled));
    },
    |target, _, page| {
        let mut family = page.gauge("falcon_hop_queue_bytes", "What waits in a hop's queue.");
        target.hops.iter().for_each(|hop| family.sample(&hop.labels, hop.reading.depth));
    },
    |target, _, page| {
        let mut family = page.gauge("falcon_hop_link_queue_bytes", "What waits on its whole link.");
        target.hops.iter().for_each(|hop| family.sample(&hop.labels, hop.reading.link_depth));
    },
    |target, _, page| {
        let mut family = page.gauge("falcon_hop_drops_per_second", "Packets that its queue drops.");
        target.hops.iter().for_each(|hop| family.sample(&hop.labels, hop.reading.drops_per_second));
    },
    |target, _, page| {
        let mut family = page.gauge("falcon_hop_marks_per_second", "Packets that it ECN-marks.");
        target.hops.iter().for_each(|hop| family.sample(&hop.labels, hop.reading.marks_per_second));
    },
    |target, _, page| {
        let mut family = page.gauge("falcon_hop_utilization_ratio", "How busy it is, from 0 to 1.");
        for hop in target.hops.iter() {
            family.sample(&hop.labels, hop.reading.utilization.map(|it| it.fraction()));
        }
    },
    |target, _, page| {
        let mut family =
            page.gauge("falcon_hop_capacity_bytes_per_second", "The most that its queue may send.");
        for hop in target.hops.iter() {
            family.sample(&hop.labels, hop.reading.capacity_kbps.map(|it| 125 * u64::from(it)));
        }
    },
    |target, _, page| {
        let mut family =
            page.gauge("falcon_hop_headroom_bytes", "What it can take before it throttles.");
        target.hops.iter().for_each(|hop| family.sample(&hop.labels, hop.reading.headroom));
    },
];
