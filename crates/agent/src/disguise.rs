//! Whether a probe that follows a flow may look like that flow.
//!
//! Only then does ECMP by ports keep it on the flow's path. But NAT and stateful firewalls take such a
//! packet for invalid. So over IPv4 a probe is plain UDP until a reply has shown that there is no NAT,
//! and over IPv6 it is plain only where a node answers for a silent destination.

use std::time::Duration;

use falcon_proto::{PathReport, Time};

#[derive(Debug)]
pub(crate) struct Disguise {
    is_ipv4: bool,
    is_worn: bool,
    /// When the first probe since the latest reply left.
    silent_since: Option<Time>,
    rtt: Duration,
    /// Until then, probes over IPv4 stay plain.
    next_try: Time,
}

impl Disguise {
    pub(crate) fn new(is_ipv4: bool) -> Self {
        Self {
            is_ipv4,
            is_worn: !is_ipv4,
            silent_since: None,
            rtt: Duration::ZERO,
            next_try: Time::ZERO,
        }
    }

    /// Call it for each probe, before [`Self::is_worn`].
    pub(crate) fn on_probe(&mut self, now: Time) {
        if now - *self.silent_since.get_or_insert(now) < PATIENCE.max(4 * self.rtt) {
            return;
        }
        if self.is_worn {
            self.next_try = now + RETRY;
        }
        self.is_worn = !self.is_worn && !self.is_ipv4;
        self.silent_since = Some(now);
    }

    pub(crate) fn is_worn(&self) -> bool {
        self.is_worn
    }

    /// Says whether the report may stand for the flow's path.
    pub(crate) fn on_reply(&mut self, now: Time, report: &PathReport) -> bool {
        self.silent_since = None;
        self.rtt = report.rtt;
        let is_open = !self.is_worn && !report.is_partial && !report.is_translated;
        self.is_worn |= is_open && (!self.is_ipv4 || now >= self.next_try);
        self.is_ipv4 || !is_open
    }
}

/// Longer than any RTT but a satellite's.
const PATIENCE: Duration = Duration::from_millis(700);
const RETRY: Duration = Duration::from_secs(300);
