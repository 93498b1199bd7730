//! One stream's pending events, and all that is needed to reopen it on another manager.

use std::collections::VecDeque;
use std::task::Waker;

use falcon_cm::{Estimate, Feedback, Thresholds, Time};

use crate::protocol::{Answer, Command, Handle, Notice, Spec};
use crate::{Detour, Flow, Grant};

#[derive(Debug, Default)]
pub(crate) struct Mailbox {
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
    /// The latest question, until it is answered.
    question: Option<Command>,
    pub(crate) answer: Option<Answer>,
    /// Answers come in order, so only the last one awaited is to `question`.
    answers_awaited: u32,
    is_reopening: bool,
    unreported: u64,
    /// The part of `unreported` that an earlier manager was told of.
    inherited: u64,
    /// What has not been reported of those by then never will be.
    inherited_until: Time,
}

impl Mailbox {
    pub(crate) fn new(spec: Spec, discovers_mtu: bool) -> Self {
        Self { spec, discovers_mtu, ..Self::default() }
    }

    pub(crate) fn ask(&mut self, question: &Command) {
        self.question = Some(question.clone());
        self.answer = None;
        self.answers_awaited += 1;
    }

    #[inline]
    pub(crate) fn note_sent(&mut self, bytes: u32) {
        self.unreported += u64::from(bytes);
        self.has_sent_lately = true;
    }

    /// The part of a report that concerns the present manager.
    #[inline]
    pub(crate) fn note_report(&mut self, feedback: &Feedback) -> Option<Feedback> {
        self.unreported =
            self.unreported.saturating_sub(u64::from(feedback.received) + u64::from(feedback.lost));
        let mut feedback = *feedback;
        if self.inherited > 0 && falcon_runtime::clock::now() >= self.inherited_until {
            self.inherited = 0;
        }
        if self.inherited == 0 {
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

    /// Says whether the stream is still served, which it is not if a new manager refuses it.
    #[inline]
    pub(super) fn deliver(&mut self, notice: Notice) -> bool {
        match notice {
            Notice::Grant(_, bytes, expires) if self.requests > 0 => {
                self.requests -= 1;
                self.grants.push_back(Grant { bytes, expires: Time::from_nanos(expires) });
            }
            Notice::Rate(_, rate) => self.rate = Some(rate.into()),
            Notice::Detour(_, detour) => {
                self.detour = Some(detour);
                self.has_new_detour = true;
            }
            Notice::Answer(_, answer) => {
                self.answers_awaited = self.answers_awaited.saturating_sub(1);
                if std::mem::take(&mut self.is_reopening) {
                    return !matches!(answer, Answer::Refused(_));
                }
                if self.answers_awaited == 0 {
                    self.question = None;
                    self.answer = Some(answer);
                }
            }
            _ => {}
        }
        self.wake();
        true
    }

    /// The commands that bring a new manager up to date. Grants not yet taken are asked for again.
    pub(super) fn replay(&mut self, handle: Handle) -> Vec<Command> {
        self.requests += self.grants.drain(..).count() as u32;
        self.inherited = self.unreported;
        self.inherited_until = falcon_runtime::clock::now() + std::time::Duration::from_secs(1);
        // The new manager would probe the ordinary route.
        if let Some(detour) = self.detour.as_mut().filter(|detour| !detour.segments.is_empty()) {
            detour.segments.clear();
            self.has_new_detour = true;
            self.wake();
        }
        self.is_reopening = !matches!(self.question, Some(Command::Open(..)));
        let mut question = self.question.clone().filter(|_| self.is_reopening);
        if let Some(Command::SetMacroflow(_, Some(target))) = &mut question {
            // The old manager's ids mean something else to the new one, which has none this high.
            *target = u32::MAX;
        }
        self.answers_awaited = 1 + u32::from(question.is_some());
        let mut commands = vec![Command::Open(handle, Box::new(self.spec.clone()))];
        commands.extend(self.thresholds.map(|it| Command::Thresh(handle, it.to_array())));
        commands.extend(self.flow.map(|flow| Command::SetFlow(handle, Box::new(flow))));
        commands.extend(question);
        commands.extend((0..self.requests).map(|_| Command::Request(handle, self.segments)));
        commands
    }

    #[inline]
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
