//! Lists a path's routers by ICMP echo, for where FALCON sees too little. IPv4 addresses are mapped.

use std::collections::VecDeque;
use std::net::Ipv6Addr;
use std::time::Duration;

use falcon_wire::{header, ipv4, ipv6};

use crate::Time;
use crate::address::is_ipv4;

/// The most routers that are listed.
pub const MAX_DISTANCE: u8 = 32;

/// What has answered at one distance.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Router {
    /// From 1.
    pub distance: u8,
    /// The latest to answer there, if any has.
    pub address: Option<Ipv6Addr>,
    /// The echo requests that it has answered.
    pub answered: u32,
    /// Those that it has not.
    pub lost: u32,
    /// Whether the latest whose fate is known was lost.
    pub is_silent: bool,
    /// The latest RTT.
    pub rtt: Option<Duration>,
    /// The longest.
    pub worst_rtt: Option<Duration>,
    /// Why the path ends here, if it does.
    pub end: Option<End>,
    /// Whether it has also reported a FALCON probe's end.
    pub has_seen_probes: bool,
    total_rtt: Duration,
}

/// Why a path ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// The destination has answered.
    Destination,
    /// A router has no way on.
    Unreachable,
    /// Its rules forbid it.
    Prohibited,
}

/// Sends rounds of echo requests with rising hop limits.
#[derive(Debug)]
pub struct Traceroute {
    destination: Ipv6Addr,
    id: u16,
    sequence: u16,
    routers: Vec<Router>,
    /// Each with its sequence number and its distance, oldest first.
    pending: VecDeque<(u16, u8, Time)>,
    rounds: u32,
    round_start: Time,
    /// The latest request of this round: its distance, and when it left.
    last: (u8, Time),
    /// Those who have reported a probe's end.
    witnesses: Vec<Ipv6Addr>,
    refuser: Option<Ipv6Addr>,
}

impl Router {
    /// Over all its answers.
    pub fn mean_rtt(&self) -> Option<Duration> {
        self.total_rtt.checked_div(self.answered)
    }
}

impl Traceroute {
    /// Its first round starts at `now`. `id` tells its messages from those of others on the host.
    pub fn new(now: Time, destination: Ipv6Addr, id: u16) -> Self {
        Self {
            destination,
            id,
            sequence: 0,
            routers: Vec::new(),
            pending: VecDeque::new(),
            rounds: 0,
            round_start: now,
            last: (0, Time::ZERO),
            witnesses: Vec::new(),
            refuser: None,
        }
    }

    /// When [`Self::poll`] is next due.
    pub fn next_deadline(&self) -> Time {
        let timeout = self.pending.front().map(|&(.., sent)| sent + TIMEOUT);
        timeout.into_iter().fold(self.next_request().1, Time::min)
    }

    /// An echo request that is due, after its hop limit.
    pub fn poll(&mut self, now: Time) -> Option<(u8, [u8; ECHO_LEN])> {
        while let Some(&(_, distance, _)) = self.pending.front().filter(|it| now - it.2 >= TIMEOUT)
        {
            self.pending.pop_front();
            let router = self.router(distance);
            router.lost += 1;
            router.is_silent = true;
        }
        let (distance, _) = Some(self.next_request()).filter(|&(_, due)| due <= now)?;
        if distance == 1 {
            self.rounds += 1;
            self.round_start = now;
        }
        self.last = (distance, now);
        self.sequence = self.sequence.wrapping_add(1);
        self.pending.push_back((self.sequence, distance, now));
        let kind = if is_ipv4(self.destination) { V4.request } else { V6.request };
        // The last word keeps the checksum constant, which some routers take for a port.
        let words = [u16::from(kind) << 8, 0, self.id, self.sequence, !self.sequence];
        let mut message = [0; ECHO_LEN];
        message.copy_from_slice(words.map(u16::to_be_bytes).as_flattened());
        let checksum = ipv4::checksum(&message);
        message[2..4].copy_from_slice(&checksum);
        Some((distance, message))
    }

    /// Takes in any ICMP message.
    pub fn receive(&mut self, now: Time, from: Ipv6Addr, message: &[u8]) {
        let Some((end, sequence)) = self.parse(from, message) else { return };
        let Some(at) = self.pending.iter().position(|it| it.0 == sequence) else { return };
        let Some((_, mut distance, sent)) = self.pending.remove(at) else { return };
        // A router without a route says so for every hop limit that is left.
        let is_same = |it: &Router| it.address == Some(from) && it.distance + 1 == distance;
        if end.is_some_and(|end| end != End::Destination) && self.routers.iter().any(is_same) {
            distance -= 1;
        }
        let rtt = now - sent;
        let router = self.router(distance);
        *router = Router {
            address: Some(from),
            answered: router.answered + 1,
            is_silent: false,
            rtt: Some(rtt),
            worst_rtt: router.worst_rtt.max(Some(rtt)),
            total_rtt: router.total_rtt + rtt,
            end: end.or(router.end.filter(|&it| it != End::Destination)),
            ..*router
        };
        // The path goes on beyond where it used to end.
        if end.is_none_or(|end| end == End::Destination) {
            let before = &mut self.routers[..usize::from(distance) - 1];
            before.iter_mut().for_each(|it| it.end = it.end.filter(|&end| end == End::Destination));
        }
    }

    /// Whether its first round may still bring more.
    pub fn is_starting(&self, now: Time) -> bool {
        let is_whole = self.end().is_some_and(|end| self.pending.iter().all(|it| it.1 > end));
        self.rounds <= 1 && !is_whole && now - self.round_start < QUICK_ROUND
    }

