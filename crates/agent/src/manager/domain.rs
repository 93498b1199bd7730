//! The peers that the manager may probe. No probe goes to any other.

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use falcon_host::daemon::Streams;
use falcon_linux::netlink::{Changes, Netlink};
use falcon_proto::Time;
use falcon_proto::address::covers;
use ipnet::Ipv6Net;
use tracing::info;

use crate::Error;

/// A set of peers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Peers {
    /// Those on this host's own links, whatever its addresses and routes are at the time.
    OnLink,
    /// Those with unique local addresses (RFC 4193) or private ones (RFC 1918), which the Internet does
    /// not route.
    Private,
    /// Those in a prefix, which is mapped for IPv4.
    Prefix(Ipv6Net),
}

#[derive(Debug)]
pub(super) struct Domain {
    peers: Vec<Peers>,
    netlink: Netlink,
    changes: Changes,
    /// What has been looked up since the last change.
    verdicts: HashMap<Ipv6Addr, bool>,
    /// Whether a peer that is left out may have come inside, and when that may be looked into.
    is_review_due: bool,
    next_review: Time,
    /// The streams that have been left out since the last line of the log.
    unlogged: u64,
    quiet_until: Time,
}

impl Domain {
    pub(super) fn open(peers: Vec<Peers>) -> Result<Self, Error> {
        Ok(Self {
            peers,
            netlink: Netlink::open()?,
            changes: Changes::of_routes()?,
            verdicts: HashMap::new(),
            is_review_due: false,
            next_review: Time::ZERO,
            unlogged: 0,
            quiet_until: Time::ZERO,
        })
    }

    pub(super) fn reconfigure(&mut self, peers: Vec<Peers>) {
        self.peers = peers;
        self.verdicts.clear();
        self.is_review_due = true;
    }

    pub(super) fn contains(&mut self, peer: Ipv6Addr) -> bool {
        if self.verdicts.len() >= MAX_VERDICTS {
            self.verdicts.clear();
        }
        *self.verdicts.entry(peer).or_insert_with(|| {
            self.peers.iter().any(|peers| match peers {
                Peers::Private => {
                    peer.to_ipv4_mapped().map_or(peer.is_unique_local(), |it| it.is_private())
                }
                Peers::Prefix(prefix) => covers(prefix, peer),
                Peers::OnLink => false,
            }) || (self.peers.contains(&Peers::OnLink) && self.netlink.is_on_link(peer))
        })
    }

    /// Logs that a stream to `peer` gets no probes, at most once a minute.
    pub(super) fn log_left_out(&mut self, now: Time, peer: Ipv6Addr) {
        if now < self.quiet_until {
            self.unlogged += 1;
            return;
        }
        self.quiet_until = now + QUIET;
        let others = match std::mem::take(&mut self.unlogged) {
            0 => String::new(),
            count => format!(", as for {count} more streams since the last such line"),
        };
        let peer = peer.to_canonical();
        info!(
            "{peer} is outside --probe, so `falcon` is its fallback there{others}. If it is in your domain, or a node answers for it, add its prefix: --probe private,on-link,PREFIX. `falcon manager status` lists such peers"
        );
    }

    /// Takes in changes. A peer that has left gets no further probe, and one that has come gets its
    /// first after the next review.
    pub(super) fn serve(&mut self, now: Time, streams: &mut Streams) {
        if self.changes.clear() {
            self.verdicts.clear();
            self.is_review_due = true;
        }
        if self.is_review_due && now >= self.next_review {
            self.is_review_due = false;
            self.next_review = now + REVIEW_GAP + GAP_PER_STREAM * streams.left_out() as u32;
            streams.readmit(|peer| self.contains(peer));
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.is_review_due.then_some(self.next_review)
    }
}

/// Readable when [`Domain::serve`] has work.
impl AsFd for Domain {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.changes.as_fd()
    }
}

const MAX_VERDICTS: usize = 16_384;
/// A review looks up each peer's route. These gaps keep that cheap on a router with constant route churn.
const REVIEW_GAP: Duration = Duration::from_millis(500);
const GAP_PER_STREAM: Duration = Duration::from_micros(500);
const QUIET: Duration = Duration::from_secs(60);
