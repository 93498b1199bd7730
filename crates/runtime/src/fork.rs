//! State that a child of `fork` must not share. It has none of its parent's threads, and any lock may be held for good.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::libc;

/// The process that made a value. Unlike a process id it costs no system call, and is never reused.
#[derive(Debug, Clone, Copy)]
pub struct Owner(u32);

impl Owner {
    /// This process.
    pub fn current() -> Self {
        static IS_WATCHING: AtomicBool = AtomicBool::new(false);
        if !IS_WATCHING.load(Relaxed) && !IS_WATCHING.swap(true, Relaxed) {
            // SAFETY: the handlers take no arguments, and that of the child only closes descriptors.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        }
        Self(FORKS.load(Relaxed))
    }

    /// False in a child.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// A static value that each process makes anew.
#[derive(Debug, Default)]
pub struct PerProcess<T>(AtomicPtr<(Owner, T)>);

impl<T: Send + Sync> PerProcess<T> {
    /// Without a value yet.
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// This process's value. `make` is shown the parent's, whose locks it must not wait for.
    #[inline]
    pub fn get_or_init(&'static self, make: impl FnOnce(Option<&T>) -> T) -> &'static T {
        let known = self.0.load(Acquire);
        // SAFETY: it is null, or a box that is never freed.
        let inherited = match unsafe { known.as_ref() } {
            Some((owner, value)) if owner.is_current() => return value,
            other => other.map(|(_, value)| value),
        };
        let new = Box::into_raw(Box::new((Owner::current(), make(inherited))));
        // SAFETY: the box that loses the race has not been shared, and the other is never freed.
        unsafe {
            match self.0.compare_exchange(known, new, AcqRel, Acquire) {
                Ok(_) => &(*new).1,
                Err(first) => {
                    drop(Box::from_raw(new));
                    &(*first).1
                }
            }
        }
    }
}

/// A descriptor that each child closes at once, so that it ends with this process.
#[derive(Debug)]
pub struct CloseOnFork<T: AsFd>(ManuallyDrop<T>, Owner);

impl<T: AsFd> CloseOnFork<T> {
    /// Takes over a descriptor.
    pub fn new(inner: T) -> Self {
        let owner = Owner::current();
        descriptors().push(inner.as_fd().as_raw_fd());
        Self(ManuallyDrop::new(inner), owner)
    }
}

impl<T: AsFd> Deref for CloseOnFork<T> {
    type Target = T;

    fn deref(&self) -> &T {
        assert!(self.1.is_current(), "{INHERITED}");
        &self.0
    }
}

impl<T: AsFd> DerefMut for CloseOnFork<T> {
    fn deref_mut(&mut self) -> &mut T {
        assert!(self.1.is_current(), "{INHERITED}");
        &mut self.0
    }
}

impl<T: AsFd> Drop for CloseOnFork<T> {
    fn drop(&mut self) {
        if self.1.is_current() {
            descriptors().retain(|&known| known != self.0.as_fd().as_raw_fd());
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}

/// What is wrong with using a value of the parent.
pub const INHERITED: &str = "this belongs to the parent process; after fork(), open a new one";

static FORKS: AtomicU32 = AtomicU32::new(0);

type Descriptors = MutexGuard<'static, Vec<RawFd>>;

// It needs no destructor, so a thread that is ending can fork too.
thread_local!(static HELD: Cell<Option<ManuallyDrop<Descriptors>>> = const { Cell::new(None) });

fn descriptors() -> Descriptors {
    static DESCRIPTORS: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());
    DESCRIPTORS.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    HELD.set(Some(ManuallyDrop::new(descriptors())));
}

extern "C" fn in_parent() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    let Some(mut held) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    for descriptor in held.drain(..) {
        // SAFETY: its owner neither uses nor closes it in a child.
        unsafe { libc::close(descriptor) };
    }
}
