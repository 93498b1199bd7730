//! How a long call tells Python of its progress, and is stopped by Ctrl-C or an exception.

use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pyo3::prelude::*;

/// Often enough for Ctrl-C to feel immediate.
pub(crate) const PERIOD: Duration = Duration::from_millis(50);

/// The first exception of any Python code that the call has run.
#[derive(Debug, Clone, Default)]
pub(crate) struct Interruption(Arc<OnceLock<PyErr>>);

impl Interruption {
    /// Runs Python code, unless some has failed.
    pub(crate) fn call<T>(&self, code: impl FnOnce(Python<'_>) -> PyResult<T>) -> Option<T> {
        if self.0.get().is_some() {
            return None;
        }
        Python::attach(code).map_err(|error| self.0.set(error)).ok()
    }

    /// It must be called on the caller's thread, where Python handles signals.
    pub(crate) fn report(&self, progress: &Py<PyAny>, done: f64) {
        self.call(|py| py.check_signals().and_then(|()| progress.call1(py, (done.min(1.0),))));
    }

    pub(crate) fn verdict(&self) -> ControlFlow<()> {
        if self.0.get().is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    pub(crate) fn raise(&self, py: Python<'_>) -> PyResult<()> {
        self.0.get().map_or(Ok(()), |error| Err(error.clone_ref(py)))
    }
}