    /// Up to where the path ends, or else to the first distance after the last that has answered.
    pub fn routers(&self) -> Vec<Router> {
        let listed = self.routers.iter().take(self.end().unwrap_or(self.farthest() + 1).into());
        let seen = |it: &Router| it.address.is_some_and(|it| self.witnesses.contains(&it));
        listed.map(|router| Router { has_seen_probes: seen(router), ..*router }).collect()
    }

    /// A router on the way that has rejected a probe, as a firewall does.
    pub fn refuser(&self) -> Option<Ipv6Addr> {
        self.refuser
    }

    fn router(&mut self, distance: u8) -> &mut Router {
        let known = self.routers.len() as u8;
        self.routers.extend(
            (known + 1..=distance).map(|distance| Router { distance, ..Router::default() }),
        );
        &mut self.routers[usize::from(distance) - 1]
    }

    fn end(&self) -> Option<u8> {
        self.routers.iter().find(|it| it.end.is_some()).map(|it| it.distance)
    }

    fn farthest(&self) -> u8 {
        self.routers.iter().rfind(|it| it.address.is_some()).map_or(0, |it| it.distance)
    }

    fn next_request(&self) -> (u8, Time) {
        let last = match self.routers.iter().find(|it| it.end.is_some()) {
            Some(router) => router.distance + u8::from(router.end != Some(End::Destination)),
            None => self.farthest() + MAX_SILENT,
        };
        let round = if self.rounds < QUICK_ROUNDS { QUICK_ROUND } else { ROUND };
        match self.last {
            (distance, sent) if distance < last.min(MAX_DISTANCE) => (distance + 1, sent + GAP),
            _ => (1, self.round_start + round),
        }
    }

    /// The sequence number of the request that a message answers, after what it says of the path's end.
    fn parse(&mut self, from: Ipv6Addr, message: &[u8]) -> Option<(Option<End>, u16)> {
        let family = if is_ipv4(self.destination) { V4 } else { V6 };
        let id = self.id;
        let sequence_in = |echo: &[u8], kind| {
            let &[found, _, _, _, a, b, c, d] = echo.first_chunk()?;
            (found == kind && [a, b] == id.to_be_bytes()).then_some(u16::from_be_bytes([c, d]))
        };
        let (&[kind, code, ..], quote) = message.split_first_chunk::<8>()?;
        if kind == family.reply {
            return Some((Some(End::Destination), sequence_in(message, kind)?));
        }
        let end = match kind {
            _ if kind == family.time_exceeded => None,
            _ if kind != family.unreachable => return None,
            _ if family.prohibited.contains(&code) => Some(End::Prohibited),
            _ => Some(End::Unreachable),
        };
        let (ip, rest) = match ipv4::as_ipv6(quote) {
            Some(ip) => (ip, quote.get(ipv4::HEADER_LEN..)?),
            None => (ipv6::Header::parse(quote).ok()?, quote.get(ipv6::HEADER_LEN..)?),
        };
        if ip.destination != self.destination {
            return None;
        }
        if ip.next_header == family.protocol {
            return Some((end, sequence_in(rest, family.request)?));
        }
        let is_probe = match ip.next_header {
            ipv6::HOP_BY_HOP => rest.get(header::OPTION_AT) == Some(&header::OPTION_TYPE),
            // Some routers quote no more than UDP's header, where a probe has no checksum.
            protocol => protocol == ipv6::UDP && rest.get(6..8) == Some(&[0, 0]),
        };
        let is_refusal = end == Some(End::Prohibited) || end.is_some() && code == family.no_port;
        if is_probe && is_refusal && from != self.destination {
            self.refuser = Some(from);
        }
        if is_probe && self.witnesses.len() < MAX_WITNESSES && !self.witnesses.contains(&from) {
            self.witnesses.push(from);
        }
        None
    }
}

/// The first two places at which one address answers, if others answer between them. `addresses` are in
/// the order of their distances.
pub fn find_loop<A: PartialEq>(addresses: &[Option<A>]) -> Option<[usize; 2]> {
    let repeats = |at: usize| {
        let address =
            Some(&addresses[at]).filter(|it| it.is_some() && **it != addresses[at - 1])?;
        Some([addresses[..at].iter().position(|it| it == address)?, at])
    };
    (2..addresses.len()).find_map(repeats)
}

/// The numbers of one family's ICMP.
struct Numbers {
    protocol: u8,
    request: u8,
    reply: u8,
    time_exceeded: u8,
    unreachable: u8,
    prohibited: [u8; 4],
    no_port: u8,
}

const V4: Numbers = Numbers {
    protocol: 1,
    request: 8,
    reply: 0,
    time_exceeded: 11,
    unreachable: 3,
    prohibited: [3, 9, 10, 13],
    no_port: 3,
};
const V6: Numbers = Numbers {
    protocol: 58,
    request: 128,
    reply: 129,
    time_exceeded: 3,
    unreachable: 1,
    prohibited: [1, 4, 5, 6],
    no_port: 4,
};

const ECHO_LEN: usize = 10;
const GAP: Duration = Duration::from_millis(2);
/// Linux sends a host one error a second, and at most six at once. A faster pace would look like loss.
const ROUND: Duration = Duration::from_millis(1250);
const QUICK_ROUND: Duration = Duration::from_millis(500);
const QUICK_ROUNDS: u32 = 2;
const TIMEOUT: Duration = Duration::from_secs(1);
/// The silent distances in a row after which a round ends.
const MAX_SILENT: u8 = 5;
const MAX_WITNESSES: usize = 128;
