//! The Congestion Manager's streams and sockets, for asyncio.

mod operation;
mod queries;
mod stream;
mod udp;

use std::net::IpAddr;
use std::sync::Mutex;

use falcon_host::{Dscp, ErrorKind, Policy, StreamOptions};
use falcon_runtime::fork::{INHERITED, Owner};
use pyo3::prelude::*;

pub(crate) use self::operation::{Bell, Operation};
pub(crate) use self::queries::Queries;
pub(crate) use self::stream::Stream;
pub(crate) use self::udp::{Receiver, Sender};
use crate::error::{InputError, failed, invalid};
use crate::lock;

/// A `falcon_net.streams.Options`.
#[derive(FromPyObject)]
struct Options {
    destination: String,
    controller: String,
    dscp: u8,
    mtu: Option<u32>,
    weight: u32,
    priority: u32,
}

impl Options {
    fn check(self) -> PyResult<StreamOptions> {
        let mut options = StreamOptions::to(address(&self.destination)?);
        options.dscp = Dscp::new(self.dscp).ok_or_else(|| invalid("a DSCP must be 0 to 63"))?;
        options.policy = Policy::new(self.weight, self.priority).map_err(invalid)?;
        (options.mtu, options.controller) = (self.mtu, Some(self.controller));
        Ok(options)
    }
}

/// A value that can be closed, and that a child of `fork` neither uses nor drops.
struct Open<T>(Mutex<Option<T>>, Owner);

impl<T> Open<T> {
    fn new(value: T) -> Self {
        Self(Mutex::new(Some(value)), Owner::current())
    }

    fn with<R>(&self, call: impl FnOnce(&mut T) -> PyResult<R>) -> PyResult<R> {
        if !self.1.is_current() {
            return Err(failed("closed", INHERITED));
        }
        call(lock(&self.0).as_mut().ok_or_else(|| failed("closed", "it has been closed"))?)
    }

    fn close(&self) {
        if self.1.is_current() {
            lock(&self.0).take();
        }
    }
}

impl<T> Drop for Open<T> {
    fn drop(&mut self) {
        // It would take the parent's sockets out of the epoll instance that they share.
        if !self.1.is_current() {
            std::mem::forget(std::mem::take(&mut self.0));
        }
    }
}

fn address(text: &str) -> PyResult<IpAddr> {
    text.parse().map_err(|_| invalid(format!("`{text}` is not an IP address")))
}

fn raised(error: falcon_host::Error) -> PyErr {
    match error.kind() {
        ErrorKind::Invalid => invalid(error),
        ErrorKind::NoMacroflow => InputError::new_err((error.to_string(), "no_macroflow")),
        ErrorKind::NoController => InputError::new_err((error.to_string(), "no_controller")),
        ErrorKind::NoStream => failed("closed", error),
        ErrorKind::Limit => failed("limit", error),
        ErrorKind::Unreachable | ErrorKind::System => failed("system", error),
        _ => failed("refused", error),
    }
}
