//! Carries out clients' commands on one [`falcon_cm::Manager`]. The daemon has many clients, and an
//! embedded manager has one.

use falcon_cm::scheduler::Policy;
use falcon_cm::{Dscp, Error, MacroflowId, StreamId, StreamInfo, Thresholds, Time};

use crate::protocol::{Answer, Command, Handle, Notice, Spec};
use crate::streams::Streams;
use crate::{ErrorKind, PathReport, Reason, listing};

/// One client.
#[derive(Debug, Default)]
pub(crate) struct Session {
    /// How [`Streams::poll`] names this client.
    pub(crate) number: u32,
    pub(crate) pid: u32,
    pub(crate) uid: u32,
    /// Whether its status lists other users too.
    pub(crate) sees_all: bool,
    /// Whether it knows [`Answer::Failed`].
    pub(crate) takes_codes: bool,
    pub(crate) max_streams: u32,
    pub(crate) open_streams: u32,
    /// By handle.
    pub(crate) streams: Vec<Option<StreamId>>,
}

impl Session {
    #[inline]
    pub(crate) fn stream(&self, handle: Handle) -> Result<StreamId, Error> {
        let stream = self.streams.get(handle as usize).copied().flatten();
        stream.ok_or(Error::UnknownStream(StreamId(handle)))
    }
}

impl Streams {
    /// Carries out one command, and gives what the client is to be told at once.
    #[inline]
    pub(crate) fn execute(
        &mut self,
        now: Time,
        session: &mut Session,
        command: Command,
    ) -> Option<Notice> {
        let answered = match command {
            Command::Open(handle, _)
            | Command::Query(handle)
            | Command::QueryPath(handle)
            | Command::State(handle)
            | Command::GetMacroflow(handle)
            | Command::SetMacroflow(handle, _) => Some(handle),
            _ => None,
        };
        self.try_execute(now, session, command).unwrap_or_else(|error| match answered {
            Some(handle) if session.takes_codes => {
                let failure = Answer::Failed(ErrorKind::of(&error), error.to_string());
                Some(Notice::Answer(handle, failure))
            }
            Some(handle) => Some(Notice::Answer(handle, Answer::Refused(error.to_string()))),
            None => Some(Notice::Fault(error.to_string())),
        })
    }

    /// Closes all of a client's streams.
    pub(crate) fn end(&mut self, now: Time, session: &mut Session) {
        for stream in session.streams.drain(..).flatten() {
            self.close(now, stream);
        }
    }

    #[inline]
    fn try_execute(
        &mut self,
        now: Time,
        session: &mut Session,
        command: Command,
    ) -> Result<Option<Notice>, Error> {
        let (user, has_prober) = (self.user_of(session.uid), self.has_prober());
        let core = &mut self.core;
        let stream = |handle| session.stream(handle);
        let answer = |handle, answer| Ok(Some(Notice::Answer(handle, answer)));
        match command {
            Command::Request(handle, segments) => core.request(now, stream(handle)?, segments)?,
            Command::Notify(handle, bytes) => core.notify(now, stream(handle)?, bytes)?,
            Command::Update(handle, report) => {
                core.update(now, stream(handle)?, &report.feedback()?)?
            }
            Command::Thresh(handle, [a, b, c, d]) => {
                core.thresh(now, stream(handle)?, Thresholds::new(a, b, c, d)?)?
            }
            Command::SetMtu(handle, mtu) => core.set_mtu(now, stream(handle)?, mtu)?,
            Command::SetPolicy(handle, weight, priority) => {
                core.set_policy(stream(handle)?, Policy::new(weight, priority)?)?
            }
            Command::Query(handle) => {
                let estimate = core.query(now, stream(handle)?)?;
                return answer(handle, Answer::Estimate(estimate.map(Into::into)));
            }
            Command::GetMacroflow(handle) => {
                let present = core.get_macroflow(stream(handle)?)?;
                return answer(handle, Answer::Macroflow(self.names.of(core, user, present)));
            }
            Command::SetMacroflow(handle, target) => {
                let macroflow = target.map(|id| self.names.resolve(core, user, id));
                let joined = core.set_macroflow(now, macroflow, stream(handle)?)?;
                return answer(handle, Answer::Macroflow(self.names.of(core, user, joined)));
            }
            Command::Rejoin(handle, membership) => {
                self.names.rejoin(core, now, (user, stream(handle)?), membership)?
            }
            Command::State(handle) => {
                let (reason, controller) = Reason::of(core, now, stream(handle)?, has_prober)?;
                return answer(handle, Answer::State(reason, controller));
            }
            Command::Open(handle, spec) => {
                let joined = self.open_handle(now, session, handle, *spec)?;
                return answer(handle, Answer::Macroflow(joined.0));
            }
            Command::Close(handle) => {
                if let Ok(stream) = stream(handle) {
                    session.streams[handle as usize] = None;
                    session.open_streams -= 1;
                    self.close(now, stream);
                }
                return Ok(Some(Notice::Closed(handle)));
            }
            Command::Ping => return Ok(Some(Notice::Pong)),
            Command::SetFlow(handle, flow) => self.set_flow(stream(handle)?, *flow)?,
            Command::QueryPath(handle) => {
                let report = core.query_path(now, stream(handle)?)?;
                let report = report.map(|(report, age)| PathReport::new(report, age));
                return answer(handle, Answer::Path(report.map(Box::new)));
            }
            Command::LeftOut => {
                let user = (!session.sees_all).then_some(user);
                return Ok(Some(Notice::LeftOut(self.left_out.list(user))));
            }
            Command::Status | Command::FullStatus => {
                let user = (!session.sees_all).then_some(user);
                let (macroflows, details) = listing::list(self, user).unzip();
                return Ok(Some(match command {
                    Command::Status => Notice::Status(macroflows),
                    _ => Notice::FullStatus(Box::new((macroflows, details))),
                }));
            }
        }
        Ok(None)
    }

    fn open_handle(
        &mut self,
        now: Time,
        session: &mut Session,
        handle: Handle,
        spec: Spec,
    ) -> Result<MacroflowId, Error> {
        // A closed handle is reused only once that is confirmed, so handles may run ahead of streams.
        let limit = session.max_streams as usize;
        if session.open_streams >= session.max_streams || handle as usize > limit.saturating_mul(2)
        {
            return Err(Error::Full { what: "streams for one client", limit });
        }
        if session.stream(handle).is_ok() {
            return Err(Error::Invalid("that handle is open already"));
        }
        let mut info = StreamInfo::new(spec.destination, spec.mtu);
        info.dscp = Dscp::new(spec.dscp).ok_or(Error::Invalid("a DSCP must be 0 to 63"))?;
        info.user = session.uid;
        info.controller = spec.controller;
        info.policy = Policy::new(spec.weight, spec.priority)?;
        let stream = self.open_for(now, info, Some((session.number, handle)), session.pid)?;
        session.streams.resize(session.streams.len().max(handle as usize + 1), None);
        session.streams[handle as usize] = Some(stream);
        session.open_streams += 1;
        self.core.get_macroflow(stream)
    }
}
