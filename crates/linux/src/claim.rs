//! Locks that end with their process, and that no ordinary user can keep from root.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use falcon_wire::{Block, Namespace};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use crate::tcx::Hook;

/// Keeps a second node in this network namespace off something.
#[derive(Debug)]
pub struct NodeClaim {
    _lock: Option<Claim>,
    /// For a node that has capabilities, but may not write the lock's file.
    _name: Option<UnixDatagram>,
}

impl NodeClaim {
    /// Gives `None` if another node has the interface. A boundary's program outlives its node, so only
    /// the lock counts there.
    pub fn interface(ifindex: u32, is_boundary: bool) -> io::Result<Option<Self>> {
        Self::take("interfaces", "node", ifindex, || !is_boundary && has_programs(ifindex))
    }

    /// Gives `None` if another node has this SID block or IOAM namespace. It would stop the domain's
    /// packets on all other interfaces, such as the `served` ones.
    pub fn domain(
        block: Block,
        namespace: Namespace,
        served: &[u32],
    ) -> io::Result<Option<[Self; 2]>> {
        let is_node = || served.iter().any(|&ifindex| has_programs(ifindex));
        let block = Self::take("blocks", "block", block.0, is_node)?;
        let namespace = Self::take("namespaces", "namespace", namespace.0.into(), is_node)?;
        Ok(block.zip(namespace).map(Into::into))
    }

    /// Anybody can take the socket's name, so it counts only if its holder `is_node`.
    fn take(
        file: &str,
        socket: &str,
        number: u32,
        is_node: impl Fn() -> bool,
    ) -> io::Result<Option<Self>> {
        let byte = crate::socket::network_cookie()? << u32::BITS | u64::from(number);
        let lock = match Claim::take(file, byte) {
            Ok(None) => return Ok(None),
            lock => lock.unwrap_or_default(),
        };
        let address = SocketAddr::from_abstract_name(format!("falcon/{socket}/{number}"))?;
        let name = match UnixDatagram::bind_addr(&address) {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => return Err(error),
            Err(_) if lock.is_none() || is_node() => return Ok(None),
            name => name.ok(),
        };
        Ok(Some(Self { _lock: lock, _name: name }))
    }
}

fn has_programs(ifindex: u32) -> bool {
    !Hook::Ingress.programs(ifindex).is_ok_and(|ids| ids.is_empty())
}

/// One byte of a file that stays empty, so that nothing piles up.
#[derive(Debug)]
pub(crate) struct Claim {
    _file: File,
}

impl Claim {
    /// Gives `None` if the thing of this `kind` and `number` is another's.
    pub(crate) fn take(kind: &str, number: u64) -> io::Result<Option<Self>> {
        DirBuilder::new().recursive(true).mode(0o755).create(HOME)?;
        let path = Path::new(HOME).join(kind).with_extension("lock");
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        let lock = libc::flock {
            l_type: libc::F_WRLCK as _,
            l_whence: libc::SEEK_SET as _,
            l_start: (number % i64::MAX as u64) as _,
            l_len: 1,
            l_pid: 0,
        };
        match fcntl(&file, FcntlArg::F_OFD_SETLK(&lock)) {
            Ok(_) => Ok(Some(Self { _file: file })),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }
}

const HOME: &str = "/run/falcon";
