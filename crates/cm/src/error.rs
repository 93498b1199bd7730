use crate::{MacroflowId, StreamId};

/// Why a call was refused. A refused call changes nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The stream was never opened, or has been closed.
    #[error("there is no open stream {0}")]
    UnknownStream(StreamId),
    /// The macroflow does not exist, or belongs to another user.
    #[error("there is no macroflow {0} that this stream may join")]
    UnknownMacroflow(MacroflowId),
    /// No controller has this name.
    #[error("there is no controller `{}`; name one of: {known}", name.escape_debug())]
    UnknownController {
        /// What was asked for.
        name: String,
        /// The controllers that there are.
        known: String,
    },
    /// An argument is outside its range.
    #[error("{0}")]
    Invalid(&'static str),
    /// A stated limit has been reached.
    #[error("the limit of {limit} {what} has been reached")]
    Full {
        /// What there are too many of.
        what: &'static str,
        /// The most that there may be.
        limit: usize,
    },
    /// The stream was set apart for its reports, and stays apart.
    #[error("stream {0} kept contradicting its siblings, and may join no other macroflow")]
    Isolated(StreamId),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Refuses an argument that breaks its `rule`.
#[inline]
pub(crate) fn require(is_kept: bool, rule: &'static str) -> Result<()> {
    if is_kept { Ok(()) } else { Err(Error::Invalid(rule)) }
}
