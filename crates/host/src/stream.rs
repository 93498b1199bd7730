mod events;
mod queries;

pub use events::{Event, Grant};
pub use queries::StreamRef;

use std::net::IpAddr;
use std::task::{Context, Poll};

use falcon_cm::scheduler::Policy;
use falcon_cm::{Dscp, Feedback, MAX_PENDING_REQUESTS, MAX_SEGMENTS, Thresholds};

use crate::client::{Cycle, Mailbox, Shared};
use crate::protocol::{Command, Handle, Spec};
use crate::{Detour, Error, Flow, Manager, pmtu};

/// What a stream is opened with. Streams of one user share a macroflow if they agree in destination,
/// DSCP and controller.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamOptions {
    /// Where it sends to.
    pub destination: IpAddr,
    /// The class that it sends in.
    pub dscp: Dscp,
    /// A static path MTU without the IP header, or `None` to follow the kernel's discovery.
    pub mtu: Option<u32>,
    /// `aimd`, `cubic`, `falcon` or one of the manager's own; `None` for its default.
    pub controller: Option<String>,
    /// Its weight and priority among its siblings.
    pub policy: Policy,
}

impl StreamOptions {
    /// A best-effort stream with every default.
    pub fn to(destination: IpAddr) -> Self {
        Self {
            destination,
            dscp: Dscp::BEST_EFFORT,
            mtu: None,
            controller: None,
            policy: Policy::default(),
        }
    }
}

/// One flow of packets to one destination. Its futures work on any runtime, and are cancel-safe.
///
/// A child of `fork` may only drop its parent's streams.
#[derive(Debug)]
pub struct Stream(StreamRef);

impl Stream {
    pub(crate) async fn open(manager: Manager, options: &StreamOptions) -> Result<Self, Error> {
        manager.check_owner()?;
        if options.controller.as_ref().is_some_and(|name| name.len() > 64) {
            return invalid("a controller's name has at most 64 bytes");
        }
        let spec = Spec {
            destination: options.destination,
            dscp: options.dscp.value(),
            // Without a route now, the kernel is asked again once the stream sends.
            mtu: options.mtu.unwrap_or_else(|| pmtu::or_minimum(options.destination)),
            weight: options.policy.weight(),
            priority: options.policy.priority(),
            controller: options.controller.clone(),
        };
        let (stream, answer) = {
            let mut client = manager.shared().lock();
            client.opened += 1;
            let (serial, handle) = (client.opened, client.mailboxes.vacant_key() as Handle);
            let mut mailbox = Mailbox::new(serial, spec.clone(), options.mtu.is_none());
            let question = Command::Open(handle, Box::new(spec));
            let answer = mailbox.ask(question.clone());
            client.mailboxes.insert(mailbox);
            manager.shared().submit_now(client, question);
            (Self(StreamRef { manager: manager.clone(), handle, serial }), answer)
        };
        queries::accepted(answer.await.ok()).map(|_| stream)
    }

    /// `cm_mtu`: the largest packet, without its IP header.
    pub fn mtu(&self) -> u32 {
        self.shared().lock().mailboxes[self.handle() as usize].spec.mtu
    }

    /// Asks the kernel for the path MTU now, as is worth doing after `EMSGSIZE`. Otherwise it is
    /// asked twice a second while the stream sends. A static MTU stays.
    pub fn refresh_mtu(&self) -> u32 {
        let destination = self.shared().lock().mailboxes[self.handle() as usize].spec.destination;
        if let Ok(mtu) = pmtu::of(destination) {
            self.command(|mailbox| {
                mailbox.discovers_mtu.then(|| mailbox.change_mtu(self.handle(), mtu))?
            });
        }
        self.mtu()
    }

    /// Sets a static MTU, for a transport that discovers its own.
    pub fn set_mtu(&self, mtu: u32) -> Result<(), Error> {
        if !falcon_cm::StreamInfo::MTUS.contains(&mtu) {
            return invalid("an MTU must be 48 to 65535 bytes");
        }
        self.command(|mailbox| {
            mailbox.discovers_mtu = false;
            mailbox.change_mtu(self.handle(), mtu)
        });
        Ok(())
    }

    /// `cm_request`: asks for one [`Grant`] of up to `segments` packets, 1 to 1024.
    #[inline]
    pub fn request(&self, segments: u32) -> Result<(), Error> {
        self.submit(Cycle { segments: Some(segments), ..Cycle::default() }, |_| ())
    }

    /// `cm_notify`: `bytes` have just been sent, counted without their IP header. Zero declines what
    /// is left of the oldest grant.
    #[inline]
    pub fn notify(&self, bytes: u32) {
        // Any count is accepted.
        let _ = self.submit(Cycle { sent: Some(bytes), ..Cycle::default() }, |_| ());
    }

