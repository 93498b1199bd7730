//! Congestion control on trial: a long path with one slow link, transfers over it, and a gauge on its
//! queue that owes nothing to any controller. `falcon demo` and the benchmarks share it.

mod gauge;
mod tcp;
mod transfer;

pub use gauge::{Gauge, Running, Sample};
pub use tcp::{is_available, tcp};
pub use transfer::{Cargo, Transfer};

use std::ops::Range;
use std::time::{Duration, Instant};

use falcon_config::File;
use falcon_linux::Stop;
use falcon_wire::Dscp;

use crate::load::Sender;
use crate::{Error, Lab, Topology};

/// The slow link's bits a second, in whole frames.
pub const RATE: u64 = 50_000_000;
/// Of the long path, without queues.
pub const RTT: Duration = Duration::from_millis(60);
/// The slow link's usual buffer.
pub const BUFFER: Duration = Duration::from_millis(120);
/// The square wave is off for this long, then on for as long.
pub const PHASE: Duration = Duration::from_secs(1);
/// What figures leave out at the start, so that they are not about slow start.
pub const WARM_UP: Duration = Duration::from_secs(2);

/// Where the slow link of the long path is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bottleneck {
    /// After the first router.
    First,
    /// After the last router.
    Last,
    /// After the first router, and no router has FALCON.
    Unobserved,
}

/// `sender`, `first`, `last` and `receiver` in a line, with a `neighbour` at the slow link's router.
pub fn long_path(bottleneck: Bottleneck, buffer: Duration) -> Topology {
    let slow = format!(", rate = '{RATE}bit', buffer = '{}us'", buffer.as_micros());
    let kind = if bottleneck == Bottleneck::Unobserved { "plain" } else { "falcon" };
    let (router, middle, end) = match bottleneck {
        Bottleneck::Last => ("last", "", slow.as_str()),
        _ => ("first", slow.as_str(), ""),
    };
    // Over a veth a packet counts against its socket until it leaves the router's queue, which would
    // hold TCP back as no cable does. So the hosts' links have a delay.
    let text = format!(
        "node = [
            {{ name = 'sender', kind = 'host' }},
            {{ name = 'first', kind = '{kind}' }},
            {{ name = 'last', kind = '{kind}' }},
            {{ name = 'receiver', kind = 'host' }},
            {{ name = 'neighbour', kind = 'host', responder = false }},
        ]
        link = [
            {{ between = ['sender', 'first'], delay = '100us' }},
            {{ between = ['first', 'last'], delay = '29800us'{middle} }},
            {{ between = ['last', 'receiver'], delay = '100us'{end} }},
            {{ between = ['neighbour', '{router}'], delay = '100us' }},
        ]"
    );
    topology(&text).expect("its buffer is in range")
}

/// Reads the topology of a trial, which leaves the cores to the senders and to other trials.
pub fn topology(text: &str) -> Result<Topology, falcon_config::Error> {
    Ok(Topology { is_punctual: false, ..Topology::parse(&File::new("a trial", text))? })
}

/// Has these nodes run `falcon manager --tcp`.
pub fn add_managers(topology: &mut Topology, nodes: &[&str]) {
    for node in topology.nodes.iter_mut().filter(|node| nodes.contains(&node.name.as_str())) {
        node.manager = Some(vec!["--tcp".to_owned()]);
    }
}

/// What one transfer did beside the square wave.
#[derive(Debug)]
pub struct Outcome {
    /// From the transfer's start to the end.
    pub span: Range<Instant>,
    /// The transfer's arrivals.
    pub cargo: Cargo,
    /// The slow link.
    pub gauge: Gauge,
}

impl Outcome {
    /// Runs the transfer that `start` begins on a [`long_path`] for [`WARM_UP`] and then `cycles` of the
    /// wave, in which the neighbour sends UDP at half the link's rate.
    pub fn beside_square_wave(
        lab: &Lab,
        cycles: u32,
        stop: &Stop,
        start: impl FnOnce(Duration) -> Result<Transfer, Error>,
    ) -> Result<Self, Error> {
        let length = WARM_UP + 2 * PHASE * cycles;
        let load = Sender::new(lab, "neighbour", "receiver", Dscp::BEST_EFFORT)?;
        let gauge = Gauge::start(lab)?;
        let transfer = start(length)?;
        let began = Instant::now();
        let _load = load.start_square_wave(RATE / 2, PHASE, length)?;
        while let Some(left) = length.checked_sub(began.elapsed()) {
            if stop.wait(left)? {
                return Err(Error::Interrupted);
            }
        }
        Ok(Self { span: began..began + length, cargo: transfer.abandon()?, gauge: gauge.stop()? })
    }

    /// The span without the warm-up.
    pub fn measured(&self) -> Range<Instant> {
        self.span.start + WARM_UP..self.span.end
    }

    /// The payload's bits a second.
    pub fn goodput(&self) -> f64 {
        self.cargo.goodput(&self.measured())
    }

    /// The frames of that payload, over the capacity that the wave leaves free. It passes 1 where the
    /// transfer makes the link drop the wave's packets.
    pub fn use_of_free_capacity(&self) -> f64 {
        self.cargo.frame_rate(&self.measured()) / (0.75 * RATE as f64)
    }

    /// The queuing delay that this percentage of the samples keep within.
    pub fn delay(&self, percent: usize) -> Duration {
        self.gauge.delay(&self.measured(), percent)
    }
}
