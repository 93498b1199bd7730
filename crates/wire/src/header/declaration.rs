//! The extension in which a sender says what it has sent, so that nodes can count it. The receiver
//! copies it from P to P', where nodes read it.
//!
//! ```text
//! | 7 | 3 | limited at: 16 | joins: 1, bytes sent: 31 | interval | control delay |
//! ```

use core::time::Duration;

use super::Header;
use super::extension::{DECLARATION, HEAD_LEN, put_head};
use crate::NodeId;
use crate::bytes::{get_u16, get_u32, put};
use crate::reading::{decode_delay, encode_delay};

/// What a sender tells the nodes with one probe.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declaration {
    /// The nodes that limit it, as [`Self::bit_of`] gives them. To the others it is background load.
    pub limited_at: u16,
    /// Whether no node limited it at its last probe.
    pub joins: bool,
    /// The bytes of frames that it has sent since that probe.
    pub sent: u32,
    /// The time since that probe. Zero for its first.
    pub interval: Duration,
    /// How long a new share takes, on average, to show at the queue that limits it. Zero if unknown.
    pub control_delay: Duration,
}

impl Declaration {
    /// The bytes that it adds to P and to P'.
    pub const LEN: usize = HEAD_LEN + 12;

    /// A node's bit. Ids that share one only slow each other's response a little.
    pub const fn bit_of(node: NodeId) -> u16 {
        1 << (node.0 % 16)
    }

    pub(super) fn emit(&self, out: &mut [u8]) {
        put_head(out, DECLARATION, Self::LEN - HEAD_LEN, self.limited_at);
        let sent = self.sent.min(!JOINS) | if self.joins { JOINS } else { 0 };
        let words = [sent, encode_delay(self.interval), encode_delay(self.control_delay)];
        for (index, word) in words.into_iter().enumerate() {
            put(out, HEAD_LEN + 4 * index, word.to_be_bytes());
        }
    }
}

impl<T: AsRef<[u8]>> Header<T> {
    /// What the source has declared, if anything.
    pub fn declaration(&self) -> Option<Declaration> {
        let body = self.extension(DECLARATION)?;
        let bytes = self.bytes.as_ref();
        let word = |index: usize| get_u32(bytes, body.start + 4 * index);
        (HEAD_LEN + body.len() >= Declaration::LEN).then(|| Declaration {
            limited_at: get_u16(bytes, body.start - 2),
            joins: word(0) & JOINS != 0,
            sent: word(0) & !JOINS,
            interval: decode_delay(word(1)),
            control_delay: decode_delay(word(2)),
        })
    }
}

const JOINS: u32 = 1 << 31;
