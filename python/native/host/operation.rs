//! Futures that asyncio's own thread polls. Their wakers only ring a bell, so no other thread needs the interpreter.

use std::os::fd::{AsFd, AsRawFd};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use nix::sys::eventfd::{EfdFlags, EventFd};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use super::Open;
use crate::lock;

type Value = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

#[pyclass(frozen)]
pub(crate) struct Operation(Open<Pin<Box<dyn Future<Output = PyResult<Value>> + Send>>>);

/// A descriptor that is readable while an operation is worth polling again.
#[pyclass(frozen)]
pub(crate) struct Bell(Arc<Woken>);

struct Woken {
    tokens: Mutex<Vec<u64>>,
    eventfd: EventFd,
}

struct Token(u64, Arc<Woken>);

impl Operation {
    pub(super) fn new<T: for<'py> IntoPyObject<'py> + Send + 'static>(
        future: impl Future<Output = PyResult<T>> + Send + 'static,
    ) -> Self {
        Self(Open::new(Box::pin(async {
            let value = future.await?;
            Ok(Box::new(|py: Python<'_>| value.into_py_any(py)) as Value)
        })))
    }
}

#[pymethods]
impl Operation {
    /// Gives a tuple of its value, or `None` and later `token` at the bell.
    fn poll(&self, py: Python<'_>, bell: &Bell, token: u64) -> PyResult<Option<(Py<PyAny>,)>> {
        let waker = Waker::from(Arc::new(Token(token, bell.0.clone())));
        let cx = &mut Context::from_waker(&waker);
        let Poll::Ready(value) = self.0.with(|future| Ok(future.as_mut().poll(cx)))? else {
            return Ok(None);
        };
        self.0.close();
        Ok(Some((value?(py)?,)))
    }

    fn cancel(&self) {
        self.0.close();
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> std::io::Result<Self> {
        let eventfd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self(Arc::new(Woken { tokens: Mutex::default(), eventfd })))
    }

    fn fileno(&self) -> i32 {
        self.0.eventfd.as_fd().as_raw_fd()
    }

    /// The tokens of the operations that have been woken.
    fn take(&self) -> Vec<u64> {
        let mut tokens = lock(&self.0.tokens);
        // It is empty if nothing has rung.
        let _ = self.0.eventfd.read();
        std::mem::take(&mut tokens)
    }
}

impl Wake for Token {
    fn wake(self: Arc<Self>) {
        let mut tokens = lock(&self.1.tokens);
        tokens.push(self.0);
        if tokens.len() == 1 {
            // A counter that is full is readable too.
            let _ = self.1.eventfd.write(1);
        }
    }
}
