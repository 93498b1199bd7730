//! Samples the slow link's qdiscs over netlink, as `tc -s` would.

use std::io;
use std::ops::Range;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use falcon_linux::netlink::Netlink;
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
        let (mut out, mut back) = (Port::open(lab, &ends[0])?, Port::open(lab, &ends[1])?);
        let (done, outcome) = mpsc::channel();
        let mut sample = move |stop: &Stop| {
            // A gauge that waited for a time slice would miss just the busy moments.
            delay_line::run_before_others();
            let (mut samples, mut probes_back) = (Vec::new(), 0);
            while samples.len() < MAX_SAMPLES && !stop.wait(INTERVAL)? {
                if samples.len() % SAMPLES_A_LOOK_BACK == 0 {
                    probes_back = back.read()?.probes;
                }
                let Counters { depth, sent, probes } = out.read()?;
                let delay = Duration::from_secs_f64(8.0 * f64::from(depth) / rate as f64);
                let probes = [probes, probes_back];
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
        [0, 1].map(|way| (last.probes[way] - first.probes[way]) as f64 / capacity)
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

#[derive(Default)]
struct Counters {
    depth: u32,
    sent: u64,
    probes: u64,
}

impl Port {
    fn open(lab: &Lab, end: &End) -> Result<Self, Error> {
        let mut netlink = lab.network.namespace(end.node).run(Netlink::open)??;
        let link = netlink.link_named(&end.interface)?.ok_or(io::ErrorKind::NotFound);
        Ok(Self { ifindex: link.cannot("find the slow link's interface")?.index, netlink })
    }

    fn read(&mut self) -> Result<Counters, Error> {
        let qdiscs = self.netlink.qdiscs()?;
        let leaf = |minor: u32| {
            let mut own = qdiscs.iter().filter(|qdisc| qdisc.ifindex == self.ifindex);
            let found = own.find(|qdisc| qdisc.handle.0 == minor << 16);
            found.ok_or(io::ErrorKind::NotFound).cannot("find the slow link's queues")
        };
        let (data, priority) = (leaf(shaping::DEFAULT_LEAF)?, leaf(shaping::PRIORITY_LEAF)?);
        Ok(Counters { depth: data.depth, sent: data.sent, probes: priority.sent })
    }
}

/// In step with no sender's timer.
const INTERVAL: Duration = Duration::from_micros(937);
const SAMPLES_A_LOOK_BACK: usize = 16;
/// Over a quarter of an hour.
const MAX_SAMPLES: usize = 1 << 20;
