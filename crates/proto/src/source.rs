//! The source role: send the probe, match the reply to it, and report the path.

mod backoff;
mod checker;
mod checking;
mod config;
mod reach;
mod relayed;
mod reporting;
mod trials;

pub use checking::SeenFlow;
pub use config::{Config, ReversePath};
pub use relayed::message_in;

use std::collections::VecDeque;
use std::time::Duration;

use falcon_wire::header::{
    self, Capabilities, Declaration, Form, Handling, Header, HeaderBytes, Kind, MAX_HOPS, Request,
};
use falcon_wire::{Dscp, Fields, Keys, Packet, Reading, ipv4, seal, tunnel};
use rand_chacha::ChaCha12Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use self::backoff::Backoff;
use self::checker::Checker;
use self::reach::{Mode, Reach};
use self::reporting::PathState;
use self::trials::has_missed;
use crate::reasons::reasons;
use crate::report::PathReport;
use crate::{Time, readings};

/// The most probes that await a reply. With more, the oldest times out early.
pub const MAX_OUTSTANDING: usize = 65_536;
/// The hop limit with which a probe must be sent, unless it is [standalone](Config::is_standalone).
pub const HOP_LIMIT: u8 = 64;

reasons! {
    /// Why a source did not accept a packet.
    Rejection {
        /// It is not a reply, or it still has segments left.
        NotForUs = "not_for_us",
        /// It answers no outstanding probe: it is late, repeated, forged or another source's (F32).
        NotAwaited = "not_awaited",
        /// The source has keys, but the receiver or a node has none (F36).
        Unsealed = "unsealed",
        /// It is sealed with a key that the source lacks.
        UnknownKey = "unknown_key",
        /// It has been changed, or a node lacks its key.
        BadSeal = "bad_seal",
    }
}

/// A probe that was not answered in time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unanswered {
    /// Its number.
    pub sequence: u32,
    /// Whether the receiver was at its limit then, so that this is most likely no loss (F30).
    pub is_limited: bool,
    /// Whether the host refused to send it; see [`Source::mark_unsent`].
    pub is_unsent: bool,
}

/// Probes one path.
#[derive(Debug)]
pub struct Source {
    config: Config,
    reverse_path: ReversePath,
    nonces: ChaCha12Rng,
    /// The sequence number of the front of `outstanding`.
    oldest: u32,
    /// Consecutive probes, with `None` for those that are answered. The front is never `None`.
    outstanding: VecDeque<Option<Outstanding>>,
    /// The entries that the next probe has room for.
    room: usize,
    has_flow_control: bool,
    /// What nodes have restricted the latest reply to.
    notices: Capabilities,
    /// The latest probe that timed out.
    last_lost: Option<u32>,
    /// The class of the flow that the probe follows, if its nodes are asked to vouch for that.
    flows_class: Option<Dscp>,
    /// What turns a [`Time`] into a timestamp, once the clocks are said to agree.
    clock_offset: Option<u32>,
    path: Option<PathState>,
    backoff: Backoff,
    /// For the next probe.
    declaration: Option<Declaration>,
    /// From the first check probe on.
    checker: Option<Box<Checker>>,
    reach: Reach,
    withdrawn: u64,
    /// Whether the latest reply came through NAT, or from a node.
    is_screened: bool,
    /// What turns a [`Time`] into a timestamp of the peer that relays its probes.
    peers_clock: Option<u32>,
}

#[derive(Debug, Clone, Copy)]
struct Outstanding {
    sent: Time,
    nonce: u64,
    monitored: Dscp,
    is_unsent: bool,
}

impl Source {
    /// A source whose nonces are as unpredictable as `seed`.
    pub fn new(config: Config, seed: [u8; 32]) -> Self {
        Self {
            config,
            reverse_path: ReversePath::default(),
            nonces: ChaCha12Rng::from_seed(seed),
            oldest: 1,
            outstanding: VecDeque::new(),
            room: MAX_HOPS,
            has_flow_control: false,
            notices: Capabilities(0),
            last_lost: None,
            flows_class: None,
            clock_offset: None,
            path: None,
            backoff: Backoff::default(),
            declaration: None,
            checker: None,
            reach: Reach::default(),
            withdrawn: 0,
            is_screened: false,
            peers_clock: None,
        }
    }

