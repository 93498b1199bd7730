//! A source's packets that bring no report: trials of other ways, and queries to nodes.

use falcon_wire::header::{self, Header, HeaderBytes, Kind, Query};
use falcon_wire::{Packet, Reading};

use super::{Config, Rejection, Source, UNNUMBERED};
use crate::{Time, readings};

impl Source {
    /// When [`Self::trial`] next has something, unless a reply comes first.
    pub fn next_trial(&self) -> Option<Time> {
        let Config { is_standalone, seeks_last_node, .. } = self.config;
        let is_recorded = self.reverse_path == super::ReversePath::RecordedIds;
        self.reach.next_trial(seeks_last_node).filter(|_| is_standalone && is_recorded)
    }

    /// The header of a probe that tries another way to get replies, if one is due. Send it as any other.
    pub fn trial(&mut self, now: Time) -> Option<HeaderBytes> {
        self.next_trial().filter(|&due| due <= now)?;
        let mut request = self.request(UNNUMBERED);
        let mode = self.reach.start_trial(now, request.nonce);
        self.apply(mode, &mut request);
        Some(self.header(&request))
    }

    /// The header of a probe that asks a node to describe itself, and the nonce that the answer has.
    pub fn query(&mut self, query: Query) -> (HeaderBytes, u64) {
        let request = self.request(UNNUMBERED);
        (self.header(&request).with_query(query), request.nonce)
    }

    /// How many probes have gone a way that has since been given up. They get no report or timeout.
    pub fn withdrawn(&self) -> u64 {
        self.withdrawn
    }

    /// Takes in an IPv6 packet if it is the reply to a trial, and says whether it was.
    pub(super) fn receive_trial(&mut self, now: Time, packet: &[u8]) -> bool {
        let Some(Ok((Kind::Return, request))) =
            packet.get(falcon_wire::ipv6::HEADER_LEN..).map(header::peek)
        else {
            return false;
        };
        if request.sequence != UNNUMBERED || !self.reach.awaits(request.nonce) {
            return false;
        }
        let outcome = || -> Result<_, Rejection> {
            let reply = Packet::parse(packet)?;
            let header = Header::new(reply.hop_by_hop.ok_or(Rejection::NotForUs)?)?;
            self.check_seal(packet, header.request())?;
            let (_, readings) = readings::of(&header, reply.udp()?.payload, reply.ip.hop_limit)?;
            Ok((header.is_partial(), !readings.contains(&None)))
        };
        if let Ok((is_partial, is_complete)) = outcome()
            && self.reach.on_trial_reply(now, request.nonce, is_partial, is_complete)
        {
            self.withdraw();
        }
        true
    }

    /// Gives up the probes that are outstanding, since later ones go another way.
    pub fn withdraw(&mut self) {
        self.withdrawn += self.outstanding.iter().flatten().count() as u64;
        // While nothing has been reported, the count starts again.
        let has_reported = self.path.is_some() || self.last_lost.is_some();
        self.oldest = if has_reported { self.next_sequence() } else { 1 };
        self.outstanding.clear();
        self.checker = None;
    }
}

/// Whether a reply has passed a node by, or has come to it by another link than its probe left by.
pub(super) fn has_missed(readings: &[Option<Reading>]) -> bool {
    readings.iter().any(|reading| reading.is_none_or(|it| it == Reading::default()))
}
