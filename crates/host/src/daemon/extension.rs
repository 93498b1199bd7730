//! How the parts of `falcon manager` that need privileges join the daemon's loop.

use std::os::fd::BorrowedFd;

use falcon_cm::{StreamId, Time};

use super::Streams;

/// Sends the daemon's probes, and may open streams of its own. No call may block. Each does nothing
/// by default.
pub trait Extension {
    /// Those whose input ends the daemon's wait.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// When [`Self::serve`] is due without any input.
    fn next_deadline(&self) -> Option<Time> {
        None
    }

    /// Called when a descriptor has input, and at the deadline.
    fn serve(&mut self, _streams: &mut Streams) {}

    /// The manager wants one probe along this stream's path now.
    fn probe(&mut self, _streams: &mut Streams, _stream: StreamId) {}

    /// The stream has been closed.
    fn forget(&mut self, _stream: StreamId) {}
}

/// No extension.
impl Extension for () {}
