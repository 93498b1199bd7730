//! Finds a stream whose reports keep contradicting its siblings' (RFC 3124 §6).
//!
//! Siblings share a path, so over time each should meet congestion in proportion to what it sends.
//! Each stream counts at most one event a round trip, since losses come in bursts.

use crate::stream::Stream;
use crate::table::Table;

/// One stream's evidence.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Record {
    /// Its total of reported bytes at the last audit.
    reported: u64,
    next_event_from: u64,
    /// Its events since the last audit.
    events: u32,
    /// The events that its siblings' reports lead one to expect of it, and those that it reported.
    expected: f32,
    admitted: f32,
    /// The events that it reported, and those that its siblings did.
    claimed: f32,
    confirmed: f32,
}

impl Record {
    /// A clean record for a stream that has reported `reported` bytes elsewhere.
    pub(crate) fn starting_at(reported: u64) -> Self {
        Self { reported, ..Self::default() }
    }

    /// Notes a report of congestion, and says whether it is a new event.
    pub(crate) fn note_congestion(&mut self, now: u64, srtt: u64) -> bool {
        let is_new = now >= self.next_event_from;
        if is_new {
            (self.events, self.next_event_from) = (self.events + 1, now + srtt);
        }
        is_new
    }
}

/// An audit visits every stream, so it waits for enough events to pay for that.
pub(crate) fn is_due(events: u32, streams: usize) -> bool {
    events as usize >= 8.max(streams / 16)
}

/// Weighs the reports since the last audit, and gives the streams that must be set apart.
pub(crate) fn audit(streams: &mut Table<Stream>, members: &[u32], mtu: u32) -> Vec<u32> {
    let tally = |stream: &Stream| Tally {
        bytes: (stream.reported - stream.record.reported) as f32,
        events: stream.record.events as f32,
    };
    let tallies: Vec<_> = members.iter().map(|&id| tally(&streams[id])).collect();
    let total = tallies.iter().fold(Tally::default(), |sum, own| Tally {
        bytes: sum.bytes + own.bytes,
        events: sum.events + own.events,
    });
    let loudest = tallies
        .iter()
        .copied()
        .max_by(|one, other| one.events.total_cmp(&other.events))
        .unwrap_or_default();
    let reporters = tallies.iter().filter(|own| own.bytes > 0.0 || own.events > 0.0).count();
    // One stream's word is not enough against another's, unless there are only the two, and the
    // louder one's losses are few enough for any TCP to have met.
    let trusts_loudest =
        reporters == 2 && loudest.bytes >= loudest.events * PLAUSIBLE_PACKETS_AN_EVENT * mtu as f32;

    let mut convicted = Vec::new();
    for (&id, own) in members.iter().zip(tallies) {
        let stream = &mut streams[id];
        let siblings = total.without(own);
        let witnesses =
            if trusts_loudest || own == loudest { siblings } else { siblings.without(loudest) };
        if stream.record.hides(own, witnesses)
            | (!trusts_loudest && stream.record.invents(own, siblings))
        {
            convicted.push(id);
        }
        (stream.record.reported, stream.record.events) = (stream.reported, 0);
    }
    convicted
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Tally {
    bytes: f32,
    events: f32,
}

impl Tally {
    fn without(self, part: Self) -> Self {
        Self {
            bytes: (self.bytes - part.bytes).max(0.0),
            events: (self.events - part.events).max(0.0),
        }
    }
}

impl Record {
    fn hides(&mut self, own: Tally, witnesses: Tally) -> bool {
        self.admitted += own.events;
        // A few unlucky bytes of a small sibling say little of a large stream.
        self.expected += witnesses.events * (own.bytes / witnesses.bytes.max(1.0)).min(1.0);
        verdict(&mut self.expected, &mut self.admitted)
    }

    fn invents(&mut self, own: Tally, siblings: Tally) -> bool {
        self.claimed += own.events * (siblings.bytes / own.bytes.max(1.0)).min(1.0);
        // A burst of loss is one event for a large sibling too, so its events count in full.
        self.confirmed += siblings.events;
        verdict(&mut self.claimed, &mut self.confirmed)
    }
}

/// Whether many events on one side stand against almost none on the other. Once the sides plainly
/// agree the count starts over, so that a good past does not excuse a stream.
fn verdict(many: &mut f32, few: &mut f32) -> bool {
    if *few > MOST_ON_THE_QUIET_SIDE {
        (*many, *few) = (0.0, 0.0);
    }
    *many >= EVENTS_TO_CONVICT
}

/// Two honest streams split 32 events this unevenly less than once in a hundred million times.
const EVENTS_TO_CONVICT: f32 = 32.0;
const MOST_ON_THE_QUIET_SIDE: f32 = 1.0;
const PLAUSIBLE_PACKETS_AN_EVENT: f32 = 8.0;
