//! The process's own limits.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Raises the limit on open descriptors as far as the process may.
pub fn raise_descriptor_limit() {
    // After a refusal, each call that finds no descriptor says so itself.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
}
