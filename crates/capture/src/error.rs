use std::io;

/// Why a capture was not read to its end. Each message reads on from the capture's name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It has no bytes.
    #[error("is empty")]
    Empty,
    /// It starts as no known container does.
    #[error("is neither pcap nor pcapng")]
    NotACapture,
    /// Another program than gzip has compressed it.
    #[error("is compressed with {0}; pipe it in with `{0} -dc FILE | falcon decode -`")]
    Compressed(&'static str),
    /// All of its packets have this link type, which is not known.
    #[error("has link type {0}; capture on Ethernet, a raw IP interface or `any`")]
    LinkType(u16),
    /// It ends within a record.
    #[error("is cut off {}", position(*packets))]
    CutOff {
        /// The whole packets before that.
        packets: u64,
    },
    /// A record contradicts itself, or is past a limit.
    #[error("is damaged {}: {why}", position(*packets))]
    Damaged {
        /// The whole packets before that.
        packets: u64,
        /// What is wrong.
        why: String,
    },
    /// Its bytes cannot be had.
    #[error("cannot be read: {0}")]
    Read(io::Error),
    /// The output takes no more.
    #[error("cannot be shown: {0}")]
    Write(io::Error),
}

impl Error {
    pub(crate) fn damaged(why: impl Into<String>) -> Self {
        Self::Damaged { packets: 0, why: why.into() }
    }

    /// Says how many whole packets came before damage.
    pub(crate) fn after(self, packets: u64) -> Self {
        if let Self::Damaged { why, .. } = self { Self::Damaged { packets, why } } else { self }
    }

    /// gzip's faults come as errors of reading.
    pub(crate) fn of_reading(cause: io::Error, packets: u64) -> Self {
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => Self::CutOff { packets },
            io::ErrorKind::InvalidInput => Self::Damaged { packets, why: cause.to_string() },
            _ => Self::Read(cause),
        }
    }
}

fn position(packets: u64) -> String {
    if packets == 0 { "before its first packet".into() } else { format!("after packet {packets}") }
}
