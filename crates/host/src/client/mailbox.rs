//! One stream's pending events, and all that is needed to reopen it on another manager.

use std::collections::VecDeque;
use std::task::Waker;

use falcon_cm::{Estimate, Feedback, MAX_PENDING_REQUESTS, Thresholds, Time};
use futures_channel::oneshot;

use crate::names::Membership;
use crate::protocol::{Answer, Command, Handle, Notice, Spec};
use crate::{Detour, Flow, Grant};

#[derive(Debug, Default)]
pub(crate) struct Mailbox {
    /// Tells it from the other streams that have had its handle.
    pub(crate) serial: u64,
    pub(crate) spec: Spec,
    pub(crate) discovers_mtu: bool,
    pub(crate) thresholds: Option<Thresholds>,
    pub(crate) flow: Option<Flow>,
    /// The latest.
    pub(crate) detour: Option<Box<Detour>>,
    pub(crate) has_new_detour: bool,
    /// The requests that await their grant, and the smallest of them.
    pub(crate) requests: u32,
    pub(crate) segments: u32,
    pub(crate) grants: VecDeque<Grant>,
    pub(crate) rate: Option<Estimate>,
    pub(crate) has_new_mtu: bool,
    pub(crate) has_sent_lately: bool,
    pub(crate) waker: Option<Waker>,
    /// It has been dropped. Its handle is reserved until the manager confirms the close.
    pub(crate) is_closed: bool,
    /// Answers come in order. Nobody waits for that to the reopening of a stream.
    questions: VecDeque<(Command, Option<oneshot::Sender<Answer>>)>,
    pub(super) membership: Option<Membership>,
    unreported: u64,
    /// The part of `unreported` that an earlier manager was told of.
    inherited: u64,
    /// What has not been reported of those by then never will be.
    inherited_until: Time,
}

impl Mailbox {
    pub(crate) fn new(serial: u64, spec: Spec, discovers_mtu: bool) -> Self {
        Self { serial, spec, discovers_mtu, ..Self::default() }
    }

    pub(crate) fn ask(&mut self, question: Command) -> oneshot::Receiver<Answer> {
        let (asker, answer) = oneshot::channel();
        self.questions.push_back((question, Some(asker)));
        answer
    }

    /// Says whether there is room for another request.
    #[inline]
    pub(crate) fn note_request(&mut self, segments: u32) -> bool {
        let pending = self.requests + self.grants.len() as u32;
        if pending < MAX_PENDING_REQUESTS {
            self.segments = if pending == 0 { segments } else { self.segments.min(segments) };
            self.requests += 1;
        }
        pending < MAX_PENDING_REQUESTS
    }

    #[inline]
    pub(crate) fn note_sent(&mut self, bytes: u32) {
        self.unreported += u64::from(bytes);
        self.has_sent_lately = true;
    }

    /// Says whether all of the report concerns the present manager.
    #[inline]
    pub(crate) fn note_report(&mut self, feedback: &Feedback) -> bool {
        self.unreported =
            self.unreported.saturating_sub(u64::from(feedback.received) + u64::from(feedback.lost));
        self.inherited == 0
    }

    /// The part of it that does.
    #[cold]
    pub(crate) fn own_part(&mut self, mut feedback: Feedback) -> Option<Feedback> {
        if falcon_runtime::clock::now() >= self.inherited_until {
            self.inherited = 0;
            return Some(feedback);
        }
        for bytes in [&mut feedback.lost, &mut feedback.received] {
            let earlier = self.inherited.min((*bytes).into());
            self.inherited -= earlier;
            *bytes -= earlier as u32;
        }
        (feedback.received > 0 || feedback.lost > 0).then_some(feedback)
    }

    /// Takes in a new path MTU, and gives the command that passes it on.
    pub(crate) fn change_mtu(&mut self, handle: Handle, mtu: u32) -> Option<Command> {
        (self.spec.mtu != mtu && !self.is_closed).then(|| {
            self.spec.mtu = mtu;
            self.has_new_mtu = true;
            self.wake();
            Command::SetMtu(handle, mtu)
        })
    }

    #[inline]
    pub(super) fn take_grant(&mut self, grant: Grant) {
        if self.requests > 0 {
            self.requests -= 1;
            self.grants.push_back(grant);
            self.wake();
        }
    }

    /// Says whether the stream is still served, which it is not if a new manager refuses it.
    pub(super) fn deliver(&mut self, notice: Notice) -> bool {
        match notice {
            Notice::Rate(_, rate) => self.rate = Some(rate.into()),
            Notice::Detour(_, detour) => {
                self.detour = Some(detour);
                self.has_new_detour = true;
            }
            Notice::Answer(_, answer) => return self.take_answer(answer),
            _ => {}
        }
        self.wake();
        true
    }

    fn take_answer(&mut self, answer: Answer) -> bool {
        let Some((question, Some(asker))) = self.questions.pop_front() else {
            return !matches!(answer, Answer::Refused(_) | Answer::Failed(..));
        };
        if let (Command::GetMacroflow(_) | Command::SetMacroflow(..), &Answer::Macroflow(name)) =
            (&question, &answer)
        {
            let is_explicit = matches!(question, Command::SetMacroflow(..))
                || self.membership.is_some_and(|known| known.is_explicit);
            self.membership = Some(Membership { name, is_explicit });
        }
        // The asker may have given up.
        let _ = asker.send(answer);
        true
    }

    /// Answers a question about the state, which will not reach the manager.
    pub(super) fn refuse_state(&mut self, answer: Answer) {
        let is_state = |(question, _): &(Command, _)| matches!(question, Command::State(_));
        let at = self.questions.iter().rposition(is_state);
        if let Some((_, Some(asker))) = at.and_then(|at| self.questions.remove(at)) {
            let _ = asker.send(answer);
        }
    }

    /// The commands that open it on a new manager. Grants not yet taken are asked for again.
    pub(super) fn reopen(&mut self, handle: Handle) -> Vec<Command> {
        self.requests += self.grants.drain(..).count() as u32;
        self.inherited = self.unreported;
        self.inherited_until = falcon_runtime::clock::now() + std::time::Duration::from_secs(1);
        // The new manager would probe the ordinary route.
        if let Some(detour) = self.detour.as_mut().filter(|detour| !detour.segments.is_empty()) {
            detour.segments.clear();
            self.has_new_detour = true;
            self.wake();
        }
        let open = Command::Open(handle, Box::new(self.spec.clone()));
        if !matches!(self.questions.front(), Some((Command::Open(..), _))) {
            self.questions.push_front((open.clone(), None));
        }
        let mut commands = vec![open];
        commands.extend(self.thresholds.map(|it| Command::Thresh(handle, it.to_array())));
        commands.extend(self.flow.map(|flow| Command::SetFlow(handle, Box::new(flow))));
        commands.extend(self.membership.map(|membership| Command::Rejoin(handle, membership)));
        commands
    }

    /// What it waits for. That follows the reopening of all streams, since it may name their macroflows.
    pub(super) fn resume(&self, handle: Handle) -> impl Iterator<Item = Command> {
        let questions = self.questions.iter().skip(1).map(|(question, _)| question.clone());
        questions.chain((0..self.requests).map(move |_| Command::Request(handle, self.segments)))
    }

    #[inline]
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
