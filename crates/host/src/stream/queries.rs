//! The calls that wait for the manager's answer.

use falcon_cm::{Estimate, MacroflowId};

use super::Stream;
use crate::protocol::{Answer, Command, Handle};
use crate::{Error, ErrorKind, Manager, PathReport, State};

/// Asks about a stream, or regroups it, while another task sends on it. Calls fail once it is closed.
#[derive(Debug, Clone)]
pub struct StreamRef {
    pub(super) manager: Manager,
    pub(super) handle: Handle,
    pub(super) serial: u64,
}

impl StreamRef {
    /// As [`Stream::state`].
    pub async fn state(&self) -> Result<State, Error> {
        let Answer::State(reason, controller) = self.ask(Command::State(self.handle)).await? else {
            return Err(unexpected());
        };
        let client = self.manager.shared().lock();
        Ok(State::new(client.kind, controller, reason, client.absence.as_deref()))
    }

    /// As [`Stream::query`].
    pub async fn query(&self) -> Result<Option<Estimate>, Error> {
        match self.ask(Command::Query(self.handle)).await? {
            Answer::Estimate(rate) => Ok(rate.map(Into::into)),
            _ => Err(unexpected()),
        }
    }

    /// As [`Stream::query_path`].
    pub async fn query_path(&self) -> Result<Option<PathReport>, Error> {
        match self.ask(Command::QueryPath(self.handle)).await? {
            Answer::Path(report) => Ok(report.map(|report| *report)),
            _ => Err(unexpected()),
        }
    }

    /// As [`Stream::macroflow`].
    pub async fn macroflow(&self) -> Result<MacroflowId, Error> {
        macroflow_in(self.ask(Command::GetMacroflow(self.handle)).await?)
    }

    /// As [`Stream::set_macroflow`].
    pub async fn set_macroflow(&self, target: Option<MacroflowId>) -> Result<MacroflowId, Error> {
        match self.ask(Command::SetMacroflow(self.handle, target.map(|id| id.0))).await {
            Err(Error::Failed { kind: kind @ ErrorKind::NoMacroflow, reason })
                if !self.manager.is_shared() =>
            {
                let reason =
                    format!("{reason}; no daemon is in use, so another process's ids are unknown");
                Err(Error::Failed { kind, reason })
            }
            answer => macroflow_in(answer?),
        }
    }

    async fn ask(&self, question: Command) -> Result<Answer, Error> {
        self.manager.check_owner()?;
        let answer = {
            let mut client = self.manager.shared().lock();
            let mailbox = client.mailboxes.get_mut(self.handle as usize);
            let mailbox = mailbox.filter(|it| it.serial == self.serial && !it.is_closed);
            let answer = mailbox.ok_or_else(closed)?.ask(question.clone());
            self.manager.shared().submit_now(client, question);
            answer
        };
        accepted(answer.await.ok())
    }
}

impl Stream {
    /// A handle for the calls that only ask.
    pub fn to_ref(&self) -> StreamRef {
        self.0.clone()
    }

    /// `cm_query_state`: which manager it has, whether readings guide it, and why.
    pub async fn state(&self) -> Result<State, Error> {
        self.0.state().await
    }

    /// `cm_query_path`: the routers' latest readings. `None` until a probe has been answered. Only the
    /// daemon probes, and only for `falcon` streams while they send.
    pub async fn query_path(&mut self) -> Option<PathReport> {
        self.0.query_path().await.ok()?
    }

    /// `cm_query`: `None` until the macroflow has had a sample of the RTT.
    pub async fn query(&mut self) -> Option<Estimate> {
        self.0.query().await.ok()?
    }

    /// `cm_getmacroflow`.
    pub async fn macroflow(&mut self) -> Result<MacroflowId, Error> {
        self.0.macroflow().await
    }

    /// `cm_setmacroflow`: joins a macroflow of the same user, or with `None` a new one.
    pub async fn set_macroflow(
        &mut self,
        target: Option<MacroflowId>,
    ) -> Result<MacroflowId, Error> {
        self.0.set_macroflow(target).await
    }
}

/// There is no answer if the stream was closed first.
pub(super) fn accepted(answer: Option<Answer>) -> Result<Answer, Error> {
    match answer.ok_or_else(closed)? {
        Answer::Refused(reason) => Err(Error::Refused(reason)),
        Answer::Failed(kind, reason) => Err(Error::Failed { kind, reason }),
        answer => Ok(answer),
    }
}

fn macroflow_in(answer: Answer) -> Result<MacroflowId, Error> {
    match answer {
        Answer::Macroflow(id) => Ok(MacroflowId(id)),
        _ => Err(unexpected()),
    }
}

fn closed() -> Error {
    Error::failed(ErrorKind::NoStream, "the stream is closed")
}

fn unexpected() -> Error {
    Error::Refused("the manager's answer is not to the question".to_owned())
}
