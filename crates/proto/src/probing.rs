//! The sender's side of probing, for every tool that sends probes.
//!
//! A [`Prober`] probes one path: it pairs check probes with probes, matches replies and times probes
//! out. A [`ProbeSet`] holds the probers of one host: it finds the one that a reply is for, and keeps
//! them all within one budget. The caller decides when it wants a probe, and moves the bytes.

mod budget;
mod prober;

pub use prober::{Policy, Prober, Reply};

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use crate::source::SeenFlow;
use falcon_wire::follow::Flow;
use falcon_wire::header::{Handling, Header, HeaderBytes, Kind};
use falcon_wire::{Dscp, Packet, Reading, ipv4};
use falcon_wire::{tunnel, udp::Udp};
use slab::Slab;

use self::budget::Budget;
use crate::source::Rejection;
use crate::{Counters, Source, Time};

/// The paths that one host probes, each with the caller's own `T`.
#[derive(Debug)]
pub struct ProbeSet<T = ()> {
    paths: Slab<Path<T>>,
    matching: Matching,
    by_key: HashMap<Key, PathId>,
    budget: Option<Budget>,
    /// An instant and the TAI timestamp at it, if the clocks are synchronized.
    clock: Option<(Time, u32)>,
    rejected: Counters<Rejection>,
}

/// A path's index in its set. A later path may reuse it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathId(pub u32);

/// One member of a set.
#[derive(Debug)]
pub struct Path<T> {
    /// Makes its probes.
    pub prober: Prober,
    /// The caller's own state.
    pub data: T,
    account: Account,
    key: Option<Key>,
}

/// What a probe is charged to in the budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Account {
    /// Who asked for it, such as a uid.
    pub user: u32,
    /// The responder's address.
    pub destination: Ipv6Addr,
}

/// How [`ProbeSet::receive`] finds the path that a reply is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Matching {
    /// Each path has a UDP port of its own.
    ByPort,
    /// All share this port, and differ in destination, monitored class or direction.
    ByPeer(u16),
    /// The caller knows the path and uses [`ProbeSet::receive_on`], so the set keeps no index.
    ByCaller,
}

/// Why a probe may not be sent now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Withheld {
    /// The responder is at its rate limit (F30).
    BackingOff,
    /// The host, the user or a silent destination has had its share.
    OverBudget,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Port(u16),
    /// With whether it is read in reverse.
    Peer(Ipv6Addr, Dscp, bool),
}

impl<T> ProbeSet<T> {
    /// An empty set with no budget.
    pub fn new(matching: Matching) -> Self {
        Self {
            paths: Slab::new(),
            matching,
            by_key: HashMap::new(),
            budget: None,
            clock: None,
            rejected: Counters::default(),
        }
    }

    /// Allows this many probes a second: half of them to one user, and a tenth to a user's
    /// destinations that have not replied. A destination that stays silent is probed ever less often.
    pub fn set_budget(&mut self, probes_per_sec: NonZeroU32) {
        self.budget = Some(Budget::new(probes_per_sec));
    }

    /// [`Source::synchronize`] for every path.
    pub fn synchronize(&mut self, now: Time, timestamp_ns: u32) {
        self.clock = Some((now, timestamp_ns));
    }

    /// Adds a path. Its replies come to `port`, which matters only under [`Matching::ByPort`].
    pub fn insert(&mut self, account: Account, port: u16, prober: Prober, data: T) -> PathId {
        let key = match self.matching {
            Matching::ByPort => Some(Key::Port(port)),
            Matching::ByPeer(_) => {
                let source = &prober.source;
                Some(Key::Peer(account.destination, source.monitored(), source.config().is_reverse))
            }
            Matching::ByCaller => None,
        };
        let id = PathId(self.paths.insert(Path { prober, data, account, key }) as u32);
        self.by_key.extend(key.map(|key| (key, id)));
        id
    }

    /// Takes a path out. Panics, as indexing does, if there is none.
    pub fn remove(&mut self, id: PathId) -> Path<T> {
        let path = self.paths.remove(id.0 as usize);
        if let Some(key) = path.key {
            self.by_key.remove(&key);
        }
        path
    }

    /// Takes all paths out. Those inserted next are numbered from 0.
    pub fn drain(&mut self) -> impl Iterator<Item = Path<T>> {
        self.by_key.clear();
        self.paths.drain()
    }

