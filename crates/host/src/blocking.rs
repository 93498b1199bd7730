//! The same streams for programs that use threads.

use std::ops::{Deref, DerefMut};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::{
    Error, Estimate, Event, Grant, MacroflowId, Manager, PathReport, State, StreamOptions,
};

/// A [`crate::Stream`] whose waiting calls block. The others are that type's own.
#[derive(Debug)]
pub struct Stream(crate::Stream);

impl Stream {
    /// `cm_open`. Dropping the stream is `cm_close`.
    pub fn open(manager: &Manager, options: &StreamOptions) -> Result<Self, Error> {
        wait(manager.open(options)).map(Self)
    }

    /// Waits for the grant of the oldest request.
    #[inline]
    pub fn grant(&mut self) -> Grant {
        self.0.try_grant().unwrap_or_else(|| wait(self.0.grant()))
    }

    /// Waits for the next event, for at most `timeout`.
    pub fn event(&mut self, timeout: Duration) -> Option<Event> {
        wait_until(Instant::now().checked_add(timeout), self.0.event())
    }

    /// `cm_query_state`.
    pub fn state(&self) -> Result<State, Error> {
        wait(self.0.state())
    }

    /// `cm_query`.
    pub fn query(&mut self) -> Option<Estimate> {
        wait(self.0.query())
    }

    /// `cm_query_path`.
    pub fn query_path(&mut self) -> Option<PathReport> {
        wait(self.0.query_path())
    }

    /// `cm_getmacroflow`.
    pub fn macroflow(&mut self) -> Result<MacroflowId, Error> {
        wait(self.0.macroflow())
    }

    /// `cm_setmacroflow`.
    pub fn set_macroflow(&mut self, target: Option<MacroflowId>) -> Result<MacroflowId, Error> {
        wait(self.0.set_macroflow(target))
    }
}

impl Deref for Stream {
    type Target = crate::Stream;

    fn deref(&self) -> &crate::Stream {
        &self.0
    }
}

impl DerefMut for Stream {
    fn deref_mut(&mut self) -> &mut crate::Stream {
        &mut self.0
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    wait_until(None, future).expect("there is no deadline")
}

fn wait_until<T>(deadline: Option<Instant>, future: impl Future<Output = T>) -> Option<T> {
    thread_local!(static WAKER: Waker = Arc::new(Unpark(thread::current())).into());
    let mut future = pin!(future);
    WAKER.with(|waker| {
        loop {
            if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(waker)) {
                return Some(value);
            }
            match deadline {
                Some(deadline) => {
                    thread::park_timeout(deadline.checked_duration_since(Instant::now())?)
                }
                None => thread::park(),
            }
        }
    })
}
