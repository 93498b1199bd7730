//! The extension in which each node, and the receiver, says when a probe arrived.
//!
//! ```text
//! | 6 | words: 8 | 0: 16 | the receiver's time | router 1's | router 2's | ... |
//! ```
//!
//! Each time is on the clock of that node's readings, and is all ones until it has been written.

use super::extension::{ARRIVALS, HEAD_LEN, encode, put_head};
use super::{Header, MAX_HOPS};
use crate::bytes::{get_u32, put};
use crate::reading::UNAVAILABLE;

/// When a probe arrived at each place on its path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arrivals {
    words: [u32; 1 + MAX_HOPS],
    routers: usize,
}

impl Arrivals {
    /// Empty places for the receiver and for this many routers, at most [`MAX_HOPS`].
    pub fn for_routers(routers: usize) -> Self {
        Self { words: [UNAVAILABLE; 1 + MAX_HOPS], routers: routers.min(MAX_HOPS) }
    }

    /// The routers that it has places for.
    pub fn routers(&self) -> usize {
        self.routers
    }

    /// When the probe arrived at the router at this place on the path; the first is 1.
    pub fn at_router(&self, distance: u8) -> Option<u32> {
        self.time(Some(distance.into()).filter(|place| (1..=self.routers).contains(place))?)
    }

    /// When it arrived at the receiver.
    pub fn at_receiver(&self) -> Option<u32> {
        self.time(0)
    }

    /// What a receiver sends back: its own time, and no places beyond the path's `routers`.
    pub fn completed(mut self, routers: u8, timestamp_ns: Option<u32>) -> Self {
        self.words[0] = u32::from_be_bytes(encode(timestamp_ns));
        self.routers = self.routers.min(routers.into());
        self
    }

    /// The bytes of the extension.
    pub(crate) fn encoded_len(&self) -> usize {
        HEAD_LEN + 4 * (1 + self.routers)
    }

    /// These with only as many routers as fit in `room` bytes, if the receiver's place does.
    pub(super) fn within(mut self, room: usize) -> Option<Self> {
        self.routers = self.routers.min(room.checked_sub(HEAD_LEN + 4)? / 4);
        Some(self)
    }

    pub(super) fn emit(&self, out: &mut [u8]) {
        put_head(out, ARRIVALS, self.encoded_len() - HEAD_LEN, 0);
        for (place, word) in self.words[..=self.routers].iter().enumerate() {
            put(out, HEAD_LEN + 4 * place, word.to_be_bytes());
        }
    }

    fn time(&self, place: usize) -> Option<u32> {
        Some(self.words[place]).filter(|&word| word != UNAVAILABLE)
    }
}

impl<T: AsRef<[u8]>> Header<T> {
    /// The arrival times so far, if the source has asked for them.
    pub fn arrivals(&self) -> Option<Arrivals> {
        let body = &self.bytes.as_ref()[self.extension(ARRIVALS)?];
        let mut arrivals = Arrivals::for_routers((body.len() / 4).checked_sub(1)?);
        for (word, bytes) in arrivals.words.iter_mut().zip(body.chunks_exact(4)) {
            *word = get_u32(bytes, 0);
        }
        Some(arrivals)
    }
}

impl Header<&mut [u8]> {
    /// Writes the time of the router at this place, if P has room for it. Only then is the clock read.
    pub fn record_arrival_time(&mut self, distance: u8, clock: impl FnOnce() -> Option<u32>) {
        let offset = 4 * usize::from(distance);
        if let Some(body) =
            self.extension(ARRIVALS).filter(|body| (4..body.len()).contains(&offset))
        {
            put(self.bytes, body.start + offset, encode(clock()));
        }
    }
}
