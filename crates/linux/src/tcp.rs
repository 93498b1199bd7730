//! The TCP congestion control `falcon`, and the table through which a manager guides its sockets.
//!
//! The name is global to the kernel, so all managers hold one registration, which ends with the last
//! of them. Each enters a table of its own under its network namespace.

mod registration;
mod table;

pub use table::{Counts, Description, Group, GroupId, Guidance, MAX_SOCKETS, Slot, SlotId};

use std::cell::RefCell;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::Duration;

use falcon_proto::Time;
use libbpf_rs::{MapHandle, MapType, RingBuffer, RingBufferBuilder, libbpf_sys};

use self::registration::Registration;
use self::table::Table;
use crate::claim::Claim;
use crate::prerequisites::{self, Capability};
use crate::{Context, Error, clock};

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, unreachable_pub, unsafe_op_in_unsafe_fn)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/tcp.skel.rs"));
}

/// The `falcon` sockets of one network namespace. Once this is dropped, or the process ends, they go
/// on as CUBIC.
#[derive(Debug)]
pub struct Sockets {
    registration: Registration,
    cookie: u64,
    table: Table,
    events: MapHandle,
    ring: RingBuffer<'static>,
    pending: Rc<RefCell<Vec<SlotId>>>,
    last_heartbeat: Time,
    _claim: Claim,
}

impl Sockets {
    /// [`Self::heartbeat`] is due this often.
    pub const HEARTBEAT_PERIOD: Duration = Duration::from_secs(5);

    /// Takes charge of the calling thread's namespace, and registers `falcon` unless that is done.
    pub fn open() -> Result<Self, Error> {
        prerequisites::require("managing TCP", &[Capability::SysAdmin, Capability::NetAdmin])?;
        prerequisites::require_kernel_for_tcp()?;
        let cookie = crate::socket::network_cookie().cannot("identify the network namespace")?;
        let claim = Claim::take("tcp", cookie).cannot("lock /run/falcon/tcp.lock")?;
        let claim = claim.ok_or(Error::TcpManaged)?;
        if std::env::var_os("FALCON_BPF_LOG").is_none() {
            libbpf_rs::set_print(None);
        }
        let table = Table::new()?;
        let pending = Rc::default();
        let (events, ring) = new_event_ring(Rc::clone(&pending)).map_err(refused)?;
        let sockets = Self {
            registration: Registration::join(table.as_fd(), events.as_fd())?,
            cookie,
            table,
            events,
            ring,
            pending,
            last_heartbeat: clock::now(),
            _claim: claim,
        };
        sockets.registration.remove_abandoned(|table| {
            Table::last_heartbeat(table).is_some_and(|last| clock::now() - last > ABANDONED_AFTER)
        });
        sockets.enter().map(|()| sockets)
    }

    /// The slots whose sockets are new, have closed, or have been active while not polled.
    pub fn take_events(&mut self) -> Vec<SlotId> {
        // Only a callback could make it fail.
        let _ = self.ring.consume();
        self.pending.take()
    }

    /// One socket's part of the table.
    pub fn slot(&self, id: SlotId) -> Slot<'_> {
        self.table.slot(id)
    }

    /// A group without guidance. There is room for one for each socket.
    pub fn add_group(&mut self) -> Option<GroupId> {
        self.table.add_group()
    }

    /// One group's part of the table.
    pub fn group(&self, id: GroupId) -> Group<'_> {
        self.table.group(id)
    }

    /// Leaves its sockets to their own guidance.
    pub fn remove_group(&mut self, id: GroupId) {
        self.table.remove_group(id);
    }

    /// Shows other managers that this one lives, so that they leave its table in place.
    pub fn heartbeat(&mut self, now: Time) -> Result<(), Error> {
        self.table.heartbeat(now);
        let silence = now - std::mem::replace(&mut self.last_heartbeat, now);
        if silence > ABANDONED_AFTER / 2 { self.enter() } else { Ok(()) }
    }

    fn enter(&self) -> Result<(), Error> {
        self.table.heartbeat(clock::now());
        self.registration.enter(self.cookie, self.table.as_fd(), self.events.as_fd())
    }
}

/// Readable when [`Sockets::take_events`] has something.
impl AsFd for Sockets {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        self.registration.remove(self.cookie);
    }
}

fn new_event_ring(
    pending: Rc<RefCell<Vec<SlotId>>>,
) -> libbpf_rs::Result<(MapHandle, RingBuffer<'static>)> {
    let events =
        MapHandle::create(MapType::RingBuf, Some("falcon_bell"), 0, 0, RING_BYTES, &map_options())?;
    let mut builder = RingBufferBuilder::new();
    builder.add(&events, move |record| {
        let index = record.first_chunk().map(|index| u32::from_ne_bytes(*index));
        pending.borrow_mut().extend(index.and_then(SlotId::new));
        0
    })?;
    let ring = builder.build()?;
    Ok((events, ring))
}

fn map_options() -> libbpf_sys::bpf_map_create_opts {
    let sz = size_of::<libbpf_sys::bpf_map_create_opts>() as _;
    libbpf_sys::bpf_map_create_opts { sz, ..Default::default() }
}

fn refused(error: libbpf_rs::Error) -> Error {
    Error::TcpRefused(format!("{error:#}"))
}

/// An event takes 16 bytes, and a socket raises at most three before its manager reads them.
const RING_BYTES: u32 = (64 * MAX_SOCKETS as u32).next_power_of_two();
/// The table of a manager that was killed is removed by one that starts this much later.
const ABANDONED_AFTER: Duration = Duration::from_secs(30);
