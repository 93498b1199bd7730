//! What a daemon keeps once it has started.

use caps::{CapSet, Capability, CapsHashSet};
use nix::sys::prctl;

/// Gives up every capability but those `needed`, for good, and closes the process's memory to its user.
/// Capabilities belong to a thread, so no other may have been started yet.
pub(super) fn keep_only(needed: &[Capability]) -> anyhow::Result<()> {
    prctl::set_no_new_privs()?;
    let held = caps::read(None, CapSet::Effective)?;
    if held.contains(&Capability::CAP_SETPCAP) {
        for unneeded in caps::read(None, CapSet::Bounding)?.iter().filter(|it| !needed.contains(it))
        {
            caps::drop(None, CapSet::Bounding, *unneeded)?;
        }
    }
    let kept: CapsHashSet = held.into_iter().filter(|it| needed.contains(it)).collect();
    caps::clear(None, CapSet::Ambient)?;
    caps::clear(None, CapSet::Inheritable)?;
    caps::set(None, CapSet::Effective, &kept)?;
    caps::set(None, CapSet::Permitted, &kept)?;
    Ok(prctl::set_dumpable(false)?)
}
