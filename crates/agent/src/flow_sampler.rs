//! Picks the flow that a path's bare probes imitate.

use std::time::Duration;

use falcon_linux::clock;
use falcon_linux::socket::{Departure, FlowWatch, Probe};
use falcon_proto::{Source, Time};
use falcon_wire::follow::Flow;

#[derive(Debug, Default)]
pub(crate) struct FlowSampler {
    /// A flow of the monitored traffic, and when it was last seen.
    pub(crate) seen: Option<(Flow, Departure, Time)>,
    /// The same for the flow of the latest bare probe.
    checked: Option<(Flow, Departure, Time)>,
}

impl FlowSampler {
    pub(crate) fn update(&mut self, watch: &FlowWatch) {
        let Some((flow, departure)) = watch.look() else { return };
        self.seen = Some((flow, departure, clock::now()));
        if self.checked.is_some_and(|(checked, ..)| checked == flow) {
            self.checked = self.seen;
        }
    }

    /// Sends the bare probe that goes with a check probe, if any. One that is not sent counts as lost.
    pub(crate) fn check<R>(
        &mut self,
        source: &mut Source,
        send: impl FnOnce(Probe<'_>, Flow, Departure) -> R,
    ) {
        let now = clock::now();
        let is_live = |&(.., at): &(Flow, Departure, Time)| now - at < FLOW_MEMORY;
        let suspect = self.checked.filter(|it| is_live(it) && source.suspects_flow());
        self.checked = suspect.or(self.seen.filter(is_live));
        let header = source.check_flow(now, self.checked.map(|it| it.1.is_long));
        if let Some((header, (flow, departure, _))) = header.zip(self.checked) {
            send(Probe::bare(&header, source, departure.is_long), flow, departure);
        }
    }
}

/// After so long without a packet, a flow has ended.
const FLOW_MEMORY: Duration = Duration::from_secs(1);
