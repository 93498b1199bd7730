//! Tap devices: interfaces whose far end is a descriptor.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use falcon_linux::{Context, Error, NetworkNamespace};

/// A tap numbers the frames that it receives as from ring 1, and kernel IOAM reports no queue depth
/// unless the egress interface has a ring of that number. A multi-queue tap has, though it uses one.
const FLAGS: libc::c_int = libc::IFF_NO_PI | libc::IFF_MULTI_QUEUE;

/// Makes a tap in `namespace`, or unless `is_ethernet` a tun. It exists as long as the file, which
/// never blocks.
pub(crate) fn open(
    namespace: &NetworkNamespace,
    name: &str,
    is_ethernet: bool,
) -> Result<File, Error> {
    let flags = FLAGS | if is_ethernet { libc::IFF_TAP } else { libc::IFF_TUN };
    namespace.run(|| {
        let mut options = File::options();
        let tap =
            options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun");
        let tap =
            tap.cannot("open /dev/net/tun, which links with a delay need (try `modprobe tun`)")?;
        let flags = libc::__c_anonymous_ifr_ifru { ifru_flags: flags as libc::c_short };
        let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: flags };
        for (slot, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
            *slot = byte as libc::c_char;
        }
        // SAFETY: `request` is the `ifreq` that TUNSETIFF takes, and outlives the call.
        let status = unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &raw mut request) };
        nix::errno::Errno::result(status).cannot(format!("make the tap {name}"))?;
        Ok(tap)
    })?
}
