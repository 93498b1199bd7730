//! The sending end of flow control, which a host has too.

use falcon_proto::Time;

/// What a receiver tells its upstream neighbour about one class.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// PFC: stop until told otherwise.
    Pause,
    /// PFC: go on.
    Resume,
    /// Credits: send until this many bytes have been sent since the first such signal.
    Credit(u64),
    /// Backpressure: use this many eighths of the link's rate, from 0 to 8.
    Eighths(u8),
}

impl Signal {
    /// The bytes that a signal takes on its link.
    pub const FRAME_LEN: u32 = 64;
}

/// Holds back one class of one link, as its receiver asks.
#[derive(Debug, Clone, smart_default::SmartDefault)]
pub struct Gate {
    /// What the receiver allows, and zero while credits have run out.
    #[default(FULL)]
    eighths: u8,
    max_frame: u32,
    /// The limit and the bytes sent, once there has been a credit.
    credit: Option<(u64, u64)>,
    picos_per_byte: f64,
    /// While slowed, when the next frame may start.
    release_ps: u64,
    /// The eighths of nanoseconds that were withheld up to `changed`.
    withheld: u64,
    changed: Time,
    throttlings: u64,
}

pub(crate) const FULL: u8 = 8;

impl Gate {
    /// An open gate on a link of `rate` bits per second.
    pub fn new(rate: u64, max_frame: u32) -> Self {
        Self { max_frame, picos_per_byte: 8e12 / rate as f64, ..Self::default() }
    }

    /// Obeys a signal.
    pub fn signal(&mut self, now: Time, signal: Signal) {
        match signal {
            Signal::Pause => self.allow(now, 0),
            Signal::Resume => self.allow(now, FULL),
            Signal::Eighths(eighths) => self.allow(now, eighths.min(FULL)),
            Signal::Credit(limit) => {
                let credit = self.credit.get_or_insert((0, 0));
                credit.0 = credit.0.max(limit);
                self.follow_credit(now);
            }
        }
    }

    /// When the next frame may start, or `None` until another signal comes.
    #[inline]
    pub fn opens(&self) -> Option<Time> {
        match self.eighths {
            0 => None,
            FULL => Some(Time::ZERO),
            _ => Some(Time::from_nanos(self.release_ps / 1000)),
        }
    }

    /// Whether it must be told of what is sent. Otherwise it is wide open.
    #[inline]
    pub fn is_counting(&self) -> bool {
        self.eighths != FULL || self.credit.is_some()
    }

    /// Accounts for a frame that starts now.
    pub fn spend(&mut self, now: Time, bytes: u32) {
        if let Some((_, sent)) = &mut self.credit {
            *sent += u64::from(bytes);
            self.follow_credit(now);
        } else if (1..FULL).contains(&self.eighths) {
            let gap = f64::from(bytes) * self.picos_per_byte * 8.0 / f64::from(self.eighths);
            self.release_ps = self.release_ps.max(now.as_nanos().saturating_mul(1000)) + gap as u64;
        }
    }

    /// Whether the class is stopped or slowed.
    pub fn is_throttled(&self) -> bool {
        self.eighths != FULL
    }

    /// When it last changed its rate.
    pub fn changed(&self) -> Time {
        self.changed
    }

    /// How often it has gone from open to stopped or slowed.
    pub fn throttlings(&self) -> u64 {
        self.throttlings
    }

    /// The nanoseconds of the link that it has withheld. Half the rate counts half.
    pub fn withheld_ns(&self, now: Time) -> u64 {
        self.withheld_eighths(now) / u64::from(FULL)
    }

    fn withheld_eighths(&self, now: Time) -> u64 {
        self.withheld + (now - self.changed).as_nanos() as u64 * u64::from(FULL - self.eighths)
    }

    /// Credit for less than the longest frame counts as none, so that the queue need not be looked at.
    fn follow_credit(&mut self, now: Time) {
        let is_enough = (self.credit)
            .is_none_or(|(limit, sent)| limit.saturating_sub(sent) >= self.max_frame.into());
        self.allow(now, if is_enough { FULL } else { 0 });
    }

    fn allow(&mut self, now: Time, eighths: u8) {
        if eighths != self.eighths {
            self.throttlings += u64::from(self.eighths == FULL);
            self.withheld = self.withheld_eighths(now);
            self.changed = now;
            self.eighths = eighths;
        }
    }
}
