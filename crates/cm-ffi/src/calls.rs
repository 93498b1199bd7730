//! Which threads are in a stream's callbacks, so that `cm_close` can wait for them.

use std::sync::{Condvar, Mutex, PoisonError};

use falcon_runtime::fork::PerProcess;

use crate::boundary::{Code, Failure, Result, lock};

#[derive(Default)]
pub(crate) struct Calls {
    threads: Mutex<Threads>,
    has_returned: Condvar,
}

/// Pairs of a thread and a stream.
#[derive(Default)]
struct Threads {
    calling: Vec<(libc::pthread_t, i32)>,
    closing: Vec<(libc::pthread_t, i32)>,
}

/// Lasts while a callback may run.
pub(crate) struct Call(i32);

impl Calls {
    /// Those of this process.
    pub(crate) fn get() -> &'static Self {
        static CALLS: PerProcess<Calls> = PerProcess::new();
        CALLS.get_or_init(|_| Self::default())
    }

    /// `None` while the stream is being closed.
    pub(crate) fn begin(&self, stream: i32) -> Option<Call> {
        let mut threads = lock(&self.threads);
        threads.closing.iter().all(|closing| closing.1 != stream).then(|| {
            threads.calling.push((this_thread(), stream));
            Call(stream)
        })
    }

    /// Runs `close` once no other thread is in one of the stream's callbacks, and before any can begin.
    pub(crate) fn after_callbacks<T>(&self, stream: i32, close: impl FnOnce() -> T) -> Result<T> {
        let own = this_thread();
        let mut threads = lock(&self.threads);
        if threads.would_wait_for(own, (own, stream)) {
            let why =
                format!("a callback of stream {stream} is itself waiting in cm_close for this one");
            return Err(Failure(Code::Deadlock, why));
        }
        threads.closing.push((own, stream));
        let is_called = |threads: &mut Threads| threads.others_in((own, stream)).next().is_some();
        let waited = self.has_returned.wait_while(threads, is_called);
        let mut threads = waited.unwrap_or_else(PoisonError::into_inner);
        threads.closing.retain(|closing| closing.0 != own);
        Ok(close())
    }
}

impl Threads {
    fn others_in(
        &self,
        (own, stream): (libc::pthread_t, i32),
    ) -> impl Iterator<Item = libc::pthread_t> {
        self.calling.iter().filter(move |it| it.1 == stream && it.0 != own).map(|it| it.0)
    }

    /// Whether this close would wait for `thread`. The closes that wait already form no cycle.
    fn would_wait_for(&self, thread: libc::pthread_t, close: (libc::pthread_t, i32)) -> bool {
        self.others_in(close).any(|other| {
            let mut its_close = self.closing.iter().filter(|closing| closing.0 == other);
            other == thread || its_close.any(|&close| self.would_wait_for(thread, close))
        })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        // The callback may have forked, and then this is the child's list.
        let calls = Calls::get();
        let mut threads = lock(&calls.threads);
        if let Some(at) = threads.calling.iter().position(|&it| it == (this_thread(), self.0)) {
            threads.calling.swap_remove(at);
        }
        if !threads.closing.is_empty() {
            calls.has_returned.notify_all();
        }
    }
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it always succeeds.
    unsafe { libc::pthread_self() }
}
