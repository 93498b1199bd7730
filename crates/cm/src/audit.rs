//! Finds a stream whose reports keep contradicting its siblings' (RFC 3124 §6).
//!
//! Siblings share a path, so over time each should meet congestion in proportion to what it sends.
//! Each stream counts at most one event an RTT, since losses come in bursts.

use crate::evidence::Counts;
use crate::stream::Stream;
use crate::table::Table;

/// An audit visits every stream, so it waits for enough events to pay for that.
pub(crate) fn is_due(events: u32, streams: usize) -> bool {
    events as usize >= 8.max(streams / 16)
}

/// Weighs the reports since the last audit, and gives the streams that must be set apart.
pub(crate) fn audit(streams: &mut Table<Stream>, members: &[u32], mtu: u32) -> Vec<u32> {
    let counts: Vec<_> =
        members.iter().map(|&id| streams[id].evidence.counts(streams[id].reported)).collect();
    let total: Counts = counts.iter().copied().sum();
    let by_events = |one: &Counts, other: &Counts| one.events.total_cmp(&other.events);
    let loudest = counts.iter().copied().max_by(by_events).unwrap_or_default();
    let reporters = counts.iter().filter(|own| own.bytes > 0.0 || own.events > 0.0).count();
    // One stream's reports are not enough to isolate another, unless there are only those two and the
    // higher loss rate is one that TCP could plausibly see.
    let trusts_loudest = reporters == 2
        && loudest.bytes >= loudest.events * PLAUSIBLE_PACKETS_PER_EVENT * mtu as f32;

    let mut outliers = Vec::new();
    for (&id, own) in members.iter().zip(counts) {
        let stream = &mut streams[id];
        let siblings = total.without(own);
        let witnesses =
            if trusts_loudest || own == loudest { siblings } else { siblings.without(loudest) };
        if stream.evidence.hides(own, witnesses)
            | (!trusts_loudest && stream.evidence.invents(own, siblings))
        {
            outliers.push(id);
        }
        stream.evidence.end_audit(stream.reported);
    }
    outliers
}

const PLAUSIBLE_PACKETS_PER_EVENT: f32 = 8.0;
