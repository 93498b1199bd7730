/// What is wrong with a packet that was read, or with one that was to be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes end before a header does.
    #[error("the {part} needs {needed} bytes, but only {present} are there")]
    Truncated {
        /// The header or field that is cut short.
        part: &'static str,
        /// Its length.
        needed: usize,
        /// The bytes that remain.
        present: usize,
    },
    /// The FALCON option has a version that this release does not know.
    #[error("the FALCON option has version {0}, but only version 1 is known")]
    UnknownVersion(u8),
    /// The IPv6 header is not one.
    #[error("the IP version is {0}, not 6")]
    NotIpv6(u8),
    /// The FALCON option contradicts itself.
    #[error("bad FALCON option: {0}")]
    BadOption(&'static str),
    /// An IOAM trace contradicts itself or the FALCON option before it.
    #[error("bad IOAM trace: {0}")]
    BadTrace(&'static str),
    /// A Segment Routing Header contradicts itself.
    #[error("bad SRH: {0}")]
    BadSrh(&'static str),
    /// The UDP header is absent, or its length or checksum is wrong.
    #[error("bad UDP datagram: {0}")]
    BadUdp(&'static str),
    /// The copy of P's path in P' contradicts itself.
    #[error("bad path record: {0}")]
    BadPathRecord(&'static str),
    /// What was to be written exceeds the buffer or the format's limit.
    #[error("{needed} bytes do not fit in {room}")]
    NoRoom {
        /// The bytes to be written.
        needed: usize,
        /// The most that fit.
        room: usize,
    },
}
