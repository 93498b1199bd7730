use std::io;

use serde::{Deserialize, Serialize};

/// Why a call failed. A call that fails changes nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is outside its range, or a limit has been reached.
    #[error(transparent)]
    Invalid(#[from] falcon_cm::Error),
    /// The manager would not do it.
    #[error("{0}")]
    Refused(String),
    /// The same, for a cause that has a code.
    #[error("{reason}")]
    Failed {
        /// The cause.
        kind: ErrorKind,
        /// The cause in words.
        reason: String,
    },
    /// The daemon cannot be used.
    #[error(
        "cannot use the manager at {address}: {cause}; start `falcon manager`, or name its socket"
    )]
    Unreachable {
        /// Where it was looked for.
        address: crate::Address,
        /// What went wrong.
        cause: io::Error,
    },
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was to be done.
        action: String,
        /// What the kernel said.
        cause: io::Error,
    },
}

/// The cause of an [`Error`], for programs. The numbers are those of the daemon's protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is outside its range.
    Invalid = 0,
    /// The stream is closed, or is that of a parent process.
    NoStream = 1,
    /// There is no such macroflow that the stream may join.
    NoMacroflow = 2,
    /// The manager has no such controller.
    NoController = 3,
    /// A stated limit has been reached.
    Limit = 4,
    /// The manager would not do it, as for a stream that is isolated.
    Refused = 5,
    /// The daemon cannot be used.
    Unreachable = 6,
    /// A system call failed.
    System = 7,
}

impl Error {
    /// Its cause.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Invalid(error) => ErrorKind::of(error),
            Self::Refused(_) => ErrorKind::Refused,
            Self::Failed { kind, .. } => *kind,
            Self::Unreachable { .. } => ErrorKind::Unreachable,
            Self::System { .. } => ErrorKind::System,
        }
    }

    pub(crate) fn failed(kind: ErrorKind, reason: &str) -> Self {
        Self::Failed { kind, reason: reason.to_owned() }
    }
}

impl ErrorKind {
    pub(crate) fn of(error: &falcon_cm::Error) -> Self {
        match error {
            falcon_cm::Error::Invalid(_) => Self::Invalid,
            falcon_cm::Error::UnknownStream(_) => Self::NoStream,
            falcon_cm::Error::UnknownMacroflow(_) => Self::NoMacroflow,
            falcon_cm::Error::UnknownController { .. } => Self::NoController,
            falcon_cm::Error::Full { .. } => Self::Limit,
            _ => Self::Refused,
        }
    }
}

/// Completes the sentence "cannot ...".
pub(crate) fn cannot<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> Error {
    |cause| Error::System { action: action.into(), cause: cause.into() }
}
