use std::io;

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

/// Completes the sentence "cannot ...".
pub(crate) fn cannot<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> Error {
    |cause| Error::System { action: action.into(), cause: cause.into() }
}
