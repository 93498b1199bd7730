//! A stream, on which one task may wait for grants and another for rates.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use falcon_host::{
    Estimate, Event, Feedback, Flow, Grant, LossMode, Manager, Policy, Protocol, Thresholds,
};
use pyo3::prelude::*;

use super::{Open, Operation, Options, Queries, queries, raised};
use crate::error::invalid;
use crate::lock;

#[pyclass(frozen)]
pub(crate) struct Stream(Arc<Open<Inner>>);

struct Inner {
    stream: falcon_host::Stream,
    waiters: Arc<Waiters>,
    /// The packets that have been asked for. A wait that is cancelled leaves its request to the next.
    requested: Option<u32>,
    grant: Option<Grant>,
    rate: Option<Estimate>,
}

/// The wakers of the tasks that wait for a grant and for a rate.
#[derive(Default)]
struct Waiters(Mutex<[Option<Waker>; 2]>);

#[pymethods]
impl Stream {
    /// Its value is the stream and its queries.
    #[staticmethod]
    fn open(options: Options) -> PyResult<Operation> {
        let options = options.check()?;
        Ok(Operation::new(async move {
            let stream = Manager::global().map_err(raised)?.open(&options).await.map_err(raised)?;
            let queries = Queries::new(stream.to_ref());
            let inner =
                Inner { stream, waiters: Arc::default(), requested: None, grant: None, rate: None };
            Ok((Self(Arc::new(Open::new(inner))), queries))
        }))
    }

    fn mtu(&self) -> PyResult<u32> {
        self.0.with(|inner| Ok(inner.stream.mtu()))
    }

    fn grant(&self, packets: u32) -> Operation {
        self.wait(0, move |inner| {
            loop {
                if inner.requested.is_none() {
                    inner.stream.request(packets).map_err(raised)?;
                    inner.requested = Some(packets);
                }
                inner.take_events();
                let Some(grant) = inner.grant.take() else { return Ok(None) };
                if inner.requested.take() > Some(packets) {
                    inner.stream.notify(0);
                } else if !grant.time_left().is_zero() {
                    return Ok(Some((grant.bytes, grant.time_left().as_secs_f64())));
                }
            }
        })
    }

    fn thresh(&self, down: f32, up: f32) -> PyResult<()> {
        let thresholds = Thresholds::new(down, up, 0.0, f32::INFINITY).map_err(invalid)?;
        self.change(|stream| stream.thresh(thresholds))
    }

    fn rate(&self) -> Operation {
        self.wait(1, |inner| {
            inner.take_events();
            Ok(inner.rate.take().map(queries::fields))
        })
    }

    fn notify(&self, sent: u32) -> PyResult<()> {
        self.change(|stream| stream.notify(sent))
    }

    fn update(&self, received: u32, lost: u32, mode: u8, rtt_ns: Option<u64>) -> PyResult<()> {
        let mode = LossMode::from_bits(mode).map_err(invalid)?;
        let feedback = Feedback::new(received, lost, mode, rtt_ns.map(Duration::from_nanos));
        self.0.with(|inner| inner.stream.update(&feedback).map_err(raised))
    }

    fn set_policy(&self, weight: u32, priority: u32) -> PyResult<()> {
        let policy = Policy::new(weight, priority).map_err(invalid)?;
        self.change(|stream| stream.set_policy(policy))
    }

    fn set_flow(&self, is_tcp: bool, ports: [u16; 2]) -> PyResult<()> {
        let flow = Flow::new(if is_tcp { Protocol::Tcp } else { Protocol::Udp }, ports);
        self.0.with(|inner| inner.stream.set_flow(flow).map_err(raised))
    }

    fn close(&self) {
        self.0.close();
    }
}

impl Stream {
    fn change(&self, call: impl FnOnce(&falcon_host::Stream)) -> PyResult<()> {
        self.0.with(|inner| {
            call(&inner.stream);
            Ok(())
        })
    }

    fn wait<T: for<'py> IntoPyObject<'py> + Send + 'static>(
        &self,
        waiter: usize,
        take: impl Fn(&mut Inner) -> PyResult<Option<T>> + Send + 'static,
    ) -> Operation {
        let open = self.0.clone();
        Operation::new(poll_fn(move |cx| {
            let taken = open.with(|inner| {
                lock(&inner.waiters.0)[waiter] = Some(cx.waker().clone());
                take(inner)
            });
            taken.transpose().map_or(Poll::Pending, Poll::Ready)
        }))
    }
}

impl Inner {
    fn take_events(&mut self) {
        let waker = Waker::from(self.waiters.clone());
        while let Poll::Ready(event) = self.stream.poll_event(&mut Context::from_waker(&waker)) {
            match event {
                Event::Grant(grant) => self.grant = Some(grant),
                Event::Rate(rate) => self.rate = Some(rate),
                _ => {}
            }
        }
    }
}

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        // They stay, since the task that is being polled may find nothing for itself.
        lock(&self.0).iter().flatten().for_each(Waker::wake_by_ref);
    }
}
