//! The source role: send P, match P' to it, and report the path.

mod config;

pub use config::{Config, WayBack};

use std::collections::VecDeque;
use std::time::Duration;

use falcon_wire::header::{self, Form, Header, HeaderBytes, Kind, MAX_HOPS, Request};
use falcon_wire::path_record::{self, PathRecord};
use falcon_wire::{Dscp, Fields, Packet};
use rand_chacha::ChaCha12Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::backpressure::HeadroomTrend;
use crate::baseline::Baseline;
use crate::loops::Loops;
use crate::reasons::reasons;
use crate::report::{HopReport, PathReport};
use crate::service_rate::ServiceRate;
use crate::{Time, readings};

/// The most probes that await an answer. With more, the oldest times out early.
pub const MAX_OUTSTANDING: usize = 65_536;
/// The hop limit with which P must be sent.
pub const HOP_LIMIT: u8 = 64;

reasons! {
    /// Why a source did not accept a packet.
    Rejection {
        /// It is not a P' that has reached its end.
        NotForUs = "not_for_us",
        /// It answers no outstanding P: it is late, repeated, forged or another source's (F32).
        NotAwaited = "not_awaited",
    }
}

/// Probes one path.
#[derive(Debug)]
pub struct Source {
    config: Config,
    way_back: WayBack,
    nonces: ChaCha12Rng,
    /// The sequence number of the front of `outstanding`.
    oldest: u32,
    /// Consecutive probes, with `None` for those that are answered. The front is never `None`.
    outstanding: VecDeque<Option<Outstanding>>,
    /// The entries that the next P has room for.
    room: usize,
    has_flow_control: bool,
    /// The class of the flow that P follows, if its nodes are asked to vouch for that.
    flows_class: Option<Dscp>,
    /// What turns a [`Time`] into a timestamp, once the clocks are said to agree.
    clock_offset: Option<u32>,
    path: Option<PathState>,
}

#[derive(Debug, Clone, Copy)]
struct Outstanding {
    sent: Time,
    nonce: u64,
}

/// What has been learned of one path, and is dropped with it (F27).
#[derive(Debug)]
struct PathState {
    record: PathRecord,
    /// The latest probe that has taken it.
    newest: u32,
    baseline: Baseline,
    way_back: Baseline,
    hops: Vec<(ServiceRate, HeadroomTrend)>,
    loops: Loops,
}

impl PathState {
    fn new(record: PathRecord, sequence: u32) -> Self {
        Self {
            record,
            newest: sequence,
            baseline: Baseline::default(),
            way_back: Baseline::default(),
            hops: vec![Default::default(); record.hops().len()],
            loops: Loops::default(),
        }
    }

    fn has_later_than(&self, sequence: u32) -> bool {
        self.newest.wrapping_sub(sequence).cast_signed() > 0
    }
}

impl Source {
    /// A source whose nonces are as unpredictable as `seed`.
    pub fn new(config: Config, seed: [u8; 32]) -> Self {
        Self {
            config,
            way_back: WayBack::default(),
            nonces: ChaCha12Rng::from_seed(seed),
            oldest: 1,
            outstanding: VecDeque::new(),
            room: MAX_HOPS,
            has_flow_control: false,
            flows_class: None,
            clock_offset: None,
            path: None,
        }
    }

    /// Chooses how the way back is found, from the next P on.
    pub fn set_way_back(&mut self, way_back: WayBack) {
        self.way_back = way_back;
    }

    /// Reads another class's queues, from the next P on.
    pub fn monitor(&mut self, class: Dscp) {
        if std::mem::replace(&mut self.config.monitored, class) != class {
            self.path.iter_mut().for_each(|path| path.hops.fill(Default::default()));
        }
    }

    /// Says that P follows a flow of this class, and asks the nodes to vouch for that (F4). They route
    /// P by the monitored class, so they are not asked while that is another.
    pub fn follow(&mut self, class: Dscp) {
        self.flows_class = Some(class);
    }

    /// Says that this host's TAI clock agrees with the receiver's, and what its low 32 bits are `now`.
    /// Reports then have a one-way baseline (F22).
    pub fn synchronize(&mut self, now: Time, timestamp_ns: u32) {
        self.clock_offset = Some(timestamp_ns.wrapping_sub(now.as_nanos() as u32));
    }

    /// The Hop-by-Hop header of the next P, to be sent at once with [`HOP_LIMIT`]. Probes count from
    /// 1. `local_wait` is how long P will queue in the sending host.
    pub fn probe(&mut self, now: Time, local_wait: Duration) -> HeaderBytes {
        if self.outstanding.len() > MAX_OUTSTANDING {
            self.retire_oldest();
        }
        let sequence = self.oldest.wrapping_add(self.outstanding.len() as u32);
        let mut request = Request::new(sequence, self.nonces.next_u64());
        request.namespace = self.config.namespace;
        request.monitored = self.config.monitored;
        request.return_class = self.config.return_class;
        let more = self.has_flow_control && self.config.follows_flow_control;
        request.fields = self.config.fields | if more { Fields::FLOW_CONTROL } else { Fields(0) };
        request.form = if self.config.aggregate { Form::Aggregate } else { Form::Trace };
        request.capabilities = self.config.capabilities;
        request.waited = local_wait;
        request.initial_hop_limit = HOP_LIMIT;
        request.ranging = self.path.as_mut().and_then(|path| path.loops.next(now));
        request.vouched = (self.flows_class == Some(request.monitored)).then_some(0);
        self.outstanding.push_back(Some(Outstanding { sent: now, nonce: request.nonce }));
        match &self.way_back {
            WayBack::RecordedIds => request.probe_header(self.room),
            WayBack::RecordedSids => request.probe_header_for_sids(self.room),
            WayBack::Derived => request.probe_header(0),
            WayBack::Supplied(segments) => request.probe_header_supplying(segments),
        }
    }