    /// A fresh source with the same settings, for other paths. It does not measure feedback delays.
    pub fn fork(&mut self) -> Self {
        let mut seed = [0; 32];
        self.nonces.fill_bytes(&mut seed);
        let config =
            Config { measures_feedback_delays: false, is_standalone: false, ..self.config };
        Self::new(config, seed)
    }

    /// Its settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Chooses how the reverse path is found, from the next probe on.
    pub fn set_reverse_path(&mut self, reverse_path: ReversePath) {
        self.reverse_path = reverse_path;
    }

    /// Replaces the keys.
    pub fn set_keys(&mut self, keys: Keys) {
        self.config.keys = keys;
    }

    /// Reads another class's queues, from the next probe on.
    pub fn monitor(&mut self, class: Dscp) {
        if std::mem::replace(&mut self.config.monitored, class) != class {
            self.path.iter_mut().for_each(|path| path.hops.fill(Default::default()));
            self.checker = None;
        }
    }

    /// The class whose queues are read.
    pub fn monitored(&self) -> Dscp {
        self.config.monitored
    }

    /// Says that the probe follows a flow of this class, and asks the nodes to vouch for that (F4).
    /// They route the probe by the monitored class, so they are not asked while that is another.
    pub fn follow(&mut self, class: Dscp) {
        self.flows_class = Some(class);
    }

    /// Says that this host's TAI clock agrees with the receiver's, and what its low 32 bits are `now`.
    /// Reports then have a one-way baseline (F22).
    pub fn synchronize(&mut self, now: Time, timestamp_ns: u32) {
        self.clock_offset = Some(timestamp_ns.wrapping_sub(now.as_nanos() as u32));
    }

    /// Has the next [`Self::probe`] tell the nodes what its sender has sent.
    pub fn declare(&mut self, declaration: Option<Declaration>) {
        self.declaration = declaration;
    }

    /// The Hop-by-Hop header of the next probe, to be sent at once with [`HOP_LIMIT`]. Probes count
    /// from 1. `local_wait` is how long the probe will queue in the sending host.
    pub fn probe(&mut self, now: Time, local_wait: Duration) -> HeaderBytes {
        if self.outstanding.len() > MAX_OUTSTANDING {
            self.retire_oldest();
        }
        if self.reach.on_probe(now) {
            self.withdraw();
        }
        let mut request = self.request(self.next_sequence());
        request.waited = local_wait;
        request.ranging = self.path.as_mut().and_then(|path| path.feedback_delays.next(now));
        let Request { sequence, nonce, monitored, .. } = request;
        self.outstanding.push_back(Some(Outstanding {
            sent: now,
            nonce,
            monitored,
            is_unsent: false,
        }));
        self.backoff.on_probe(now);
        let header = self.header(&request);
        let header = self.declaration.take().map_or(header, |it| header.with_declaration(&it));
        let Some(checker) = &mut self.checker else { return header };
        checker.on_probe();
        if checker.is_paired(sequence) { self.with_arrivals(header) } else { header }
    }

    /// The traffic class for the latest [`Self::probe`], if it is a packet of its own in `class`.
    ///
    /// An overloaded AQM may mark every ECN-capable packet and drop all others. So while probes go
    /// missing, every other one is ECT(0). Not all are, since a filter may match the ECN bits too.
    pub fn traffic_class(&self, class: Dscp) -> u8 {
        let sequence = self.next_sequence();
        let sent = |probe: Option<&Option<Outstanding>>| Some((*probe?)?.sent);
        let is_overdue = (sent(self.outstanding.front()).zip(sent(self.outstanding.back())))
            .is_some_and(|(oldest, latest)| latest - oldest > OVERDUE);
        let has_lost = self.last_lost.is_some_and(|lost| sequence.wrapping_sub(lost) < LOSS_MEMORY);
        let is_ect = (is_overdue || has_lost) && sequence.is_multiple_of(2);
        class.traffic_class() | if is_ect { ECT_0 } else { 0 }
    }

    /// Notes that the host refused to send the latest probe. It still times out like any other.
    pub fn mark_unsent(&mut self) {
        if let Some(Some(probe)) = self.outstanding.back_mut() {
            probe.is_unsent = true;
        }
    }

    pub(crate) fn next_sequence(&self) -> u32 {
        self.oldest.wrapping_add(self.outstanding.len() as u32)
    }