    /// The paths, in the order of their ids.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Path<T>> {
        self.paths.iter().map(|(_, path)| path)
    }

    /// The same, for changing them.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Path<T>> {
        self.paths.iter_mut().map(|(_, path)| path)
    }

    /// Whether a path's back-off and the budget allow a [`Prober::probe`] now, which is then charged.
    pub fn admit(&mut self, now: Time, id: PathId) -> Result<(), Withheld> {
        if now < self[id].prober.source.next_probe() {
            return Err(Withheld::BackingOff);
        }
        self.charge(now, self[id].account)
    }

    /// Charges one probe to the budget, as for a path that is yet to be inserted.
    pub fn charge(&mut self, now: Time, account: Account) -> Result<(), Withheld> {
        let Some(budget) = &mut self.budget else { return Ok(()) };
        budget
            .allow(now, account.user, account.destination)
            .then_some(())
            .ok_or(Withheld::OverBudget)
    }

    /// A check probe, if one is due and within the budget. Send it in the monitored class, right
    /// before the path's next probe. A queue on the host's own uplink counts as unexplained.
    pub fn check(&mut self, now: Time, id: PathId) -> Option<HeaderBytes> {
        (self[id].prober.is_check_due(now) && self.charge(now, self[id].account).is_ok())
            .then(|| self[id].prober.source.check(now, &Reading::default()))
    }

    /// [`Source::check_flow`] for a flow of long packets that may be late, if any, within the budget.
    pub fn check_flow(&mut self, now: Time, id: PathId, flow: Option<Flow>) -> Option<HeaderBytes> {
        if flow.is_some() {
            self.charge(now, self[id].account).ok()?;
        }
        let seen = flow.map(|flow| SeenFlow { flow, is_long: true });
        Some(self[id].prober.source.check_flow(now, Some(seen.as_slice()))?.1)
    }

    /// [`Prober::probe_candidate`], within the budget.
    pub fn probe_candidate(
        &mut self,
        now: Time,
        id: PathId,
        candidate: u16,
        new_source: impl FnOnce(&mut Source) -> Source,
    ) -> Result<HeaderBytes, Withheld> {
        self.charge(now, self[id].account)?;
        Ok(self[id].prober.probe_candidate(now, candidate, new_source))
    }

    /// Takes in an IP packet, and gives a report if it is the reply to a probe of one of the paths.
    pub fn receive(&mut self, now: Time, packet: &[u8]) -> Option<(PathId, Reply)> {
        let id = self.find(packet).inspect_err(|&reason| self.rejected.add(reason, 1)).ok()??;
        Some((id, self.receive_on(now, id, packet)?))
    }

    /// [`Source::is_relayed_probe`] for any of the paths.
    pub fn is_relayed_probe(&self, packet: &[u8]) -> bool {
        matches!(self.find(packet), Ok(Some(id)) if self[id].prober.source.is_relayed_probe(packet))
    }

    /// The same as [`Self::receive`] for a packet that is known to be for this path.
    pub fn receive_on(&mut self, now: Time, id: PathId, packet: &[u8]) -> Option<Reply> {
        let Path { prober, account, .. } = &mut self.paths[id.0 as usize];
        if let Some((then, timestamp_ns)) = self.clock {
            prober.source.synchronize(then, timestamp_ns);
        }
        let received = prober.receive(now, packet);
        let reply = received.inspect_err(|&reason| self.rejected.add(reason, 1)).ok()??;
        if let Some(budget) = &mut self.budget {
            budget.on_reply(account.destination, reply.report.rtt);
        }
        Some(reply)
    }

    /// The packets to the set's ports that were not accepted.
    pub fn rejected(&self) -> &Counters<Rejection> {
        &self.rejected
    }

    /// Drops the budget's idle entries. Call it about once a second.
    pub fn sweep(&mut self, now: Time) {
        self.budget.iter_mut().for_each(|budget| budget.sweep(now));
    }

    /// `None` for a reply to another program, since a packet socket sees those too.
    fn find(&self, packet: &[u8]) -> Result<Option<PathId>, Rejection> {
        let Ok(reply) = Packet::parse(ipv4::unwrapped(packet)) else { return Ok(None) };
        // A direct reply that has missed a node still has its last segment swapped.
        let to = if reply.srh.is_none_or(|srh| srh.tag() != tunnel::SWAPPED_TAG) {
            reply.final_destination()
        } else {
            reply.ip.destination
        };
        let port = Udp::parse(reply.payload, reply.ip.source, to).map(|udp| udp.destination_port);
        let Matching::ByPeer(own_port) = self.matching else {
            return Ok(port.ok().and_then(|port| self.by_key.get(&Key::Port(port)).copied()));
        };
        if port? != own_port {
            return Ok(None);
        }
        let header = Header::new(reply.hop_by_hop.ok_or(Rejection::NotForUs)?)?;
        let is_reverse =
            header.kind() == Kind::Probe || header.handling().contains(Handling::MESSAGE);
        let key = Key::Peer(reply.ip.source, header.request().monitored, is_reverse);
        self.by_key.get(&key).map(|&id| Some(id)).ok_or(Rejection::NotAwaited)
    }
}

impl<T> Path<T> {
    /// What its probes are charged to.
    pub fn account(&self) -> Account {
        self.account
    }
}

impl<T> Index<PathId> for ProbeSet<T> {
    type Output = Path<T>;

    fn index(&self, id: PathId) -> &Path<T> {
        &self.paths[id.0 as usize]
    }
}

impl<T> IndexMut<PathId> for ProbeSet<T> {
    fn index_mut(&mut self, id: PathId) -> &mut Path<T> {
        &mut self.paths[id.0 as usize]
    }
}
