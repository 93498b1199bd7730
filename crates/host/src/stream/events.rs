//! The manager's callbacks, and how a stream waits for them.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use falcon_cm::{Estimate, Time};
use falcon_runtime::clock;

use super::Stream;
use crate::client::Mailbox;

/// Permission to send. Follow it with [`Stream::notify`]: for what was sent, and with 0 to decline the
/// rest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Grant {
    /// How much, in whole packets of the stream's MTU.
    pub bytes: u32,
    pub(crate) expires: Time,
}

impl Grant {
    /// How long it may still be used. Once this is zero, request another.
    pub fn time_left(&self) -> Duration {
        self.expires - clock::now()
    }
}

/// What the RFC delivers by callback.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// `cmapp_send`.
    Grant(Grant),
    /// `cmapp_update`, after [`Stream::thresh`].
    Rate(Estimate),
    /// The path MTU has changed to this.
    Mtu(u32),
    /// A flow that can move is to take [`Stream::detour`].
    Detour,
}

impl Stream {
    /// Waits for the grant of the oldest request. Other events stay for [`Self::event`].
    pub async fn grant(&mut self) -> Grant {
        poll_fn(|cx| self.poll(cx, |mailbox| mailbox.grants.pop_front())).await
    }

    #[inline]
    pub(crate) fn try_grant(&mut self) -> Option<Grant> {
        self.shared().lock().mailboxes[self.handle() as usize].grants.pop_front()
    }

    /// Waits for the next event.
    pub async fn event(&mut self) -> Event {
        poll_fn(|cx| self.poll_event(cx)).await
    }

    /// The next event, if one has come.
    #[inline]
    pub fn try_event(&mut self) -> Option<Event> {
        next_event(&mut self.shared().lock().mailboxes[self.handle() as usize])
    }

    /// [`Self::event`] for a hand-written future. The waker is called with the manager locked, so it
    /// must only schedule its task.
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        self.poll(cx, next_event)
    }
}

/// Rate, MTU and path changes come before grants, so that they apply to the next packet.
#[inline]
fn next_event(mailbox: &mut Mailbox) -> Option<Event> {
    if std::mem::take(&mut mailbox.has_new_mtu) {
        return Some(Event::Mtu(mailbox.spec.mtu));
    }
    if std::mem::take(&mut mailbox.has_new_detour) {
        return Some(Event::Detour);
    }
    mailbox.rate.take().map(Event::Rate).or_else(|| mailbox.grants.pop_front().map(Event::Grant))
}
