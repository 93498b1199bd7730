//! What tells this machine from others, and its time zone.

use std::fs;
use std::os::unix::fs::MetadataExt;

use falcon_wire::NodeId;
use siphasher::sip::SipHasher13;

use crate::netlink::Link;

/// The machine's host name.
pub fn host_name() -> String {
    let names = nix::sys::utsname::uname();
    names.map(|names| names.nodename().to_string_lossy().into_owned()).unwrap_or_default()
}

/// An id that stays the same across restarts, and that another machine or network namespace has only by
/// chance. Cloned machines share a machine id, so the host name and the NICs count too.
pub fn own_node_id(links: &[Link]) -> NodeId {
    let mut facts = fs::read("/etc/machine-id").unwrap_or_default();
    facts.extend(host_name().bytes());
    facts.extend(fs::metadata("/proc/thread-self/ns/net").map_or(0, |it| it.ino()).to_be_bytes());
    let nics = links.iter().filter(|link| link.kind.is_empty() && link.is_ethernet);
    facts.extend(nics.map(|link| link.mac).min().unwrap_or_default());
    NodeId((SipHasher13::new().hash(&facts) % u64::from(u16::MAX)) as u16 + 1)
}

/// The seconds by which the machine's local time is ahead of UTC now.
pub fn utc_offset() -> i32 {
    // SAFETY: zero is a value of every field, the pointers outlive the calls, and a failure changes nothing.
    unsafe {
        let mut local: libc::tm = std::mem::zeroed();
        libc::localtime_r(&libc::time(std::ptr::null_mut()), &raw mut local);
        local.tm_gmtoff as i32
    }
}
