//! The datagrams that wait for grants, and the state that a sender shares with its task.

use std::collections::VecDeque;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use falcon_cm::Time;

use super::{HEADER_LEN, OVERHEAD, Stats};

pub(super) const MAX_QUEUED: usize = 128 * 1024;

/// What the application and the transmitter share.
#[derive(Debug, Default)]
pub(super) struct Queue {
    /// Whole datagrams from `start` on, back to back as segmentation offload wants them.
    pub(super) bytes: Vec<u8>,
    pub(super) start: usize,
    pub(super) lengths: VecDeque<u32>,
    pub(super) mtu: u32,
    /// With in-band probes, the longest payload that can carry one.
    pub(super) sample_room: Option<usize>,
    /// The latest in-band report, and when it came.
    pub(super) path: Option<(falcon_proto::PathReport, Time)>,
    /// What is left of the path's MTU beside the longest segment list that it has been given.
    pub(super) steered_mtu: Option<u32>,
    pub(super) is_settled: bool,
    pub(super) stats: Stats,
    pub(super) error: Option<io::Error>,
    pub(super) application: Option<Waker>,
    pub(super) transmitter: Option<Waker>,
}

impl Queue {
    pub(super) fn max_payload(&self) -> usize {
        Self::payload_within(self.mtu.min(self.steered_mtu.unwrap_or(u32::MAX)))
    }

    pub(super) fn payload_within(mtu: u32) -> usize {
        (mtu as usize).min(MAX_DATAGRAM).saturating_sub(OVERHEAD)
    }

    /// Makes a whole datagram the next to leave.
    pub(super) fn put_back(&mut self, datagram: &[u8]) {
        self.bytes.splice(..std::mem::take(&mut self.start), datagram.iter().copied());
        self.lengths.push_front(datagram.len() as u32);
    }

    pub(super) fn push(&mut self, payload: &[u8]) -> io::Result<()> {
        let len = payload.len();
        let max = self.max_payload();
        if len > max {
            let message =
                format!("a payload of {len} bytes exceeds the {max} that the path carries");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        // Moving the rest down only after this much keeps the cost for each byte small.
        if self.start == self.bytes.len() || self.start >= 4 * MAX_QUEUED {
            self.bytes.drain(..std::mem::take(&mut self.start));
        }
        self.bytes.extend([0; HEADER_LEN]);
        self.bytes.extend(payload);
        self.lengths.push_back((HEADER_LEN + payload.len()) as u32);
        self.is_settled = false;
        self.transmitter.take().into_iter().for_each(Waker::wake);
        Ok(())
    }
}

pub(super) fn lock(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    queue.lock().unwrap_or_else(PoisonError::into_inner)
}

/// With its UDP header, the most that fits in an IPv4 packet.
pub(super) const MAX_DATAGRAM: usize = 65_535 - 20;
