//! What all managers on a machine share: the registered programs, and the two maps in which those
//! find each namespace's table and event ring.
//!
//! They are found by name among the kernel's objects, since `ip netns exec` hides any pinned file.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use libbpf_rs::btf::types::Func;
use libbpf_rs::query::{LinkInfoIter, LinkTypeInfo, MapInfoIter};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Btf, ErrorKind, MapCore, MapFlags, MapHandle, MapType, libbpf_sys};

use super::{map_options, refused, skeleton};
use crate::{Context, Error};

/// The version in these names changes with the layout of anything that is shared.
const OPERATIONS: &str = "falcon_tcp_v2";
const TABLES: &str = "falcon_slots_v2";
const RINGS: &str = "falcon_bells_v2";

const MAX_NAMESPACES: u32 = 1024;

#[derive(Debug)]
pub(super) struct Registration {
    tables: MapHandle,
    rings: MapHandle,
    /// The kernel unregisters the programs when the last descriptor of their link is closed.
    _link: OwnedFd,
}

impl Registration {
    /// Shares the registration that there is, or makes one. `table` and `ring` serve as patterns.
    pub(super) fn join(table: BorrowedFd<'_>, ring: BorrowedFd<'_>) -> Result<Self, Error> {
        let tables = shared_map(TABLES, table).map_err(refused)?;
        let rings = shared_map(RINGS, ring).map_err(refused)?;
        for _ in 0..ATTEMPTS {
            match find_link().map_or_else(|| register(&tables, &rings), Ok) {
                Ok(link) => return Ok(Self { tables, rings, _link: link }),
                // Another manager has just registered it, or the last one is just leaving.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => std::thread::sleep(PAUSE),
                Err(error) => return Err(refused(error)),
            }
        }
        Err(Error::TcpNameTaken)
    }

    /// The ring comes first, so that no socket that finds the table loses an event.
    pub(super) fn enter(
        &self,
        cookie: u64,
        table: BorrowedFd<'_>,
        ring: BorrowedFd<'_>,
    ) -> Result<(), Error> {
        for (outer, inner) in [(&self.rings, ring), (&self.tables, table)] {
            (outer.update(&cookie.to_ne_bytes(), &inner.as_raw_fd().to_ne_bytes(), MapFlags::ANY))
                .map_err(io::Error::other)
                .cannot(format!("become one of at most {MAX_NAMESPACES} managers of TCP"))?;
        }
        Ok(())
    }

    pub(super) fn remove(&self, cookie: u64) {
        for outer in [&self.tables, &self.rings] {
            // Another manager may have been quicker.
            let _ = outer.delete(&cookie.to_ne_bytes());
        }
    }

    /// Removes a few of the entries whose table `is_abandoned`. Each takes the kernel milliseconds.
    pub(super) fn remove_abandoned(&self, is_abandoned: impl Fn(&MapHandle) -> bool) {
        let abandoned = self.tables.keys().take(MAX_NAMESPACES as usize).filter_map(|key| {
            let id = self.tables.lookup(&key, MapFlags::ANY).ok()??;
            let table = MapHandle::from_map_id(u32::from_ne_bytes(*id.first_chunk()?)).ok()?;
            is_abandoned(&table).then_some(u64::from_ne_bytes(*key.first_chunk()?))
        });
        for cookie in abandoned.take(MAX_REMOVED).collect::<Vec<_>>() {
            self.remove(cookie);
        }
    }
}

/// The oldest map of this name, so that managers which start together agree. It may be one that only
/// the sockets of an ended registration still hold, which thereby get a manager again.
fn shared_map(name: &str, pattern: BorrowedFd<'_>) -> libbpf_rs::Result<MapHandle> {
    let mut options = map_options();
    options.inner_map_fd = pattern.as_raw_fd() as u32;
    let own = MapHandle::create(MapType::HashOfMaps, Some(name), 8, 4, MAX_NAMESPACES, &options)?;
    let oldest = MapInfoIter::default()
        .filter(|map| map.ty == MapType::HashOfMaps && map.name == name)
        .find_map(|map| MapHandle::from_map_id(map.id).ok());
    Ok(oldest.unwrap_or(own))
}

fn find_link() -> Option<OwnedFd> {
    LinkInfoIter::default().find_map(|link| {
        let LinkTypeInfo::StructOps(operations) = link.info else {
            return None;
        };
        MapHandle::from_map_id(operations.map_id).ok().filter(|map| map.name() == OPERATIONS)?;
        // SAFETY: the call takes no pointer.
        let fd = unsafe { libbpf_sys::bpf_link_get_fd_by_id(link.id) };
        // SAFETY: the descriptor was just made, and nothing else holds it.
        (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd) })
    })
}

fn register(tables: &MapHandle, rings: &MapHandle) -> libbpf_rs::Result<OwnedFd> {
    let mut object = MaybeUninit::uninit();
    let mut open = skeleton::TcpSkelBuilder::default().open(&mut object)?;
    open.maps.falcon_slots_v2.reuse_fd(tables.as_fd())?;
    open.maps.falcon_bells_v2.reuse_fd(rings.as_fd())?;
    let has_start_hook =
        Btf::from_vmlinux()?.type_by_name::<Func<'_>>("cubictcp_cwnd_event_tx_start").is_some();
    let hooks = open.struct_ops.falcon_tcp_v2_mut();
    *(if has_start_hook { &mut hooks.cwnd_event } else { &mut hooks.cwnd_event_tx_start }) =
        std::ptr::null_mut();
    let mut loaded = open.load()?;
    let link = loaded.maps.falcon_tcp_v2.attach_struct_ops()?;
    Ok(link.as_fd().try_clone_to_owned()?)
}

const ATTEMPTS: usize = 5;
const PAUSE: Duration = Duration::from_millis(50);
const MAX_REMOVED: usize = 8;
