//! A connection's stream: before each turn of its task it takes grants, and after it reports.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use falcon_host::{Error, Event, Grant, Manager, Policy, Protocol, Stream, StreamOptions};

use crate::accounting::{Accounting, Route};

/// What all streams of an endpoint are opened with.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) manager: Manager,
    pub(crate) controller: String,
    pub(crate) policy: Policy,
}

pub(crate) struct Flow {
    pub(crate) accounting: Accounting,
    settings: Arc<Settings>,
    route: Option<Route>,
    state: State,
}

enum State {
    Unmanaged,
    Opening(Pin<Box<dyn Future<Output = Result<Stream, Error>> + Send>>),
    Open(Account),
}

struct Account {
    stream: Stream,
    mtu: u32,
    requests: usize,
    /// How many it keeps waiting: one more for each turn that uses up its grants.
    ahead: usize,
    /// With what is left of each, oldest first.
    grants: VecDeque<Grant>,
}

impl Flow {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self { accounting: Accounting::default(), settings, route: None, state: State::Unmanaged }
    }

    pub(crate) fn before_turn(&mut self, cx: &mut Context<'_>) {
        if let State::Opening(opening) = &mut self.state {
            match opening.as_mut().poll(cx) {
                Poll::Pending => {}
                Poll::Ready(Ok(stream)) => {
                    let mtu = stream.mtu();
                    let ahead = *REQUESTS_AHEAD.start();
                    let grants = VecDeque::new();
                    self.state = State::Open(Account { stream, mtu, requests: 0, ahead, grants });
                    self.accounting.restart(Some(0));
                }
                Poll::Ready(Err(error)) => {
                    tracing::warn!("using CUBIC, since the manager refuses a stream: {error}");
                    self.state = State::Unmanaged;
                    self.accounting.restart(None);
                }
            }
        }
        if let State::Open(account) = &mut self.state {
            while let Some(event) = account.stream.try_event() {
                account.take(event);
            }
            self.accounting.credit = Some(account.credit());
        }
    }

    pub(crate) fn after_turn(&mut self, cx: &mut Context<'_>) {
        if let State::Open(account) = &mut self.state {
            account.settle(&mut self.accounting, cx);
        }
        // Waiting for an acknowledgment keeps a forged address from costing a stream, or any probes.
        if self.accounting.turn.has_ack
            && let Some(route) = self.accounting.route
            && self.route.replace(route) != Some(route)
        {
            self.open(route);
            cx.waker().wake_by_ref();
        }
        self.accounting.turn.clear();
    }

    fn open(&mut self, route: Route) {
        let Settings { manager, controller, policy } = Settings::clone(&self.settings);
        let mut options = StreamOptions::to(route.peer.ip().to_canonical());
        options.mtu = Some(self.accounting.mtu);
        options.controller = Some(controller);
        options.policy = policy;
        self.state = State::Opening(Box::pin(async move {
            let stream = manager.open(&options).await?;
            let ports = [route.local_port, route.peer.port()];
            stream.set_flow(falcon_host::Flow::new(Protocol::Udp, ports))?;
            Ok(stream)
        }));
        self.accounting.restart(Some(0));
    }
}

impl Account {
    fn take(&mut self, event: Event) {
        if let Event::Grant(grant) = event {
            self.requests -= 1;
            if !grant.time_left().is_zero() {
                self.grants.push_back(grant);
            }
        }
    }

    fn credit(&self) -> u32 {
        self.grants.iter().map(|grant| grant.bytes).sum()
    }

    fn settle(&mut self, accounting: &mut Accounting, cx: &mut Context<'_>) {
        let turn = &accounting.turn;
        self.spend(turn.sent.saturating_add(turn.sent_unasked));
        for feedback in &turn.reports {
            // The accounting keeps its reports within range.
            let _ = self.stream.update(feedback);
        }
        // A grant that is held lapses, and meanwhile is lost to the siblings. quinn may also have
        // ended its turn only to be fair, with more to send.
        let goes_on = (turn.wants_more || turn.sent > 0) && self.credit() >= accounting.mtu;
        if turn.wants_more && turn.sent > 0 {
            self.ahead = (self.ahead + 1).min(*REQUESTS_AHEAD.end());
        } else if !goes_on && !self.grants.is_empty() {
            self.ahead = *REQUESTS_AHEAD.start();
        }
        if !goes_on {
            self.grants.drain(..).for_each(|_| self.stream.notify(0));
        }
        if accounting.mtu != self.mtu && self.stream.set_mtu(accounting.mtu).is_ok() {
            self.mtu = accounting.mtu;
        }
        while turn.wants_more
            && self.requests + self.grants.len() < self.ahead
            && self.stream.request(SEGMENTS).is_ok()
        {
            self.requests += 1;
        }
        let event = self.stream.poll_event(cx);
        if goes_on || event.is_ready() {
            cx.waker().wake_by_ref();
        }
        if let Poll::Ready(event) = event {
            self.take(event);
        }
    }

    /// As in the manager, a grant ends once less than a packet is left of it.
    fn spend(&mut self, mut bytes: u32) {
        if bytes > 0 {
            self.stream.notify(bytes);
        }
        while bytes > 0
            && let Some(oldest) = self.grants.front_mut()
        {
            let taken = bytes.min(oldest.bytes);
            bytes -= taken;
            oldest.bytes -= taken;
            if oldest.bytes < self.mtu {
                self.grants.pop_front();
            }
        }
    }
}

/// A second request waits behind the first, so that the stream keeps its turn meanwhile. A grant
/// is a millisecond's worth, so with eight a task that runs a time slice late loses none of its rate.
const REQUESTS_AHEAD: RangeInclusive<usize> = 2..=8;
/// The manager grants at most a millisecond's worth, so this matters only beyond a gigabit.
const SEGMENTS: u32 = 100;
