//! Watching flows leave, for the labels and uplinks that Linux picks and does not tell.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{SyncSender, TrySendError, sync_channel};
use std::time::Duration;

use falcon_cm::StreamId;
use falcon_linux::socket::{Departure, FlowWatch, Traffic};
use falcon_proto::Time;
use falcon_wire::follow::Flow;

/// Each open watch costs every packet of the host a little, so they are few and soon closed.
#[derive(Debug, Default)]
pub(super) struct Watches {
    /// Each with the time at which it is given up, oldest first.
    busy: Vec<(StreamId, FlowWatch, Time)>,
    spare: Vec<FlowWatch>,
    /// To a thread that closes them, since the kernel takes milliseconds over that. It starts when it is
    /// first needed, and so has none of the privileges of the daemon's start.
    closer: Option<SyncSender<FlowWatch>>,
}

impl Watches {
    /// Says whether the stream's flow is now being watched.
    pub(super) fn start(&mut self, now: Time, stream: StreamId, flow: &Flow) -> bool {
        if self.busy.iter().any(|&(watched, ..)| watched == stream) {
            return true;
        }
        if self.busy.len() == MAX_BUSY {
            return false;
        }
        let traffic = Traffic::Flow(flow.destination, flow.protocol, flow.ports);
        let watch = match self.spare.pop() {
            Some(watch) => watch.turn_to(traffic).map(|()| watch),
            None => FlowWatch::open(traffic),
        };
        watch.map(|watch| self.busy.push((stream, watch, now + TIMEOUT))).is_ok()
    }

    /// The watches that have ended, with what each has seen.
    pub(super) fn take_ended(&mut self, now: Time) -> Vec<(StreamId, Option<(Flow, Departure)>)> {
        let mut ended = Vec::new();
        for (stream, watch, deadline) in std::mem::take(&mut self.busy) {
            let seen = watch.take().pop();
            if seen.is_some() || now >= deadline {
                ended.push((stream, seen));
                self.spare.push(watch);
            } else {
                self.busy.push((stream, watch, deadline));
            }
        }
        ended
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.busy.iter().map(|(_, watch, _)| watch.as_fd())
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.busy.first().map(|&(.., deadline)| deadline)
    }

    /// Closes those that are not in use. Says whether none is left open.
    pub(super) fn close_spare(&mut self) -> bool {
        while let Some(watch) = self.spare.pop() {
            let closer = self.closer.get_or_insert_with(start_closer);
            if let Err(TrySendError::Full(watch)) = closer.try_send(watch) {
                self.spare.push(watch);
                return false;
            }
        }
        self.busy.is_empty()
    }
}

/// If there is no thread to be had, the channel is closed, and the caller's send drops the watch.
fn start_closer() -> SyncSender<FlowWatch> {
    let (closer, to_close) = sync_channel(MAX_BUSY);
    let _ = std::thread::Builder::new()
        .name("falcon-closer".to_owned())
        .spawn(move || to_close.into_iter().for_each(drop));
    closer
}

const MAX_BUSY: usize = 16;
/// A flow that has not shown itself by then may be idle, or have extension headers.
const TIMEOUT: Duration = Duration::from_millis(250);
