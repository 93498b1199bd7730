//! The streams that may have an event, and the descriptor that is readable while there is one.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Wake, Waker};

use falcon_runtime::fork::{CloseOnFork, PerProcess};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::boundary::{Code, Failure, Result, lock};

pub(crate) struct Wakeups {
    woken: Mutex<BTreeSet<i32>>,
    eventfd: CloseOnFork<EventFd>,
}

struct StreamWaker(i32, &'static Wakeups);

impl Wake for StreamWaker {
    fn wake(self: Arc<Self>) {
        let mut woken = lock(&self.1.woken);
        if woken.insert(self.0) && woken.len() == 1 {
            // A counter that is full is readable too.
            let _ = self.1.eventfd.write(1);
        }
    }
}

impl Wakeups {
    /// Those of this process.
    pub(crate) fn get() -> Result<&'static Self> {
        static WAKEUPS: PerProcess<OnceLock<Wakeups>> = PerProcess::new();
        let wakeups = WAKEUPS.get_or_init(|_| OnceLock::new());
        if let Some(known) = wakeups.get() {
            return Ok(known);
        }
        let eventfd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(|errno| Failure(Code::System, format!("cannot make an eventfd: {errno}")))?;
        Ok(wakeups
            .get_or_init(|| Self { woken: Mutex::default(), eventfd: CloseOnFork::new(eventfd) }))
    }

    pub(crate) fn waker(&'static self, id: i32) -> Waker {
        Arc::new(StreamWaker(id, self)).into()
    }

    pub(crate) fn forget(&self, id: i32) {
        lock(&self.woken).remove(&id);
    }

    pub(crate) fn take(&self) -> BTreeSet<i32> {
        let mut woken = lock(&self.woken);
        let _ = self.eventfd.read();
        std::mem::take(&mut *woken)
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.eventfd.as_fd()
    }
}
