//! What a connection may send in one turn of its task, and what it did.
//!
//! The controller and the socket are called from deep within that turn, and can reach the task only by
//! the thread. So the task lends its accounting to the thread for the turn.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::time::Duration;

use falcon_host::{Feedback, LossMode};

thread_local!(static LENT: RefCell<Option<Accounting>> = const { RefCell::new(None) });

/// Bytes are those of QUIC packets, as quinn counts them.
#[derive(Debug, Default)]
pub(crate) struct Accounting {
    /// The bytes that grants still allow. `None` while the connection is not managed.
    pub(crate) credit: Option<u32>,
    pub(crate) mtu: u32,
    /// Where the last packet went that the controller knew of.
    pub(crate) route: Option<Route>,
    pub(crate) turn: Turn,
    awaits_route: bool,
    /// Sent and not yet reported, as the manager has been or will be told.
    outstanding: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Turn {
    /// The bytes sent under grants.
    pub(crate) sent: u32,
    /// The bytes sent without a grant: probes, and what left before the stream was open.
    pub(crate) sent_unasked: u32,
    pub(crate) reports: Vec<Feedback>,
    pub(crate) has_ack: bool,
    pub(crate) wants_more: bool,
    /// The most packets that quinn builds before it tells the controller.
    batch: u32,
    is_admitted: bool,
}

impl Turn {
    /// Starts the next turn, with the same allocation.
    pub(crate) fn clear(&mut self) {
        self.reports.clear();
        *self = Self { reports: std::mem::take(&mut self.reports), ..Self::default() };
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) local_port: u16,
    pub(crate) peer: SocketAddr,
}

impl Accounting {
    /// Makes this the accounting that [`Self::current`] finds during `turn`.
    pub(crate) fn lend<T>(&mut self, turn: impl FnOnce() -> T) -> T {
        /// Takes it back even after a panic, lest another task of this thread find it.
        struct Loan<'a>(&'a mut Accounting, Option<Accounting>);
        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                *self.0 = LENT.replace(self.1.take()).unwrap_or_default();
            }
        }
        let outer = LENT.replace(Some(std::mem::take(self)));
        let _loan = Loan(self, outer);
        turn()
    }

    /// Gives `None` outside the tasks of a [`crate::Runtime`].
    pub(crate) fn current<T>(work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        LENT.with_borrow_mut(|accounting| accounting.as_mut().map(work))
    }

    /// Starts the counts of a new stream, or with `None` makes the connection unmanaged.
    pub(crate) fn restart(&mut self, credit: Option<u32>) {
        self.credit = credit;
        self.outstanding = 0;
        self.turn = Turn::default();
    }

    /// How many packets to build at once, of the `max` that the socket takes.
    pub(crate) fn choose_batch(&mut self, max: usize) -> usize {
        let Some(credit) = self.credit else {
            return max;
        };
        self.turn.batch = (credit / self.mtu).min(max.min(MAX_BATCH) as u32).max(1);
        self.turn.batch as usize
    }

    /// Whether the next batch may be sent. `None` while the connection is not managed.
    pub(crate) fn admit(&mut self) -> Option<bool> {
        self.turn.is_admitted = self.credit? >= self.turn.batch.max(1) * self.mtu;
        self.turn.wants_more |= !self.turn.is_admitted;
        Some(self.turn.is_admitted)
    }

    /// quinn does not consult the window for a bare acknowledgment, which is never in flight, nor for a
    /// probe.
    pub(crate) fn sent(&mut self, bytes: u32) {
        self.awaits_route = true;
        if std::mem::take(&mut self.turn.is_admitted)
            && let Some(credit) = &mut self.credit
        {
            *credit = credit.saturating_sub(bytes);
            self.turn.sent += bytes;
            self.outstanding += u64::from(bytes);
        }
    }

    /// Only a datagram that follows [`Self::sent`] is on the connection's present path.
    pub(crate) fn left_by(&mut self, route: Route) {
        if std::mem::take(&mut self.awaits_route) {
            self.route = Some(route);
        }
    }

    /// Only here does quinn report the bytes in flight, so the counts are corrected here.
    pub(crate) fn acknowledged(&mut self, bytes: u64, rtt: Option<Duration>, in_flight: u64) {
        self.turn.has_ack |= bytes > 0;
        if self.credit.is_none() {
            return;
        }
        let before = bytes + in_flight;
        let unasked = narrow(before.saturating_sub(self.outstanding));
        self.turn.sent_unasked = self.turn.sent_unasked.saturating_add(unasked);
        // Packets whose keys were discarded, and lost probes of the MTU.
        let forgotten = self.outstanding.saturating_sub(before);
        self.outstanding = in_flight;
        if bytes + forgotten > 0 {
            let rtt = rtt.map(|rtt| rtt.min(Feedback::MAX_RTT));
            let mode = LossMode::NO_CONGESTION;
            self.turn.reports.push(Feedback::new(narrow(bytes), narrow(forgotten), mode, rtt));
        }
    }

    /// No lost bytes means an ECN mark.
    pub(crate) fn congested(&mut self, lost: u64, age: Duration, is_persistent: bool) {
        if self.credit.is_none() {
            return;
        }
        let mode = match lost {
            _ if is_persistent => LossMode::NO_FEEDBACK,
            0 => LossMode::EXPLICIT_CONGESTION,
            _ => LossMode::LOSS_FEEDBACK,
        };
        let lost = lost.min(self.outstanding);
        // The manager takes a timeout to settle everything.
        self.outstanding = if is_persistent { 0 } else { self.outstanding - lost };
        let mut feedback = Feedback::new(0, narrow(lost), mode, None);
        feedback.congestion_age = Some(age);
        self.turn.reports.push(feedback);
    }
}