    fn request(&mut self, sequence: u32) -> Request {
        let mut request = Request::new(sequence, self.nonces.next_u64());
        request.namespace = self.config.namespace;
        request.monitored = self.config.monitored;
        request.return_class = self.config.return_class;
        let more = self.has_flow_control && self.config.follows_flow_control;
        request.fields = self.config.fields | if more { Fields::FLOW_CONTROL } else { Fields(0) };
        request.form = if self.config.aggregate { Form::Aggregate } else { Form::Trace };
        request.capabilities = self.config.capabilities;
        if !self.config.keys.is_empty() {
            request.capabilities = request.capabilities.with(Capabilities::SEAL);
        }
        self.apply(self.reach.mode(), &mut request);
        request.vouched = (self.flows_class == Some(request.monitored)).then_some(0);
        request
    }

    fn apply(&self, mode: Mode, request: &mut Request) {
        request.initial_hop_limit = mode.hop_limit;
        request.capabilities = request.capabilities.without(Capabilities::DIRECT);
        if self.config.is_standalone && mode.is_direct {
            request.capabilities = request.capabilities.with(Capabilities::DIRECT);
        }
    }

    fn header(&self, request: &Request) -> HeaderBytes {
        let is_direct = request.capabilities.contains(Capabilities::DIRECT);
        let header = match &self.reverse_path {
            ReversePath::RecordedIds if self.config.is_ipv4 && !is_direct => {
                request.probe_header(self.room.min(MAX_ADDRESSES)).with_addresses()
            }
            ReversePath::RecordedIds => request.probe_header(self.room),
            ReversePath::RecordedSids => request.probe_header_for_sids(self.room),
            ReversePath::Derived => request.probe_header(0),
            ReversePath::Supplied(segments) => request.probe_header_supplying(segments),
        };
        let may_be_answered =
            self.config.is_standalone && self.reverse_path == ReversePath::RecordedIds;
        header.with_handling(Handling::default().with(Handling::ANSWER, may_be_answered))
    }

    /// Takes in any IP packet. Gives `None` for the reply to a check probe or a trial, and for one that
    /// is [withdrawn](Self::withdrawn).
    pub fn take_in(&mut self, now: Time, packet: &[u8]) -> Result<Option<PathReport>, Rejection> {
        let (now, packet) = match self.config.is_reverse {
            true => self.open_message(now, packet)?,
            false => (now, ipv4::unwrapped(packet)),
        };
        let mut restored = Vec::new();
        if tunnel::is_direct(packet) && tunnel::is_swapped(packet, self.config.namespace) {
            restored.extend_from_slice(packet);
            tunnel::restore(&mut restored, self.config.namespace);
        }
        let packet = if restored.is_empty() { packet } else { &restored };
        if self.receive_trial(now, packet) || self.receive_check(now, packet) {
            return Ok(None);
        }
        let withdrawn = self.withdrawn;
        match self.receive(now, packet) {
            Err(_) if self.withdrawn > withdrawn => Ok(None),
            received => received.map(Some),
        }
    }

    /// Turns an IPv6 packet into a report, if it is the first reply to an outstanding probe.
    pub fn receive(&mut self, now: Time, packet: &[u8]) -> Result<PathReport, Rejection> {
        if !header::is_claimed(packet, self.config.namespace) {
            return Err(Rejection::NotForUs);
        }
        let reply = Packet::parse(packet)?;
        let header = self.reply_header(&reply)?;
        let request = header.request();
        let (index, probe) = (self.awaited(request))
            .filter(|(_, probe)| now - probe.sent < self.config.timeout)
            .ok_or(Rejection::NotAwaited)?;
        let sealed = self.check_seal(packet, request);
        let has_strayed = reply.srh.is_some_and(|srh| srh.segments_left() > 0);
        if !has_strayed {
            sealed?;
        }
        let payload = reply.udp()?.payload;
        let (record, readings) = readings::of(&header, payload, reply.ip.hop_limit)?;
        let rtt = now - probe.sent;
        let is_gapped = self.config.is_standalone && record.unobserved() > 0 && !record.is_cut();
        let is_held = is_gapped && has_missed(&readings) && self.reach.on_miss(now, rtt);
        if is_held || header.is_partial() && self.reach.is_searching(now) {
            self.outstanding[index] = None;
            self.drop_answered();
            self.withdrawn += 1;
            return Err(Rejection::NotAwaited);
        }
        sealed?;
        self.check_complete(&readings)?;
        let is_partial = header.is_partial();
        self.reach.on_reply(rtt, is_partial, record.routers());
        self.is_screened = is_partial || header.handling().contains(Handling::TRANSLATED);

        self.outstanding[index] = None;
        self.drop_answered();
        let is_limited = request.capabilities.contains(Capabilities::LIMITED);
        self.backoff.on_reply(now, probe.sent, is_limited);
        let restrictions = Capabilities::NOTICES.without(Capabilities::LIMITED);
        self.notices = Capabilities(request.capabilities.0 & restrictions.0);
        Ok(self.report(now, probe.sent, &header, payload, record, readings))
    }

