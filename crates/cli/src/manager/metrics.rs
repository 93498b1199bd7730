//! The manager's page of metrics. Any user can read it, so it names no user and no destination.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};

use falcon_cm::{StreamId, Time};
use falcon_host::daemon::{Clients, Extension, Streams};
use falcon_metrics::{Exporter, Labels, Page};

use super::privileged::Services;

/// What joins the daemon's loop: the privileged services and the exporter, either of which may be absent.
pub(super) struct Exported {
    pub(super) services: Option<Services>,
    pub(super) exporter: Option<Exporter>,
}

impl Extension for Exported {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let mut descriptors = self.services.as_ref().map_or(Vec::new(), Services::descriptors);
        descriptors.extend(self.exporter.as_ref().map(AsFd::as_fd));
        descriptors
    }

    fn next_deadline(&self) -> Option<Time> {
        self.services.as_ref()?.next_deadline()
    }

    fn serve(&mut self, streams: &mut Streams) {
        self.services.iter_mut().for_each(|services| services.serve(streams));
        let Some(exporter) = &mut self.exporter else { return };
        exporter.serve(|page| {
            export_streams(streams, page);
            self.services.iter_mut().for_each(|services| services.export(page));
        });
    }

    fn probe(&mut self, streams: &mut Streams, stream: StreamId) {
        self.services.iter_mut().for_each(|services| services.probe(streams, stream));
    }

    fn forget(&mut self, stream: StreamId) {
        self.services.iter_mut().for_each(|services| services.forget(stream));
    }
}

fn export_streams(all: &Streams, page: &mut Page) {
    let Clients { connected, refused, dismissed, .. } = all.clients;
    page.gauge("falcon_manager_clients", "The processes that are connected.").only(connected);
    page.counter("falcon_manager_dropped_clients_total", "Those that it has sent away.")
        .reasons(&Labels::default(), [("refused", refused), ("dismissed", dismissed)]);

    page.gauge("falcon_manager_left_out_streams", "Streams whose peer is outside --probe.")
        .only(all.left_out());

    let mut macroflows: BTreeMap<_, [u64; 3]> = BTreeMap::new();
    let mut streams = BTreeMap::from(LIMITS.map(|limit| (limit, 0u64)));
    let now = falcon_runtime::clock::now();
    for macroflow in all.core.status(now) {
        for stream in &macroflow.streams {
            *streams.entry(stream.limit.name()).or_default() += 1;
        }
        let sums = macroflows.entry((macroflow.controller, macroflow.regime.name())).or_default();
        for (sum, more) in sums.iter_mut().zip([1, macroflow.window, macroflow.outstanding]) {
            *sum = sum.saturating_add(more);
        }
    }
    for (limit, count) in streams {
        page.gauge("falcon_manager_streams", "Streams, by what limits them.")
            .sample(&Labels::of("limit", limit), Some(count));
    }
    let gauges = [
        ("falcon_manager_macroflows", "Macroflows, by controller and by what that goes by."),
        ("falcon_manager_window_bytes", "The sum of their windows."),
        ("falcon_manager_outstanding_bytes", "What they have outstanding."),
    ];
    for (which, (name, help)) in gauges.into_iter().enumerate() {
        let mut family = page.gauge(name, help);
        for ((controller, regime), sums) in &macroflows {
            let labels = Labels::of("controller", controller).with("regime", regime);
            family.sample(&labels, Some(sums[which]));
        }
    }
}

/// These have a series even without a stream.
const LIMITS: [&str; 6] = ["idle", "application", "window", "pacing", "isolation", "lapse"];
