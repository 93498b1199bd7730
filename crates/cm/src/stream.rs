//! One stream's accounting: its requests and grants, and the bytes that it has sent and reported.

use std::collections::VecDeque;

use smart_default::SmartDefault;

use crate::StreamInfo;
use crate::evidence::Evidence;
use crate::rates::{Band, Thresholds};
use crate::scheduler::{Demand, Member, Policy};

/// Times are in nanoseconds. The fields of every call come first, so that they share cache lines.
#[derive(Debug, SmartDefault)]
#[repr(C)]
pub(crate) struct Stream {
    pub(crate) macroflow: u32,
    pub(crate) member: Member,
    pub(crate) mtu: u32,
    /// Its requests that have not been granted.
    pub(crate) requests: u32,
    /// The most segments in each of them.
    pub(crate) segments: u32,
    /// The macroflow's count of cuts when `recovery_ends` was set.
    cuts_seen: u32,
    /// As the scheduler was last told.
    pub(crate) demand: Demand,
    /// How often in a row it has let a grant expire or left sent data unreported.
    pub(crate) lapses: u8,
    /// Its last lapse was to leave data unreported, which only a report ends.
    pub(crate) owes_report: bool,
    pub(crate) is_isolated: bool,
    /// Its measured path, or [`NO_ROUTE`].
    #[default(NO_ROUTE)]
    pub(crate) route: u32,
    pub(crate) policy: Policy,
    pub(crate) grants: Grants,
    /// Running totals of bytes. Those before `counted_from` do not count against the window.
    pub(crate) sent: u64,
    pub(crate) reported: u64,
    counted_from: u64,
    /// The part of `reported` that the manager gave up on, and that a late report may still claim.
    pub(crate) forgiven: u64,
    /// The total sent when the window was last cut.
    recovery_ends: u64,
    pub(crate) last_active: u64,
    /// When its entry in the manager's timers is due, or `u64::MAX`.
    #[default(u64::MAX)]
    pub(crate) timer: u64,
    /// What had been sent when the timer was set, and when that becomes overdue.
    pub(crate) checkpoint: (u64, u64),
    /// After repeated lapses it gets no grant before this.
    pub(crate) barred_until: u64,
    pub(crate) evidence: Evidence,
    /// The bytes that it has claimed beyond what it could have sent.
    pub(crate) clamped: u64,
    pub(crate) watch: Option<Box<Watch>>,
    /// Its index among its route's streams, and when it was last probed, or zero.
    pub(crate) route_index: u32,
    pub(crate) probed: u64,
    /// Whether the owner will probe its path.
    #[default(true)]
    pub(crate) is_probed: bool,
    pub(crate) is_self_paced: bool,
    pub(crate) has_own_window: bool,
    pub(crate) usage: Usage,
}

pub(crate) const NO_ROUTE: u32 = u32::MAX;

/// One stream's recent use of its share, as exponentially decaying sums of bytes.
#[derive(Debug, Clone, Copy, SmartDefault)]
pub(crate) struct Usage {
    /// Its share, over the one that the scheduler gives it.
    #[default(1.0)]
    pub(crate) stretch: f32,
    /// Whether it would use more.
    pub(crate) is_saturated: bool,
    #[default(true)]
    pub(crate) is_new: bool,
    pub(crate) used: f32,
    pub(crate) offered: f32,
    /// What the whole macroflow could have sent.
    pub(crate) whole: f32,
    /// Its total sent, as far as `used` holds it.
    pub(crate) counted: u64,
}

/// A stream's subscription to rate callbacks.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Watch {
    pub(crate) thresholds: Thresholds,
    /// The rate and RTT in its last callback.
    pub(crate) told: Option<(f32, f32)>,
}

impl Watch {
    pub(crate) fn band(&self) -> Band {
        self.told.map_or(Band::NONE, |(rate, srtt)| self.thresholds.band_around(rate, srtt))
    }
}

impl Stream {
    pub(crate) fn new(
        &StreamInfo { mtu, policy, is_self_paced, has_own_window, .. }: &StreamInfo,
    ) -> Self {
        Self { mtu, policy, is_self_paced, has_own_window, ..Self::default() }
    }

    /// The bytes that count against its macroflow's window.
    #[inline]
    pub(crate) fn outstanding(&self) -> u64 {
        self.sent - self.counted_from
    }

    /// Stops counting the bytes up to `total`, and gives how many that frees.
    #[inline]
    pub(crate) fn write_off(&mut self, total: u64) -> u64 {
        let freed = total.saturating_sub(self.counted_from);
        self.counted_from += freed;
        freed
    }

    /// Stops waiting for reports of the bytes up to `total`, so that later reports go to later bytes.
    /// Gives how many that frees.
    pub(crate) fn forgive(&mut self, total: u64) -> u64 {
        self.forgiven += total.saturating_sub(self.reported);
        self.reported = self.reported.max(total);
        self.write_off(total)
    }

    /// The total sent before the macroflow's latest cut. It is noted on the stream's first call after
    /// the cut, so that a cut need not visit every stream.
    #[inline]
    pub(crate) fn recovery_ends(&mut self, cuts: u32) -> u64 {
        if self.cuts_seen != cuts {
            self.begin_recovery(cuts);
        }
        self.recovery_ends
    }

    pub(crate) fn begin_recovery(&mut self, cuts: u32) {
        self.cuts_seen = cuts;
        self.recovery_ends = self.sent;
    }

    /// After a lapse it gets one packet at a time, until it has shown that it is alive.
    #[inline]
    pub(crate) fn can_take_grant(&self, now: u64) -> bool {
        self.requests > 0
            && (self.lapses == 0
                || (self.grants.is_empty() && self.outstanding() == 0 && now >= self.barred_until))
    }
}

/// The grants that a stream holds, oldest first. Most hold one, which needs no allocation.
#[derive(Debug, Default)]
pub(crate) struct Grants {
    oldest: Held,
    later: VecDeque<Held>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Held {
    expires: u64,
    /// What is left of it. Zero in `oldest` means that there is no grant.
    bytes: u32,
}

impl Grants {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.oldest.bytes == 0
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.later.iter().chain([&self.oldest]).map(|held| u64::from(held.bytes)).sum()
    }

    #[inline]
    pub(crate) fn next_expiry(&self) -> Option<u64> {
        (!self.is_empty()).then_some(self.oldest.expires)
    }

    /// Gives the grant's expiry, which is never before that of an older one.
    #[inline]
    pub(crate) fn push(&mut self, bytes: u32, expires: u64) -> u64 {
        if self.is_empty() {
            self.oldest = Held { expires, bytes };
            return expires;
        }
        let expires = expires.max(self.later.back().unwrap_or(&self.oldest).expires);
        self.later.push_back(Held { expires, bytes });
        expires
    }

    /// Gives up what is left of the oldest grant.
    #[inline]
    pub(crate) fn pop(&mut self) -> u32 {
        std::mem::replace(&mut self.oldest, self.later.pop_front().unwrap_or_default()).bytes
    }

    /// Takes `sent` bytes from the oldest grants, and gives the granted bytes that this ends. A
    /// grant ends once less than a packet is left of it.
    #[inline]
    pub(crate) fn spend(&mut self, sent: u32, mtu: u32) -> u64 {
        let mut left = sent;
        let mut ended = 0;
        while left > 0 && !self.is_empty() {
            let taken = left.min(self.oldest.bytes);
            left -= taken;
            if self.oldest.bytes - taken < mtu {
                ended += u64::from(self.pop());
            } else {
                self.oldest.bytes -= taken;
                ended += u64::from(taken);
            }
        }
        ended
    }
}