/// Two counts of a report must fit 32 bits together.
pub(crate) fn narrow(bytes: u64) -> u32 {
    bytes.min(u64::from(u32::MAX / 2)) as u32
}

/// quinn's own bound.
const MAX_BATCH: usize = 10;

#[cfg(test)]
mod tests {
    use super::*;

    fn with_credit(credit: u32) -> Accounting {
        Accounting { credit: Some(credit), mtu: 1000, ..Accounting::default() }
    }

    #[test]
    fn batches_never_overdraw_the_credit() {
        let mut accounting = with_credit(25_000);
        for (batch, batches) in [(10, 2), (5, 1), (1, 0)] {
            assert_eq!(accounting.choose_batch(64), batch);
            for _ in 0..batches {
                assert_eq!(accounting.admit(), Some(true));
                accounting.sent(1000 * batch as u32);
            }
            assert_eq!(accounting.admit(), Some(false));
        }
        assert_eq!((accounting.turn.sent, accounting.credit), (25_000, Some(0)));
    }

    #[test]
    fn the_counts_follow_what_quinn_has_in_flight() {
        let mut accounting = with_credit(3000);
        accounting.admit();
        accounting.sent(3000);
        // A bare acknowledgment, then a probe.
        accounting.sent(40);
        accounting.sent(500);
        accounting.acknowledged(1000, None, 2500);
        assert_eq!((accounting.turn.sent, accounting.turn.sent_unasked), (3000, 500));

        accounting.congested(1000, Duration::ZERO, false);
        accounting.congested(0, Duration::ZERO, false);
        accounting.acknowledged(1000, None, 0);
        let reports = accounting.turn.reports.iter().map(|it| (it.received, it.lost, it.mode));
        assert_eq!(
            reports.collect::<Vec<_>>(),
            [
                (1000, 0, LossMode::NO_CONGESTION),
                (0, 1000, LossMode::LOSS_FEEDBACK),
                (0, 0, LossMode::EXPLICIT_CONGESTION),
                (1000, 500, LossMode::NO_CONGESTION),
            ]
        );
    }
}
