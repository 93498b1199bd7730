//! The process's open streams, by the ids that C knows them by.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use falcon_host::blocking::Stream;
use falcon_host::{Address, Manager, StreamOptions};

use crate::boundary::{Result, lock};
use crate::wakeups;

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

struct Registry {
    manager: Option<Manager>,
    streams: BTreeMap<i32, Arc<Mutex<Entry>>>,
    /// Ids rise, so that a closed one stays unknown for two billion opens.
    next_id: i32,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { manager: None, streams: BTreeMap::new(), next_id: 0 });

pub(crate) fn connect(address: &Address) -> Result<()> {
    let manager = Manager::connect(address)?;
    lock(&REGISTRY).manager = Some(manager);
    Ok(())
}

pub(crate) fn open(options: &StreamOptions) -> Result<i32> {
    let manager = lock(&REGISTRY).manager.clone().map_or_else(Manager::global, Ok)?;
    let stream = Stream::open(&manager, options)?;
    let mut registry = lock(&REGISTRY);
    let mut candidates = (registry.next_id..=i32::MAX).chain(0..);
    let id = candidates.find(|id| !registry.streams.contains_key(id)).unwrap_or(0);
    let waker = wakeups::waker(id)?;
    registry.next_id = id.checked_add(1).unwrap_or(0);
    // Its first dispatch makes it wait for events.
    waker.wake_by_ref();
    let callbacks = Callbacks::default();
    let entry = Entry { stream, callbacks, has_thresholds: false, segments: 1, waker };
    registry.streams.insert(id, Arc::new(Mutex::new(entry)));
    Ok(id)
}

pub(crate) fn close(id: i32) -> Result<()> {
    let closed = lock(&REGISTRY).streams.remove(&id);
    wakeups::forget(id);
    closed.map(drop).ok_or_else(|| unknown(id))
}

pub(crate) fn with_stream<T>(id: i32, call: impl FnOnce(&mut Entry) -> Result<T>) -> Result<T> {
    call(&mut lock(&*entry(id)?))
}

/// For a call that cannot fail on an open stream. Gives C's 0 for success.
pub(crate) fn change(id: i32, call: impl FnOnce(&mut Entry)) -> Result<i32> {
    call(&mut lock(&*entry(id)?));
    Ok(0)
}

/// For a call that waits, and so replaces the dispatcher's waker.
pub(crate) fn asking<T>(id: i32, call: impl FnOnce(&mut Stream) -> Result<T>) -> Result<T> {
    with_stream(id, |entry| {
        let answer = call(&mut entry.stream);
        entry.waker.wake_by_ref();
        answer
    })
}

fn entry(id: i32) -> Result<Arc<Mutex<Entry>>> {
    lock(&REGISTRY).streams.get(&id).cloned().ok_or_else(|| unknown(id))
}

fn unknown(id: i32) -> Box<dyn std::error::Error> {
    format!("there is no open stream {id}").into()
}
