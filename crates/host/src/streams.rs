//! One [`falcon_cm::Manager`], and the owner of each of its streams.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv6Addr};

use falcon_cm::{Dscp, Error, Event, StreamId, StreamInfo, Time};
use falcon_proto::address::mapped;
use rustc_hash::FxHashMap;

use crate::left_out::{LeftOut, Peer};
use crate::names::Names;
use crate::protocol::{Handle, Notice};
use crate::{Detour, Flow};

/// All of a manager's streams: its clients', and those of its [`crate::daemon::Extension`].
#[derive(Debug)]
pub struct Streams {
    /// The manager. Streams are opened and closed through [`Self::open`] and [`Self::close`].
    pub core: falcon_cm::Manager,
    /// The daemon's clients.
    pub clients: Clients,
    pub(crate) left_out: LeftOut,
    pub(crate) names: Names,
    sharing: Sharing,
    /// The manager picks the ids, so they need no hash that resists chosen keys.
    owners: FxHashMap<StreamId, Owner>,
    /// `None` where there is no extension.
    extension_events: Option<VecDeque<ExtensionEvent>>,
    detours: VecDeque<(StreamId, Detour)>,
}

/// Which users trust each other's reports.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Sharing {
    /// Each user has macroflows of their own.
    #[default]
    Nobody,
    /// These user ids count as one.
    Among(Vec<u32>),
    /// All users count as one.
    Everybody,
}

/// What has become of a daemon's clients.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Clients {
    /// Those that it has now.
    pub connected: u64,
    /// Those that came while it had its limit.
    pub refused: u64,
    /// Those that broke the protocol, or did not read.
    pub dismissed: u64,
}

/// Who sends a stream, and where.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The user id, whether or not that user shares macroflows with others.
    pub uid: u32,
    /// The process, or 0 for a stream of the extension.
    pub pid: u32,
    /// Where it sends to. An IPv4-mapped address is given as IPv4.
    pub destination: IpAddr,
    /// The class that it sends in.
    pub dscp: Dscp,
    /// Its flow, if it has told it.
    pub flow: Option<Flow>,
    /// Whether the extension has opened it, and not a client.
    pub is_of_extension: bool,
}

#[derive(Debug)]
struct Owner {
    /// The number of its client's session, and its handle there.
    client: Option<(u32, Handle)>,
    /// Apart, so that the table stays small for the lookup of each grant.
    origin: Box<Origin>,
}

/// An event for the daemon's extension.
#[derive(Debug, Clone, Copy)]
pub(crate) enum ExtensionEvent {
    Probe(StreamId),
    Forget(StreamId),
}

impl Streams {
    /// Opens a stream of the user id in `info`. It gets no callbacks.
    pub fn open(&mut self, now: Time, info: StreamInfo) -> Result<StreamId, Error> {
        self.open_for(now, info, None, 0)
    }

    /// Closes a stream, if it is open.
    pub fn close(&mut self, now: Time, stream: StreamId) {
        if self.core.close(now, stream).is_ok() {
            self.owners.remove(&stream);
            self.left_out.close(stream);
            self.detours.retain(|(of, _)| *of != stream);
            self.note(ExtensionEvent::Forget(stream));
        }
    }

    /// `None` if the stream is not open.
    pub fn origin(&self, stream: StreamId) -> Option<&Origin> {
        Some(&self.owners.get(&stream)?.origin)
    }

    /// Takes in a stream's flow, for its next probes to follow.
    pub fn set_flow(&mut self, stream: StreamId, flow: Flow) -> Result<(), Error> {
        flow.check()?;
        self.owners.get_mut(&stream).ok_or(Error::UnknownStream(stream))?.origin.flow = Some(flow);
        Ok(())
    }

    /// Ends the requests for a stream's probes, since its peer is outside the domain.
    pub fn leave_out(&mut self, stream: StreamId) {
        if let Some(&Origin { uid, destination, .. }) = self.origin(stream)
            && self.core.set_probed(stream, false).is_ok()
        {
            self.left_out
                .insert(stream, Peer { user: self.user_of(uid), address: mapped(destination) });
        }
    }

