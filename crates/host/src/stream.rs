mod events;

pub use events::{Event, Grant};

use std::future::poll_fn;
use std::net::IpAddr;
use std::task::{Context, Poll};

use falcon_cm::scheduler::Policy;
use falcon_cm::{
    Dscp, Estimate, Feedback, MAX_PENDING_REQUESTS, MAX_SEGMENTS, MacroflowId, Thresholds,
};

use crate::client::Mailbox;
use crate::protocol::{Answer, Command, Handle, Spec};
use crate::{Detour, Error, Flow, Manager, PathReport, pmtu};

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
#[derive(Debug)]
pub struct Stream {
    pub(crate) manager: Manager,
    pub(crate) handle: Handle,
}

impl Stream {
    pub(crate) async fn open(manager: Manager, options: &StreamOptions) -> Result<Self, Error> {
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
        let handle = {
            let mut client = manager.shared().lock();
            let handle = client.mailboxes.insert(Mailbox::new(spec.clone(), options.mtu.is_none()));
            let question = Command::Open(handle as Handle, Box::new(spec));
            client.mailboxes[handle].ask(&question);
            manager.shared().submit(client, question);
            handle as Handle
        };
        let mut stream = Self { manager, handle };
        stream.answer().await?;
        Ok(stream)
    }

    /// `cm_mtu`: the largest packet, without its IP header.
    pub fn mtu(&self) -> u32 {
        self.manager.shared().lock().mailboxes[self.handle as usize].spec.mtu
    }

