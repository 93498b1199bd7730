//! The process's open streams, by the ids that C knows them by.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use falcon_host::blocking::Stream;
use falcon_host::{Address, Manager, StreamOptions};
use falcon_runtime::fork::PerProcess;

use crate::boundary::{Code, Failure, Result, lock};
use crate::calls::Calls;
use crate::wakeups::Wakeups;

pub(crate) type SendCallback = unsafe extern "C" fn(*mut c_void, i32, u32, u32);
pub(crate) type UpdateCallback = unsafe extern "C" fn(*mut c_void, i32, u64, u32, u32);
pub(crate) type MtuCallback = unsafe extern "C" fn(*mut c_void, i32, u32);

#[derive(Clone, Copy, Default)]
pub(crate) struct Callbacks {
    pub(crate) send: Option<SendCallback>,
    pub(crate) update: Option<UpdateCallback>,
    pub(crate) mtu: Option<MtuCallback>,
    pub(crate) argument: *mut c_void,
}

// SAFETY: the argument is never read here, only handed back on the thread that dispatches.
unsafe impl Send for Callbacks {}

pub(crate) struct Entry {
    pub(crate) stream: Stream,
    pub(crate) callbacks: Callbacks,
    pub(crate) has_thresholds: bool,
    /// The size of its latest request.
    pub(crate) segments: u32,
    pub(crate) waker: Waker,
}

#[derive(Default)]
struct Registry {
    /// That of the latest `cm_connect`, which a child inherits.
    address: Mutex<Option<Address>>,
    manager: Mutex<Option<Manager>>,
    streams: Mutex<BTreeMap<i32, Arc<Mutex<Entry>>>>,
}

/// Ids rise, so that a closed one or a parent's stays unknown for two billion opens.
static NEXT_ID: AtomicI32 = AtomicI32::new(0);

fn registry() -> &'static Registry {
    static REGISTRY: PerProcess<Registry> = PerProcess::new();
    REGISTRY.get_or_init(|parent| {
        let address = parent.and_then(|parent| parent.address.try_lock().ok()?.clone());
        Registry { address: Mutex::new(address), ..Registry::default() }
    })
}

pub(crate) fn connect(address: &Address) -> Result<()> {
    let manager = Manager::connect(address)?;
    *lock(&registry().address) = Some(address.clone());
    *lock(&registry().manager) = Some(manager);
    Ok(())
}

pub(crate) fn open(options: &StreamOptions) -> Result<i32> {
    let wakeups = Wakeups::get()?;
    let stream = Stream::open(&manager()?, options)?;
    let mut streams = lock(&registry().streams);
    let mut candidates = (NEXT_ID.load(Relaxed)..=i32::MAX).chain(0..);
    let id = candidates.find(|id| !streams.contains_key(id)).unwrap_or(0);
    NEXT_ID.store(id.checked_add(1).unwrap_or(0), Relaxed);
    let waker = wakeups.waker(id);
    // Its first dispatch makes it wait for events.
    waker.wake_by_ref();
    let callbacks = Callbacks::default();
    let entry = Entry { stream, callbacks, has_thresholds: false, segments: 1, waker };
    streams.insert(id, Arc::new(Mutex::new(entry)));
    Ok(id)
}

fn manager() -> Result<Manager> {
    let mut manager = lock(&registry().manager);
    if let Some(known) = &*manager {
        return Ok(known.clone());
    }
    let address = lock(&registry().address).clone();
    let new = address.as_ref().map_or_else(Manager::global, Manager::of_daemon)?;
    Ok(manager.insert(new).clone())
}

pub(crate) fn close(id: i32) -> Result<()> {
    entry(id)?;
    // A callback that is under way can use its stream to the end.
    let closed = Calls::get().after_callbacks(id, || lock(&registry().streams).remove(&id))?;
    drop(closed);
    Wakeups::get().map(|wakeups| wakeups.forget(id))
}

pub(crate) fn with_stream<T>(id: i32, call: impl FnOnce(&mut Entry) -> Result<T>) -> Result<T> {
    call(&mut lock(&*entry(id)?))
}

/// For a call that cannot fail on an open stream. Gives C's 0 for success.
pub(crate) fn change(id: i32, call: impl FnOnce(&mut Entry)) -> Result<i32> {
    call(&mut lock(&*entry(id)?));
    Ok(0)
}

fn entry(id: i32) -> Result<Arc<Mutex<Entry>>> {
    let entry = lock(&registry().streams).get(&id).cloned();
    entry.ok_or_else(|| {
        Failure(Code::NoStream, format!("there is no open stream {id} in this process"))
    })
}