    /// A reply that is addressed to its source may come with segments left, having missed a node.
    fn reply_header<'a>(&self, packet: &Packet<'a>) -> Result<Header<&'a [u8]>, Rejection> {
        let header = Header::new(packet.hop_by_hop.ok_or(Rejection::NotForUs)?)?;
        let may_stray =
            self.config.is_ipv4 || header.request().capabilities.contains(Capabilities::DIRECT);
        let has_strayed = packet.srh.is_some_and(|srh| srh.segments_left() > 0);
        if header.kind() != Kind::Return || has_strayed && !may_stray {
            return Err(Rejection::NotForUs);
        }
        Ok(header)
    }

    /// The probe that a reply is for, and its place in `outstanding`.
    fn awaited(&self, request: &Request) -> Option<(usize, Outstanding)> {
        let index = request.sequence.wrapping_sub(self.oldest) as usize;
        let probe = self.outstanding.get(index).copied().flatten()?;
        ((probe.nonce, probe.monitored) == (request.nonce, request.monitored))
            .then_some((index, probe))
    }

    /// The path record is sealed too, so a reading that it calls for cannot go missing unnoticed.
    fn check_complete(&self, readings: &[Option<Reading>]) -> Result<(), Rejection> {
        let is_missing = !self.config.keys.is_empty() && readings.contains(&None);
        if is_missing { Err(Rejection::BadSeal) } else { Ok(()) }
    }

    /// F36.
    fn check_seal(&self, packet: &[u8], request: &Request) -> Result<(), Rejection> {
        if self.config.keys.is_empty() {
            return Ok(());
        }
        let id = request.sealed_with.ok_or(Rejection::Unsealed)?;
        let key = self.config.keys.get(id).ok_or(Rejection::UnknownKey)?;
        if seal::is_intact(packet, &key)? { Ok(()) } else { Err(Rejection::BadSeal) }
    }

    /// When the next probe may leave, for a source that slows down at its receiver's limit (F30).
    pub fn next_probe(&self) -> Time {
        self.backoff.next_probe()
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
        self.poll_unanswered(now).map(|probe| probe.sequence)
    }

    /// The same, with the likely cause.
    pub fn poll_unanswered(&mut self, now: Time) -> Option<Unanswered> {
        let Outstanding { sent, is_unsent, .. } = (*self.outstanding.front()?)?;
        (self.next_timeout()? <= now).then(|| Unanswered {
            sequence: self.retire_oldest(),
            is_limited: self.backoff.explains(sent),
            is_unsent,
        })
    }

    fn retire_oldest(&mut self) -> u32 {
        let sequence = self.oldest;
        self.last_lost = Some(sequence);
        self.outstanding[0] = None;
        self.drop_answered();
        // The path may have grown beyond the trace's room, so the next probe gets the maximum.
        self.room = MAX_HOPS;
        sequence
    }

    fn drop_answered(&mut self) {
        while let Some(None) = self.outstanding.front() {
            self.outstanding.pop_front();
            self.oldest = self.oldest.wrapping_add(1);
        }
    }
}

/// Check probes, trials and queries have no numbers of their own, so that the others' have no gaps.
const UNNUMBERED: u32 = 0;
/// The entries beside which an option has room for as many addresses.
const MAX_ADDRESSES: usize = 28;
const ECT_0: u8 = 0b10;
/// Longer than most RTTs, and yet well before a trace gives up.
const OVERDUE: Duration = Duration::from_millis(250);
/// In probes.
const LOSS_MEMORY: u32 = 8;
