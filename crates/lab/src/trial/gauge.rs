//! Samples the slow link's qdiscs over netlink, as `tc -s` would.

use std::io;
use std::ops::Range;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use falcon_linux::netlink::{Netlink, Qdisc};
use falcon_linux::{Context, Stop, Worker};

use crate::topology::End;
use crate::{Error, Lab, delay_line, shaping};

/// The record of a lab's first shaped link, from the first of its two nodes to the second.
#[derive(Debug)]
pub struct Gauge {
    /// About one a millisecond.
    pub samples: Vec<Sample>,
    rate: u64,
}

/// The link at one moment.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    /// When.
    pub at: Instant,
    /// The backlog of unclassified traffic, over the link's rate.
    pub delay: Duration,
    /// The bytes of that traffic that have left.
    pub sent: u64,
    /// The bytes that have left in the priority class, in both directions.
    pub probes: [u64; 2],
}

/// A gauge at work.
#[derive(Debug)]
pub struct Running {
    worker: Worker,
    outcome: mpsc::Receiver<Result<Vec<Sample>, Error>>,
    rate: u64,
}

impl Gauge {
    /// Starts sampling. The link must have a priority class.
    pub fn start(lab: &Lab) -> Result<Running, Error> {
        let mut links = lab.topology.links.iter();
        let (ends, rate) = links
            .find_map(|link| Some((&link.ends, link.ends[0].shaping.as_ref()?.rate)))
            .ok_or(io::ErrorKind::NotFound)
            .cannot("find a shaped link to watch")?;
        let mut forward = Port::open(lab, &ends[0])?;
        let mut reverse = Port::open(lab, &ends[1])?;
        let (done, outcome) = mpsc::channel();
        let mut sample = move |stop: &Stop| {
            // A gauge that waited for a time slice would miss just the busy moments.
            delay_line::run_before_others();
            let mut samples = Vec::new();
            let mut replies = 0;
            while samples.len() < MAX_SAMPLES && !stop.wait(INTERVAL)? {
                if samples.len() % SAMPLES_PER_REVERSE_SAMPLE == 0 {
                    replies = reverse.read()?.1.sent;
                }
                let (Qdisc { depth, sent, .. }, priority) = forward.read()?;
                let delay = Duration::from_secs_f64(8.0 * f64::from(depth) / rate as f64);
                let probes = [priority.sent, replies];
                samples.push(Sample { at: Instant::now(), delay, sent, probes });
            }
            Ok(samples)
        };
        let worker = Worker::spawn("gauge", move |stop| drop(done.send(sample(stop))))?;
        Ok(Running { worker, outcome, rate })
    }

    /// The samples in `span`.
    pub fn within(&self, span: &Range<Instant>) -> &[Sample] {
        let before = |moment| self.samples.partition_point(|sample| sample.at < moment);
        &self.samples[before(span.start)..before(span.end)]
    }

    /// The queuing delay that `percent` of the samples in `span` keep within; zero without any.
    pub fn delay(&self, span: &Range<Instant>, percent: usize) -> Duration {
        let mut delays: Vec<_> = self.within(span).iter().map(|sample| sample.delay).collect();
        delays.sort_unstable();
        delays.get(delays.len().saturating_sub(1) * percent / 100).copied().unwrap_or_default()
    }

    /// The part of the link that the priority class took in `span`, in both directions.
    pub fn probe_shares(&self, span: &Range<Instant>) -> [f64; 2] {
        let [first, .., last] = self.within(span) else {
            return [f64::NAN; 2];
        };
        let capacity = (last.at - first.at).as_secs_f64() * self.rate as f64 / 8.0;
        [0, 1].map(|direction| (last.probes[direction] - first.probes[direction]) as f64 / capacity)
    }
}

impl Running {
    /// Ends the sampling.
    pub fn stop(self) -> Result<Gauge, Error> {
        drop(self.worker);
        let samples = self.outcome.recv().map_err(io::Error::other).cannot("read the gauge")??;
        Ok(Gauge { samples, rate: self.rate })
    }
}

struct Port {
    netlink: Netlink,
    ifindex: u32,
}

impl Port {
    fn open(lab: &Lab, end: &End) -> Result<Self, Error> {
        let mut netlink = lab.network.namespace(end.node).run(Netlink::open)??;
        let link = netlink.link_named(&end.interface)?.ok_or(io::ErrorKind::NotFound);
        Ok(Self { ifindex: link.cannot("find the slow link's interface")?.index, netlink })
    }

    /// The queues of unclassified traffic and of the priority class.
    fn read(&mut self) -> Result<(Qdisc, Qdisc), Error> {
        let qdiscs = self.netlink.qdiscs()?;
        let leaf = |minor: u32| {
            let mut own = qdiscs.iter().filter(|qdisc| qdisc.ifindex == self.ifindex);
            let found = own.find(|qdisc| qdisc.handle.0 == minor << 16).cloned();
            found.ok_or(io::ErrorKind::NotFound).cannot("find the slow link's queues")
        };
        Ok((leaf(shaping::DEFAULT_LEAF)?, leaf(shaping::PRIORITY_LEAF)?))
    }
}

/// In step with no sender's timer.
const INTERVAL: Duration = Duration::from_micros(937);
const SAMPLES_PER_REVERSE_SAMPLE: usize = 16;
/// Over a quarter of an hour.
const MAX_SAMPLES: usize = 1 << 20;