    /// `cm_update`: passes on what the receiver has said.
    #[inline]
    pub fn update(&self, feedback: &Feedback) -> Result<(), Error> {
        self.submit(Cycle { feedback: Some(feedback), ..Cycle::default() }, |_| ())
    }

    /// [`Self::notify`], [`Self::update`] if there is feedback, and [`Self::request`], for the cost of
    /// one call. Gives the oldest grant if one has come; else wait for it with [`Self::grant`].
    #[inline]
    pub fn cycle(
        &mut self,
        sent: u32,
        feedback: Option<&Feedback>,
        segments: u32,
    ) -> Result<Option<Grant>, Error> {
        let cycle = Cycle { sent: Some(sent), feedback, segments: Some(segments) };
        self.submit(cycle, |mailbox| mailbox.grants.pop_front())
    }

    /// `cm_thresh`: from now on the stream gets [`Event::Rate`], the first as soon as there is a rate.
    pub fn thresh(&self, thresholds: Thresholds) {
        self.command(|mailbox| {
            mailbox.thresholds = Some(thresholds);
            Some(Command::Thresh(self.handle(), thresholds.to_array()))
        });
    }

    /// Changes its weight and priority.
    pub fn set_policy(&self, policy: Policy) {
        self.command(|mailbox| {
            mailbox.spec.weight = policy.weight();
            mailbox.spec.priority = policy.priority();
            Some(Command::SetPolicy(self.handle(), policy.weight(), policy.priority()))
        });
    }

    /// Tells the flow that its packets form, so that the daemon's probes take their path among equal
    /// ones. Call it again when the flow changes.
    pub fn set_flow(&self, flow: Flow) -> Result<(), Error> {
        flow.check()?;
        self.command(|mailbox| {
            mailbox.flow = Some(flow);
            Some(Command::SetFlow(self.handle(), Box::new(flow)))
        });
        Ok(())
    }

    /// The path that the latest [`Event::Detour`] was for.
    pub fn detour(&self) -> Option<Detour> {
        self.shared().lock().mailboxes[self.handle() as usize].detour.as_deref().cloned()
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        self.0.manager.shared()
    }

    #[inline]
    pub(crate) fn handle(&self) -> Handle {
        self.0.handle
    }

    #[inline(always)]
    fn submit<T>(
        &self,
        cycle: Cycle<'_>,
        then: impl FnOnce(&mut Mailbox) -> T,
    ) -> Result<T, Error> {
        if cycle.segments.is_some_and(|segments| !(1..=MAX_SEGMENTS).contains(&segments)) {
            return invalid("a request must be for 1 to 1024 packets");
        }
        cycle.feedback.map_or(Ok(()), Feedback::check)?;
        let mut client = self.shared().lock();
        let mailbox = &mut client.mailboxes[self.handle() as usize];
        if cycle.segments.is_some_and(|segments| !mailbox.note_request(segments)) {
            let limit = MAX_PENDING_REQUESTS as usize;
            return Err(falcon_cm::Error::Full { what: "waiting requests", limit }.into());
        }
        if let Some(bytes) = cycle.sent {
            mailbox.note_sent(bytes);
        }
        let own_part;
        let feedback = match cycle.feedback {
            Some(feedback) if !mailbox.note_report(feedback) => {
                own_part = mailbox.own_part(*feedback);
                own_part.as_ref()
            }
            whole => whole,
        };
        let must_wake = client.submit_cycle(self.handle(), Cycle { feedback, ..cycle });
        let taken = then(&mut client.mailboxes[self.handle() as usize]);
        drop(client);
        if must_wake {
            self.shared().wake_driver();
        }
        Ok(taken)
    }

    fn command(&self, make: impl FnOnce(&mut Mailbox) -> Option<Command>) {
        let mut client = self.shared().lock();
        if let Some(command) = make(&mut client.mailboxes[self.handle() as usize]) {
            self.shared().submit(client, command);
        }
    }

    #[inline]
    fn poll<T>(&self, cx: &Context<'_>, take: impl FnOnce(&mut Mailbox) -> Option<T>) -> Poll<T> {
        let mut client = self.shared().lock();
        let mailbox = &mut client.mailboxes[self.handle() as usize];
        if let Some(taken) = take(mailbox) {
            return Poll::Ready(taken);
        }
        mailbox.waker = Some(cx.waker().clone());
        client.flush();
        Poll::Pending
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.shared().owner.is_current() {
            return;
        }
        self.command(|mailbox| {
            mailbox.is_closed = true;
            mailbox.waker = None;
            Some(Command::Close(self.handle()))
        });
    }
}

fn invalid<T>(rule: &'static str) -> Result<T, Error> {
    Err(falcon_cm::Error::Invalid(rule).into())
}
