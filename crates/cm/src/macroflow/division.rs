//! Max-min shares in a macroflow that has self-paced streams.
//!
//! What a stream leaves of its grants goes to the next in turn. What a self-paced one leaves of its
//! rate would be lost, so its use is measured, and its siblings' shares are stretched by the rest.

use smart_default::SmartDefault;

use super::Macroflow;
use crate::rtt::MILLISECOND;
use crate::scheduler::Demand;
use crate::stream::{Stream, Usage};
use crate::table::Table;

#[derive(Debug, Clone, Copy, SmartDefault)]
pub(crate) struct Division {
    pub(super) self_paced: u32,
    /// The part of the rate that is left for grants.
    #[default(1.0)]
    pub(super) granted_part: f32,
    /// The part that the self-paced streams may have together.
    #[default(1.0)]
    self_paced_part: f32,
    last: u64,
    #[default(u64::MAX)]
    pub(crate) due: u64,
}

impl Division {
    pub(super) fn add_stream(&mut self, stream: &mut Stream) {
        stream.usage = Usage { counted: stream.sent, ..Usage::default() };
        self.self_paced += u32::from(stream.is_self_paced);
        if self.self_paced > 0 {
            self.due = self.due.min(self.last + u64::from(self.self_paced) * MIN_GAP_PER_STREAM);
        }
    }
}

/// What a stream's policy entitles it to, and what it would use, as parts of the rate.
struct Claim {
    stream: u32,
    share: f32,
    wanted: f32,
}

impl Macroflow {
    pub(crate) fn self_paced_part(&self) -> f32 {
        self.division.self_paced_part
    }

    #[cold]
    pub(crate) fn divide(&mut self, now: u64, streams: &mut Table<Stream>) {
        let elapsed = now.saturating_sub(self.division.last) as f32;
        let kept = 1.0 / (1.0 + elapsed / self.rtt.smoothed.max(MIN_MEMORY) as f32);
        let whole = self.bps() * elapsed / 8e9;
        let mut claims: Vec<_> =
            self.streams().map(|id| self.claim(id, &mut streams[id], kept, whole)).collect();
        let level = water_level(&mut claims);

        let mut self_paced = 0.0;
        let mut entitled = 0.0;
        let mut taken = 0.0;
        for Claim { stream, share, wanted } in claims {
            let stream = &mut streams[stream];
            // One that wakes up grows into its part, lest many of them take the link at once.
            let stretch = (GROWTH * wanted / share).clamp(1.0, level);
            stream.usage.stretch = if self.division.self_paced > 0 { stretch } else { 1.0 };
            if stream.is_self_paced {
                self_paced += wanted.min(level * share);
            } else {
                entitled += share;
                taken += wanted.min(level * share);
            }
        }
        // One that wakes finds at least an equal part.
        let least = 1.0 / (self.stream_count() as u32 - self.division.self_paced + 1) as f32;
        let gap = PERIOD.max(self.stream_count() as u64 * GAP_PER_STREAM);
        self.division = match self.division.self_paced {
            0 => Division::default(),
            _ => Division {
                granted_part: (1.0 - self_paced).max(entitled).clamp(MIN_GRANTED, 1.0),
                self_paced_part: (1.0 - taken).max(self_paced).max(least).min(1.0),
                last: now,
                due: now + gap,
                ..self.division
            },
        };
        self.band = crate::rates::Band::NONE;
        self.ask_controller();
    }

    fn claim(&self, id: u32, stream: &mut Stream, kept: f32, whole: f32) -> Claim {
        let share = self.scheduler.query_share(stream.member).clamp(MIN_SHARE, 1.0);
        let offered = whole * self.share_of(stream);
        let usage = &mut stream.usage;
        if !std::mem::take(&mut usage.is_new) {
            let sent = stream.sent - std::mem::replace(&mut usage.counted, stream.sent);
            usage.used = kept * usage.used + sent as f32;
            usage.offered = kept * usage.offered + offered;
            usage.whole = kept * usage.whole + whole;
        }
        usage.is_saturated = match stream.demand {
            Demand::Idle => false,
            Demand::Active => usage.used >= SATURATED * usage.offered,
            Demand::Waiting => true,
        };
        let wanted = match stream.demand {
            Demand::Idle => 0.0,
            _ if usage.is_saturated => f32::INFINITY,
            _ => usage.used / usage.whole,
        };
        Claim { stream: id, share, wanted }
    }
}

/// The multiple of their shares at which the streams that want that much use up the rate.
fn water_level(claims: &mut [Claim]) -> f32 {
    let need = |claim: &Claim| claim.wanted / claim.share;
    claims.sort_unstable_by(|one, other| need(one).total_cmp(&need(other)));
    let mut left = 1.0;
    let mut shares: f64 = claims.iter().map(|claim| f64::from(claim.share)).sum();
    for claim in claims {
        let level = (left / shares.max(claim.share.into())) as f32;
        if need(claim) >= level {
            return level.max(1.0);
        }
        left -= f64::from(claim.wanted);
        shares -= f64::from(claim.share);
    }
    1.0 / MIN_SHARE
}

const PERIOD: u64 = 10 * MILLISECOND;
/// A division visits every stream. These keep it to a few percent of the time.
const GAP_PER_STREAM: u64 = 10_000;
const MIN_GAP_PER_STREAM: u64 = 1000;
/// A slow stream sends less than a packet in a short RTT.
const MIN_MEMORY: u64 = 50 * MILLISECOND;
/// A stream that uses this part of its offer is taken to want more.
const SATURATED: f32 = 0.7;
const GROWTH: f32 = 2.0;
const MIN_GRANTED: f32 = 0.01;
const MIN_SHARE: f32 = 1e-9;