    /// Turns an IPv6 packet into a report, if it is the first answer to an outstanding probe.
    pub fn receive(&mut self, now: Time, packet: &[u8]) -> Result<PathReport, Rejection> {
        if !header::is_claimed(packet, self.config.namespace) {
            return Err(Rejection::NotForUs);
        }
        let answer = Packet::parse(packet)?;
        let header = Header::new(answer.hop_by_hop.ok_or(Rejection::NotForUs)?)?;
        if header.kind() != Kind::Return || answer.srh.is_some_and(|srh| srh.segments_left() > 0) {
            return Err(Rejection::NotForUs);
        }
        let request = header.request();
        let index = request.sequence.wrapping_sub(self.oldest) as usize;
        let probe = (self.outstanding.get(index).copied().flatten())
            .filter(|probe| probe.nonce == request.nonce && now - probe.sent < self.config.timeout)
            .ok_or(Rejection::NotAwaited)?;
        let payload = answer.udp()?.payload;
        let (record, readings) = readings::of(&header, payload, answer.ip.hop_limit)?;

        self.outstanding[index] = None;
        self.drop_answered();
        // After a move to a shorter path, the old one's answers still come between the new one's.
        let is_outdated = (self.path.as_ref())
            .is_some_and(|path| path.record != record && path.has_later_than(request.sequence));
        if !is_outdated {
            self.fit_room(&record);
            self.has_flow_control =
                readings.iter().flatten().any(|reading| reading.throttled.is_some());
        }
        let is_new_path = !is_outdated
            && self.path.as_ref().is_some_and(|path| path.record.differs_from(&record));
        let path = match &mut self.path {
            Some(path) if path.record == record => path,
            _ if is_outdated => &mut PathState::new(record, request.sequence),
            path => path.insert(PathState::new(record, request.sequence)),
        };
        if !path.has_later_than(request.sequence) {
            path.newest = request.sequence;
        }
        let rtt = now - probe.sent;
        let cut = record.is_cut() || (header.trace().overflowed() && readings.contains(&None));
        let age_of = |timestamp: Option<u32>| {
            let own = (now.as_nanos() as u32).wrapping_add(self.clock_offset?);
            Some(Duration::from_nanos(own.wrapping_sub(timestamp?).into()))
                .filter(|&age| age <= rtt)
        };
        let mut hops: Vec<_> = (record.hops().iter().zip(readings).zip(&mut path.hops))
            .map(|((&hop, reading), (service_rate, trend))| {
                let reading = reading.unwrap_or_default();
                HopReport {
                    hop,
                    reading,
                    queue_delay: service_rate.delay(now, &reading),
                    until_throttling: trend.until_throttling(now, &reading),
                    loop_delay: age_of(reading.timestamp_ns).map(|age| (2 * age).min(rtt)),
                }
            })
            .collect();
        if self.config.measures_loops {
            path.loops.update(rtt, request.ranging, &mut hops);
        }
        let baseline_rtt = path.baseline.update(now, rtt, request.waited);
        // The way back is the one to measure, since P' is sure to have the priority class.
        let way_back = age_of(path_record::timestamp_ns(payload))
            .map(|way_back| path.way_back.update(now, way_back, Duration::ZERO));
        Ok(PathReport {
            sequence: request.sequence,
            rtt,
            baseline_rtt,
            baseline_one_way: way_back.and_then(|way_back| baseline_rtt.checked_sub(way_back)),
            hops,
            unobserved_hops: record.unobserved(),
            cut,
            is_new_path,
            carried_aggregate: header.aggregate(),
            is_unrecorded: record.is_unrecorded(),
            is_outdated,
            monitored: request.monitored,
            vouched_hops: path_record::vouched(payload),
            routers: record.routers(),
        })
    }

    /// When the oldest outstanding probe times out, or `None` if none is outstanding.
    pub fn next_timeout(&self) -> Option<Time> {
        let oldest = (*self.outstanding.front()?)?;
        Some(if self.outstanding.len() > MAX_OUTSTANDING {
            oldest.sent
        } else {
            oldest.sent + self.config.timeout
        })
    }

    /// Gives up on one probe whose time has passed, and gives its sequence number. Call it until it
    /// gives `None`, and before each [`Self::probe`].
    pub fn poll_timeout(&mut self, now: Time) -> Option<u32> {
        (self.next_timeout()? <= now).then(|| self.retire_oldest())
    }

    fn retire_oldest(&mut self) -> u32 {
        let sequence = self.oldest;
        self.outstanding[0] = None;
        self.drop_answered();
        // The silence may come from a path that has outgrown the trace.
        self.room = MAX_HOPS;
        sequence
    }

    fn drop_answered(&mut self) {
        while let Some(None) = self.outstanding.front() {
            self.outstanding.pop_front();
            self.oldest = self.oldest.wrapping_add(1);
        }
    }

    /// Once the path is known, P need not carry room for the longest one.
    fn fit_room(&mut self, record: &PathRecord) {
        // A router that runs kernel IOAM beside FALCON writes two entries.
        let entries = 2 * usize::from(record.routers()) - usize::from(record.unobserved());
        self.room = if record.is_cut() { MAX_HOPS } else { entries + SPARE_HOPS };
    }
}

/// Room for a detour, so that the first probe after a reroute is usually whole.
const SPARE_HOPS: usize = 4;
