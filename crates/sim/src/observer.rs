//! Watching a run as it goes.

use std::ops::ControlFlow;
use std::time::Duration;

use falcon_proto::{PathReport, Time};

pub use falcon_switch::Signal as Throttle;

use crate::Port;

/// Is told what a run does. `()` ignores it all.
pub trait Observer {
    /// Called many times a second with the share of the run that is done. `Break` ends the run.
    fn on_progress(&mut self, _now: Time, _done: f64) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    /// The sender of a reliable flow has had its last acknowledgment.
    fn on_flow(&mut self, _flow: &Completion) {}

    /// A flow's controller has been given readings.
    fn on_report(&mut self, _now: Time, _flow: u64, _report: &PathReport) {}

    /// Whether to call [`Self::on_probe`]. It is asked once.
    fn wants_probes(&self) -> bool {
        true
    }

    /// A probe or reply, from its IPv6 header on, starts to leave by a port.
    fn on_probe(&mut self, _now: Time, _port: Port, _packet: &[u8]) {}

    /// A flow-control signal has reached the port that it holds back.
    fn on_throttle(&mut self, _now: Time, _port: Port, _signal: Throttle) {}

    /// Whether to call [`Self::on_packet`], which slows a run down. It is asked once.
    fn wants_packets(&self) -> bool {
        false
    }

    /// A packet has joined a switch's queue, or started to leave any port.
    fn on_packet(&mut self, _now: Time, _step: &Step) {}
}

impl Observer for () {
    fn wants_probes(&self) -> bool {
        false
    }
}

/// A reliable flow that has ended well.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// Flows count from 0 as they start.
    pub flow: u64,
    /// The sender's node.
    pub from: u16,
    /// The receiver's.
    pub to: u16,
    /// The source port.
    pub source_port: u16,
    /// The destination port.
    pub destination_port: u16,
    /// The bytes of payload.
    pub size: u64,
    /// When it started.
    pub start: Time,
    /// From then until its last acknowledgment.
    pub time: Duration,
    /// Its path's base RTT, plus its frames without telemetry at the path's lowest rate.
    pub ideal: Duration,
}

/// One packet at one port.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// The port by which it leaves.
    pub port: Port,
    /// At a switch, the index of the port by which it came.
    pub ingress: Option<u16>,
    /// 0 for the priority class, and the scenario's own from 1.
    pub class: u8,
    /// The bytes of its frame.
    pub size: u32,
    /// Its flow.
    pub flow: u64,
    /// Whether it starts to leave. If not, it has just arrived.
    pub is_leaving: bool,
}

impl Completion {
    /// Its time over the ideal, and at least 1.
    pub fn slowdown(&self) -> f64 {
        (self.time.as_nanos() as f64 / self.ideal.as_nanos().max(1) as f64).max(1.0)
    }
}
