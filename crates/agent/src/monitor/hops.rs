//! The series of one target's hops. Replies name the hops, so their number has to be bounded here.

use falcon_metrics::{Histogram, Labels};
use falcon_proto::{HopReport, Time};
use falcon_wire::path_record::Hop;
use falcon_wire::{InterfaceId, NodeId, Reading};

use super::Config;

#[derive(Default)]
pub(super) struct Hops(Vec<Series>);

/// Over all targets.
#[derive(Default)]
pub(super) struct SeriesCount {
    /// The hops that have series.
    pub(super) listed: usize,
    /// The readings of hops for which there was no room.
    pub(super) unlisted: u64,
}

pub(super) struct Series {
    pub(super) labels: Labels,
    pub(super) delay: Histogram,
    pub(super) congested: u64,
    /// `None` for a node that cannot tell.
    pub(super) throttled: Option<u64>,
    /// From the latest reply. All is unavailable for a hop that it did not cross.
    pub(super) reading: Reading,
    id: HopId,
    last_read: Time,
}

/// A hop's distance, its node and its egress.
type HopId = (u8, NodeId, InterfaceId);

impl Hops {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Series> {
        self.0.iter()
    }

    pub(super) fn add(
        &mut self,
        now: Time,
        reports: &[HopReport],
        target: &Labels,
        config: &Config,
        count: &mut SeriesCount,
    ) {
        self.leave_path();
        for report in reports {
            let Some(series) = self.find_or_make(&report.hop, target, config, count) else {
                count.unlisted += 1;
                continue;
            };
            series.reading = report.reading;
            series.last_read = now;
            if let Some(delay) = report.queue_delay {
                series.delay.add(&config.buckets, delay);
            }
            series.congested += u64::from(report.reading.congested == Some(true));
            if let Some(is_throttled) = report.reading.throttled {
                *series.throttled.get_or_insert(0) += u64::from(is_throttled);
            }
        }
    }

    pub(super) fn leave_path(&mut self) {
        self.0.iter_mut().for_each(|series| series.reading = Reading::default());
    }

    /// A hop that is still on the path stays, however long the interval.
    pub(super) fn forget_old(&mut self, now: Time, config: &Config, count: &mut SeriesCount) {
        let before = self.0.len();
        let lifetime = config.hop_lifetime.max(2 * config.interval + config.source.timeout);
        self.0.retain(|series| now - series.last_read < lifetime);
        count.listed -= before - self.0.len();
    }

    /// After a reload, keeps those that have the same names and still have room.
    pub(super) fn recount(&mut self, target: &Labels, config: &Config, count: &mut SeriesCount) {
        self.0.retain(|series| series.labels == labels(target, series.id, config));
        self.0.truncate(config.max_hops - count.listed);
        count.listed += self.0.len();
    }

    fn find_or_make(
        &mut self,
        hop: &Hop,
        target: &Labels,
        config: &Config,
        count: &mut SeriesCount,
    ) -> Option<&mut Series> {
        let id = (hop.distance, hop.node, hop.egress);
        if let Some(known) = self.0.iter().position(|series| series.id == id) {
            return self.0.get_mut(known);
        }
        if self.0.len() >= MAX_PER_TARGET || count.listed >= config.max_hops {
            return None;
        }
        // Two hops with the same labels share a series, since Prometheus refuses a page that has it
        // twice.
        let labels = labels(target, id, config);
        if let Some(namesake) = self.0.iter().position(|series| series.labels == labels) {
            self.0[namesake].id = id;
            return self.0.get_mut(namesake);
        }
        count.listed += 1;
        self.0.push(Series {
            labels,
            delay: Histogram::new(&config.buckets),
            congested: 0,
            throttled: None,
            reading: Reading::default(),
            id,
            last_read: Time::ZERO,
        });
        self.0.last_mut()
    }
}

fn labels(target: &Labels, (distance, node, egress): HopId, config: &Config) -> Labels {
    (target.clone().with("hop", distance))
        .with("node", node_name(node, config))
        .with("interface", named(config.names.interface(node.0, egress.0), egress.0))
}

pub(super) fn node_name(node: NodeId, config: &Config) -> String {
    named(config.names.node(node.0), node.0)
}

fn named(name: Option<&str>, id: u16) -> String {
    name.map_or_else(|| id.to_string(), str::to_owned)
}

/// Room for two paths of maximum length, so that one responder cannot use up the global limit.
const MAX_PER_TARGET: usize = 64;