    /// Undoes that for the peers that are `inside` the domain now.
    pub fn readmit(&mut self, inside: impl FnMut(Ipv6Addr) -> bool) {
        for stream in self.left_out.take(inside) {
            // Only open streams are given.
            let _ = self.core.set_probed(stream, true);
        }
    }

    /// The number of open streams that are left out.
    pub fn left_out(&self) -> usize {
        self.left_out.streams()
    }

    /// Tells a client's stream to take another path, if its flow can move.
    pub fn send_detour(&mut self, stream: StreamId, detour: Detour) {
        if self.origin(stream).and_then(|origin| origin.flow).is_some_and(|flow| flow.can_move) {
            self.detours.push_back((stream, detour));
        }
    }

    pub(crate) fn new(config: falcon_cm::Config, sharing: Sharing) -> Result<Self, Error> {
        let extension_events = config.has_prober.then(VecDeque::new);
        let core = falcon_cm::Manager::new(config)?;
        Ok(Self {
            core,
            clients: Clients::default(),
            left_out: LeftOut::default(),
            names: Names::default(),
            sharing,
            owners: FxHashMap::default(),
            extension_events,
            detours: VecDeque::new(),
        })
    }

    pub(crate) fn open_for(
        &mut self,
        now: Time,
        mut info: StreamInfo,
        client: Option<(u32, Handle)>,
        pid: u32,
    ) -> Result<StreamId, Error> {
        let StreamInfo { user: uid, dscp, destination, .. } = info;
        info.user = self.user_of(uid);
        let stream = self.core.open(now, &info)?;
        let destination = destination.to_canonical();
        let is_of_extension = client.is_none();
        let origin = Box::new(Origin { uid, pid, destination, dscp, flow: None, is_of_extension });
        self.owners.insert(stream, Owner { client, origin });
        Ok(stream)
    }

    /// The user whose macroflows hold the streams of `uid`.
    pub(crate) fn user_of(&self, uid: u32) -> u32 {
        match &self.sharing {
            Sharing::Everybody => 0,
            Sharing::Among(users) if users.contains(&uid) => users[0],
            _ => uid,
        }
    }

    /// The next callback, with the number of the session that it is for.
    #[inline(always)]
    pub(crate) fn poll(&mut self, now: Time) -> Option<(u32, Notice)> {
        while let Some((stream, detour)) = self.detours.pop_front() {
            if let Some((session, handle)) = self.client_of(stream) {
                return Some((session, Notice::Detour(handle, Box::new(detour))));
            }
        }
        loop {
            let event = self.core.poll(now)?;
            let (Event::Grant { stream, .. } | Event::Rate { stream, .. }) = event else {
                if let Event::Probe { stream } = event {
                    self.note(ExtensionEvent::Probe(stream));
                }
                continue;
            };
            match (self.client_of(stream), event) {
                (Some((session, handle)), Event::Grant { bytes, expires, .. }) => {
                    return Some((session, Notice::Grant(handle, bytes, expires.as_nanos())));
                }
                (Some((session, handle)), Event::Rate { estimate, .. }) => {
                    return Some((session, Notice::Rate(handle, estimate.into())));
                }
                _ => {}
            }
        }
    }

    #[inline]
    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.core.next_deadline()
    }

    pub(crate) fn has_prober(&self) -> bool {
        self.extension_events.is_some()
    }

    pub(crate) fn next_extension_event(&mut self) -> Option<ExtensionEvent> {
        self.extension_events.as_mut()?.pop_front()
    }

    #[inline]
    fn client_of(&self, stream: StreamId) -> Option<(u32, Handle)> {
        self.owners.get(&stream)?.client
    }

    fn note(&mut self, event: ExtensionEvent) {
        if let Some(extension_events) = &mut self.extension_events {
            extension_events.push_back(event);
        }
    }
}
