//! Carries out clients' commands on one [`falcon_cm::Manager`]. The daemon has many clients, and an
//! embedded manager has one.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use falcon_cm::scheduler::Policy;
use falcon_cm::{Dscp, Error, Event, MacroflowId, StreamId, StreamInfo, Thresholds, Time};

use crate::protocol::{Answer, Command, Handle, Notice, Spec};
use crate::status;

#[derive(Debug)]
pub(crate) struct Hub {
    core: falcon_cm::Manager,
    owners: HashMap<StreamId, Owner, BuildHasherDefault<IdHasher>>,
}

#[derive(Debug, Clone, Copy)]
struct Owner {
    session: u32,
    handle: Handle,
    pid: u32,
}

/// One client.
#[derive(Debug, Default)]
pub(crate) struct Session {
    /// How [`Hub::poll`] names this client.
    pub(crate) number: u32,
    pub(crate) pid: u32,
    /// With whom its streams may share macroflows.
    pub(crate) user: u32,
    /// Whether its status lists other users too.
    pub(crate) sees_all: bool,
    pub(crate) max_streams: u32,
    pub(crate) open_streams: u32,
    /// By handle.
    pub(crate) streams: Vec<Option<StreamId>>,
}

impl Hub {
    pub(crate) fn new(config: falcon_cm::Config) -> Result<Self, Error> {
        Ok(Self { core: falcon_cm::Manager::new(config)?, owners: HashMap::default() })
    }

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
            | Command::GetMacroflow(handle)
            | Command::SetMacroflow(handle, _) => Some(handle),
            _ => None,
        };
        self.try_execute(now, session, command).unwrap_or_else(|error| {
            let reason = error.to_string();
            Some(answered.map_or_else(
                || Notice::Fault(reason.clone()),
                |handle| Notice::Answer(handle, Answer::Refused(reason.clone())),
            ))
        })
    }

    /// The next callback, with the number of the session that it is for.
    #[inline]
    pub(crate) fn poll(&mut self, now: Time) -> Option<(u32, Notice)> {
        loop {
            let (stream, notice): (_, &dyn Fn(Handle) -> Notice) = match self.core.poll(now)? {
                Event::Grant { stream, bytes, expires } => {
                    (stream, &move |handle| Notice::Grant(handle, bytes, expires.as_nanos()))
                }
                Event::Rate { stream, estimate } => {
                    (stream, &move |handle| Notice::Rate(handle, estimate.into()))
                }
                _ => continue,
            };
            if let Some(owner) = self.owners.get(&stream) {
                return Some((owner.session, notice(owner.handle)));
            }
        }
    }

    #[inline]
    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.core.next_deadline()
    }

    /// Closes all of a client's streams.
    pub(crate) fn end(&mut self, now: Time, session: &mut Session) {
        for stream in session.streams.drain(..).flatten() {
            self.owners.remove(&stream);
            // It is open, so this cannot fail.
            let _ = self.core.close(now, stream);
        }
    }

    #[inline]
    fn try_execute(
        &mut self,
        now: Time,
        session: &mut Session,
        command: Command,
    ) -> Result<Option<Notice>, Error> {
        let core = &mut self.core;
        let stream = |handle: Handle| match session.streams.get(handle as usize) {
            Some(&Some(stream)) => Ok(stream),
            _ => Err(Error::UnknownStream(StreamId(handle))),
        };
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
                return answer(
                    handle,
                    Answer::Estimate(core.query(now, stream(handle)?)?.map(Into::into)),
                );
            }
            Command::GetMacroflow(handle) => {
                return answer(handle, Answer::Macroflow(core.get_macroflow(stream(handle)?)?.0));
            }
            Command::SetMacroflow(handle, target) => {
                return answer(
                    handle,
                    Answer::Macroflow(
                        core.set_macroflow(now, target.map(MacroflowId), stream(handle)?)?.0,
                    ),
                );
            }
            Command::Open(handle, spec) => {
                return answer(
                    handle,
                    Answer::Macroflow(self.open(now, session, handle, *spec)?.0),
                );
            }
            Command::Close(handle) => {
                if let Some(stream) =
                    session.streams.get_mut(handle as usize).and_then(Option::take)
                {
                    self.owners.remove(&stream);
                    session.open_streams -= 1;
                    core.close(now, stream)?;
                }
                return Ok(Some(Notice::Closed(handle)));
            }
            Command::Ping => return Ok(Some(Notice::Pong)),
            Command::Status => {
                let pid_of = |stream| self.owners.get(&stream).map_or(0, |owner| owner.pid);
                return Ok(Some(Notice::Status(status::list(
                    core,
                    (!session.sees_all).then_some(session.user),
                    pid_of,
                ))));
            }
        }
        Ok(None)
    }

    fn open(
        &mut self,
        now: Time,
        session: &mut Session,
        handle: Handle,
        spec: Spec,
    ) -> Result<MacroflowId, Error> {
        // A closed handle is reused only once that is confirmed, so handles may run ahead of streams.
        if session.open_streams >= session.max_streams
            || u64::from(handle) > 2 * u64::from(session.max_streams)
        {
            return Err(Error::Full {
                what: "streams for one client",
                limit: session.max_streams as usize,
            });
        }
        if matches!(session.streams.get(handle as usize), Some(Some(_))) {
            return Err(Error::Invalid("that handle is open already"));
        }
        let mut info = StreamInfo::new(spec.destination, spec.mtu);
        info.dscp = Dscp::new(spec.dscp).ok_or(Error::Invalid("a DSCP must be 0 to 63"))?;
        (info.user, info.controller, info.policy) =
            (session.user, spec.controller, Policy::new(spec.weight, spec.priority)?);
        let stream = self.core.open(now, &info)?;
        session.streams.resize(session.streams.len().max(handle as usize + 1), None);
        session.streams[handle as usize] = Some(stream);
        session.open_streams += 1;
        self.owners.insert(stream, Owner { session: session.number, handle, pid: session.pid });
        self.core.get_macroflow(stream)
    }
}

/// The manager picks the ids, so they need no hash that resists chosen keys.
#[derive(Debug, Default)]
struct IdHasher(u64);

impl Hasher for IdHasher {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u32(byte.into()));
    }

    fn write_u32(&mut self, id: u32) {
        self.0 = (self.0 ^ u64::from(id)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
}
