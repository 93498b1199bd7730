//! The shared buffer, and the receiving end of flow control.
//!
//! A lossless packet is charged to the port and class by which it came, from its arrival until it
//! starts to leave. It fills that account's reserve, then the pool up to the threshold, then headroom.

use crate::config::{Config, FlowControl, Threshold};
use crate::gate::FULL;
use crate::{Refusal, Signal};

#[derive(Debug)]
pub(crate) struct Buffer {
    pool: u64,
    pub(crate) used: u64,
    reserve: u64,
}

/// One Flow-Control Buffer.
#[derive(Debug, Clone)]
pub(crate) struct Account {
    mechanism: Mechanism,
    threshold: Threshold,
    headroom: u64,
    /// The bytes in the reserve and the pool.
    within: u64,
    /// The bytes in headroom.
    over: u64,
    /// What the neighbour was last allowed.
    eighths: u8,
}

#[derive(Debug, Clone, Copy)]
enum Mechanism {
    None,
    Pfc,
    /// Each `step` of headroom in use takes an eighth off the rate.
    Backpressure {
        step: u64,
    },
    Credit(Credit),
}

#[derive(Debug, Clone, Copy)]
struct Credit {
    window: u64,
    /// Beyond this occupancy, the credit left no longer covers an RTT at the link's rate.
    threshold: u64,
    /// Credit goes back in batches, so that signals take under 1% of the link where buffers allow.
    batch: u64,
    limit: u64,
    unreturned: u64,
}

impl Buffer {
    /// The buffer, and an account for each class of each port in turn.
    pub(crate) fn new(config: &Config) -> (Self, Vec<Account>) {
        let mut pool = config.buffer - config.set_aside();
        let lossless = config.classes.iter().filter(|class| class.is_lossless).count();
        // Granted credit must be honoured, so it cannot come from a pool that others may empty. One more share
        // remains for the lossy classes.
        let share = pool / (config.ports.len() * lossless + 1) as u64;
        let frame = u64::from(config.max_frame);
        let mut accounts = Vec::with_capacity(config.ports.len() * config.classes.len());
        for port in &config.ports {
            let headroom = config.headroom(port);
            let overshoot = config.overshoot(port);
            for class in &config.classes {
                let mechanism = match port.flow_control {
                    _ if !class.is_lossless => Mechanism::None,
                    FlowControl::None => Mechanism::None,
                    FlowControl::Pfc => Mechanism::Pfc,
                    FlowControl::Backpressure => {
                        Mechanism::Backpressure { step: (headroom - overshoot) / u64::from(FULL) }
                    }
                    FlowControl::Credit => {
                        let own = match port.threshold {
                            Threshold::Static(bytes) => bytes.min(share),
                            Threshold::Dynamic(_) => share,
                        };
                        pool -= own;
                        let window = config.reserve + own + headroom;
                        let batch = (own / 8).clamp(frame, 16 * frame);
                        let threshold = (window - overshoot).saturating_sub(batch);
                        let credit =
                            Credit { window, threshold, batch, limit: window, unreturned: 0 };
                        Mechanism::Credit(credit)
                    }
                };
                let threshold = port.threshold;
                accounts.push(Account {
                    mechanism,
                    threshold,
                    headroom,
                    within: 0,
                    over: 0,
                    eighths: FULL,
                });
            }
        }
        (Self { pool, used: 0, reserve: config.reserve }, accounts)
    }

    /// Takes a lossy packet into a queue of `depth` bytes, if it fits. One always may, whatever the threshold.
    #[inline]
    pub(crate) fn admit_lossy(&mut self, threshold: Threshold, depth: u64, bytes: u64) -> bool {
        let fits = (depth == 0 || depth + bytes <= self.limit(threshold))
            && bytes <= self.pool - self.used;
        self.used += if fits { bytes } else { 0 };
        fits
    }

    /// Charges an arrival to its account, and gives the signal that this calls for.
    #[inline(always)]
    pub(crate) fn admit(
        &mut self,
        account: &mut Account,
        bytes: u64,
    ) -> Result<Option<Signal>, Refusal> {
        if account.within + bytes <= self.reserve && account.over == 0 {
            account.within += bytes;
            return Ok(None);
        }
        if let Mechanism::Credit(credit) = account.mechanism {
            if account.within + bytes > credit.window {
                return Err(Refusal::Overrun);
            }
            account.within += bytes;
            return Ok(None);
        }
        let shared = (account.within + bytes).saturating_sub(self.reserve);
        let taken = shared.min(bytes);
        if shared <= self.limit(account.threshold) && taken <= self.pool - self.used {
            self.used += taken;
            account.within += bytes;
        } else if account.over + bytes <= account.headroom {
            account.over += bytes;
        } else {
            return Err(Refusal::Overrun);
        }
        Ok(match account.mechanism {
            Mechanism::Backpressure { step } => {
                let allowed = eighths_at(account.over, step);
                (allowed < account.eighths)
                    .then(|| account.allow(allowed, Signal::Eighths(allowed)))
            }
            _ => {
                let is_full =
                    account.over > 0 || (shared > 0 && shared >= self.limit(account.threshold));
                (is_full && account.eighths > 0).then(|| account.allow(0, Signal::Pause))
            }
        })
    }