    /// Asks the kernel for the path MTU now, as is worth doing after `EMSGSIZE`. Otherwise it is
    /// asked twice a second while the stream sends. A static MTU stays.
    pub fn refresh_mtu(&self) -> u32 {
        let destination =
            self.manager.shared().lock().mailboxes[self.handle as usize].spec.destination;
        if let Ok(mtu) = pmtu::of(destination) {
            self.command(|mailbox| {
                mailbox.discovers_mtu.then(|| mailbox.change_mtu(self.handle, mtu))?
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
            mailbox.change_mtu(self.handle, mtu)
        });
        Ok(())
    }

    /// `cm_request`: asks for one [`Grant`] of up to `segments` packets, 1 to 1024.
    #[inline]
    pub fn request(&self, segments: u32) -> Result<(), Error> {
        if !(1..=MAX_SEGMENTS).contains(&segments) {
            return invalid("a request must be for 1 to 1024 packets");
        }
        let is_accepted = self.command(|mailbox| {
            let pending = mailbox.requests + mailbox.grants.len() as u32;
            (pending < MAX_PENDING_REQUESTS).then(|| {
                mailbox.segments =
                    if pending == 0 { segments } else { mailbox.segments.min(segments) };
                mailbox.requests += 1;
                Command::Request(self.handle, segments)
            })
        });
        let limit = MAX_PENDING_REQUESTS as usize;
        let full = || falcon_cm::Error::Full { what: "waiting requests", limit }.into();
        is_accepted.then_some(()).ok_or_else(full)
    }

    /// `cm_notify`: `bytes` have just been sent, counted without their IP header. Zero declines what
    /// is left of the oldest grant.
    #[inline]
    pub fn notify(&self, bytes: u32) {
        self.command(|mailbox| {
            mailbox.note_sent(bytes);
            Some(Command::Notify(self.handle, bytes))
        });
    }

    /// `cm_update`: passes on what the receiver has said.
    #[inline]
    pub fn update(&self, feedback: &Feedback) -> Result<(), Error> {
        feedback.check()?;
        self.command(|mailbox| {
            let own_part = mailbox.note_report(feedback)?;
            Some(Command::Update(self.handle, (&own_part).into()))
        });
        Ok(())
    }

    /// `cm_thresh`: from now on the stream gets [`Event::Rate`], the first as soon as there is a rate.
    pub fn thresh(&self, thresholds: Thresholds) {
        self.command(|mailbox| {
            mailbox.thresholds = Some(thresholds);
            Some(Command::Thresh(self.handle, thresholds.to_array()))
        });
    }

    /// Changes its weight and priority.
    pub fn set_policy(&self, policy: Policy) {
        self.command(|mailbox| {
            mailbox.spec.weight = policy.weight();
            mailbox.spec.priority = policy.priority();
            Some(Command::SetPolicy(self.handle, policy.weight(), policy.priority()))
        });
    }

    /// Tells the flow that its packets form, so that the daemon's probes take their path among equal
    /// ones. Call it again when the flow changes.
    pub fn set_flow(&self, flow: Flow) -> Result<(), Error> {
        flow.check()?;
        self.command(|mailbox| {
            mailbox.flow = Some(flow);
            Some(Command::SetFlow(self.handle, Box::new(flow)))
        });
        Ok(())
    }

    /// The path that the latest [`Event::Detour`] was for.
    pub fn detour(&self) -> Option<Detour> {
        self.manager.shared().lock().mailboxes[self.handle as usize].detour.as_deref().cloned()
    }

    /// `cm_query_path`: the routers' latest readings. `None` until a probe has been answered. Only the
    /// daemon probes, and only for `falcon` streams over IPv6 while they send.
    pub async fn query_path(&mut self) -> Option<PathReport> {
        match self.ask(Command::QueryPath(self.handle)).await {
            Ok(Answer::Path(report)) => report.map(|report| *report),
            _ => None,
        }
    }

    /// `cm_query`: `None` until the macroflow has had a sample of the RTT.
    pub async fn query(&mut self) -> Option<Estimate> {
        match self.ask(Command::Query(self.handle)).await {
            Ok(Answer::Estimate(rate)) => rate.map(Into::into),
            _ => None,
        }
    }

    /// `cm_getmacroflow`.
    pub async fn macroflow(&mut self) -> Result<MacroflowId, Error> {
        macroflow_in(self.ask(Command::GetMacroflow(self.handle)).await?)
    }

    /// `cm_setmacroflow`: joins a macroflow of the same user, or with `None` a new one.
    pub async fn set_macroflow(
        &mut self,
        target: Option<MacroflowId>,
    ) -> Result<MacroflowId, Error> {
        macroflow_in(self.ask(Command::SetMacroflow(self.handle, target.map(|id| id.0))).await?)
    }

    /// Says whether there was a command.
    #[inline]
    fn command(&self, make: impl FnOnce(&mut Mailbox) -> Option<Command>) -> bool {
        let mut client = self.manager.shared().lock();
        make(&mut client.mailboxes[self.handle as usize])
            .map(|command| self.manager.shared().submit(client, command))
            .is_some()
    }

    async fn ask(&mut self, question: Command) -> Result<Answer, Error> {
        self.command(|mailbox| {
            mailbox.ask(&question);
            Some(question)
        });
        self.answer().await
    }

    async fn answer(&mut self) -> Result<Answer, Error> {
        match poll_fn(|cx| self.poll(cx, |mailbox| mailbox.answer.take())).await {
            Answer::Refused(reason) => Err(Error::Refused(reason)),
            answer => Ok(answer),
        }
    }

    #[inline]
    fn poll<T>(&self, cx: &Context<'_>, take: impl FnOnce(&mut Mailbox) -> Option<T>) -> Poll<T> {
        let mut client = self.manager.shared().lock();
        let mailbox = &mut client.mailboxes[self.handle as usize];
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
        self.command(|mailbox| {
            mailbox.is_closed = true;
            mailbox.waker = None;
            Some(Command::Close(self.handle))
        });
    }
}

fn invalid<T>(rule: &'static str) -> Result<T, Error> {
    Err(falcon_cm::Error::Invalid(rule).into())
}

fn macroflow_in(answer: Answer) -> Result<MacroflowId, Error> {
    match answer {
        Answer::Macroflow(id) => Ok(MacroflowId(id)),
        _ => Err(Error::Refused("the manager's answer is not a macroflow".to_owned())),
    }
}