    /// Takes a departure off its account, and gives the signal that this calls for.
    #[inline(always)]
    pub(crate) fn release(&mut self, account: &mut Account, bytes: u64) -> Option<Signal> {
        if account.is_credited() {
            account.within -= bytes;
            return account.return_credit(bytes);
        }
        if account.eighths == FULL && account.over == 0 {
            self.used -= account.within.saturating_sub(self.reserve).min(bytes);
            account.within -= bytes;
            return None;
        }
        self.release_throttled(account, bytes)
    }

    #[inline(never)]
    fn release_throttled(&mut self, account: &mut Account, bytes: u64) -> Option<Signal> {
        let from_headroom = account.over.min(bytes);
        let shared_before = account.within.saturating_sub(self.reserve);
        account.over -= from_headroom;
        account.within -= bytes - from_headroom;
        let shared = account.within.saturating_sub(self.reserve);
        self.used -= shared_before - shared;
        let is_clear = account.over == 0
            && (shared == 0 || shared + RESUME_BELOW <= self.limit(account.threshold));
        match account.mechanism {
            Mechanism::Backpressure { step } => {
                // Half a step of hysteresis, or each packet would send a signal.
                let allowed =
                    if is_clear { FULL } else { eighths_at(account.over + step / 2, step) };
                (allowed > account.eighths)
                    .then(|| account.allow(allowed, Signal::Eighths(allowed)))
            }
            _ => is_clear.then(|| account.allow(FULL, Signal::Resume)),
        }
    }

    /// The bytes that an account can take before it throttles, under the threshold now in force.
    pub(crate) fn room(&self, account: &Account) -> u64 {
        match account.mechanism {
            Mechanism::Credit(credit) => credit.threshold.saturating_sub(account.within),
            _ if account.is_throttling() => 0,
            _ => {
                let shared = account.within.saturating_sub(self.reserve);
                let below_threshold = self.limit(account.threshold).saturating_sub(shared);
                self.reserve.saturating_sub(account.within)
                    + below_threshold.min(self.pool - self.used)
            }
        }
    }

    /// The bytes of the pool that an account holds.
    pub(crate) fn held_by(&self, account: &Account) -> u64 {
        if account.is_credited() { 0 } else { account.within.saturating_sub(self.reserve) }
    }

    #[inline]
    fn limit(&self, threshold: Threshold) -> u64 {
        match threshold {
            Threshold::Static(bytes) => bytes,
            // Signed, since a processor converts those in one step.
            Threshold::Dynamic(alpha) => {
                (alpha * (self.pool - self.used) as i64 as f64) as i64 as u64
            }
        }
    }
}

impl Account {
    #[inline]
    pub(crate) fn is_lossless(&self) -> bool {
        !matches!(self.mechanism, Mechanism::None)
    }

    #[inline]
    pub(crate) fn is_credited(&self) -> bool {
        matches!(self.mechanism, Mechanism::Credit(_))
    }

    pub(crate) fn occupancy(&self) -> u64 {
        self.within + self.over
    }

    pub(crate) fn is_throttling(&self) -> bool {
        match self.mechanism {
            Mechanism::Credit(credit) => self.within > credit.threshold,
            _ => self.eighths != FULL,
        }
    }

    /// The credit that the neighbour starts with.
    pub(crate) fn first_signal(&self) -> Option<Signal> {
        let Mechanism::Credit(credit) = self.mechanism else { return None };
        Some(Signal::Credit(credit.limit))
    }

    /// Gives back the credit for bytes that the account no longer holds, or never did.
    pub(crate) fn return_credit(&mut self, bytes: u64) -> Option<Signal> {
        let Mechanism::Credit(credit) = &mut self.mechanism else { return None };
        credit.unreturned += bytes;
        (credit.unreturned >= credit.batch).then(|| {
            credit.limit += std::mem::take(&mut credit.unreturned);
            Signal::Credit(credit.limit)
        })
    }

    fn allow(&mut self, eighths: u8, signal: Signal) -> Signal {
        self.eighths = eighths;
        signal
    }
}

fn eighths_at(over: u64, step: u64) -> u8 {
    FULL - over.div_ceil(step).min(FULL.into()) as u8
}

/// PFC's hysteresis: two full frames.
const RESUME_BELOW: u64 = 3072;
