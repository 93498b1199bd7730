//! Congestion-controlled UDP. Pacing and feedback run on a thread of their own, whatever Python is doing.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, OnceLock};

use falcon_host::{Manager, udp};
use falcon_runtime::fork::PerProcess;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Mutex;

use super::{Open, Operation, Options, Queries, address, raised};
use crate::error::invalid;

#[pyclass(frozen)]
pub(crate) struct Sender(Open<(Arc<Mutex<udp::Sender>>, udp::Monitor)>);

#[pyclass(frozen)]
pub(crate) struct Receiver(Open<Arc<Mutex<udp::Receiver>>>);

#[pymethods]
impl Sender {
    /// Its value is the sender and its queries.
    #[staticmethod]
    fn connect(options: Options, port: u16) -> PyResult<Operation> {
        let (options, runtime) = (options.check()?, runtime()?);
        Ok(Operation::new(async move {
            let manager = Manager::global().map_err(raised)?;
            let mut connect = pin!(udp::Sender::connect(&manager, &options, port));
            let within_runtime = poll_fn(|cx| {
                let _entered = runtime.enter();
                connect.as_mut().poll(cx)
            });
            let sender = within_runtime.await.map_err(raised)?;
            let (queries, monitor) = (Queries::new(sender.stream().clone()), sender.monitor());
            Ok((Self(Open::new((Arc::new(Mutex::new(sender)), monitor))), queries))
        }))
    }

    fn send(&self, payload: &[u8]) -> PyResult<Operation> {
        let (sender, payload) = (self.0.with(|open| Ok(open.0.clone()))?, payload.to_vec());
        Ok(Operation::new(async move {
            sender.lock().await.send(&payload).await.map_err(|error| match error.kind() {
                std::io::ErrorKind::InvalidInput => invalid(error),
                _ => error.into(),
            })
        }))
    }

    fn flush(&self) -> PyResult<Operation> {
        let sender = self.0.with(|open| Ok(open.0.clone()))?;
        Ok(Operation::new(async move { Ok(sender.lock().await.flush().await?) }))
    }

    fn max_payload(&self) -> PyResult<usize> {
        self.0.with(|open| Ok(open.1.max_payload()))
    }

    fn stats(&self) -> PyResult<(u64, u64, u64, u64, u64, Option<f64>)> {
        let stats = self.0.with(|open| Ok(open.1.stats()))?;
        Ok((
            stats.sent_packets,
            stats.delivered_packets,
            stats.delivered_bytes,
            stats.lost_packets,
            stats.marked_packets,
            stats.srtt.map(|srtt| srtt.as_secs_f64()),
        ))
    }

    fn close(&self) {
        self.0.close();
    }
}

#[pymethods]
impl Receiver {
    #[new]
    fn bind(host: &str, port: u16) -> PyResult<Self> {
        let _entered = runtime()?.enter();
        let receiver = udp::Receiver::bind((address(host)?, port).into())?;
        Ok(Self(Open::new(Arc::new(Mutex::new(receiver)))))
    }

    /// It fails while a task is in `recv`.
    fn address(&self) -> PyResult<(String, u16)> {
        self.0.with(|receiver| Ok(ends(receiver.try_lock().map_err(invalid)?.local_addr()?)))
    }

    fn recv(&self) -> PyResult<Operation> {
        let receiver = self.0.with(|receiver| Ok(receiver.clone()))?;
        Ok(Operation::new(async move {
            let mut receiver = receiver.lock().await;
            let (payload, from) = receiver.recv().await?;
            Ok((payload.to_vec(), ends(from)))
        }))
    }

    fn close(&self) {
        self.0.close();
    }
}

fn ends(address: SocketAddr) -> (String, u16) {
    (address.ip().to_canonical().to_string(), address.port())
}

fn runtime() -> std::io::Result<&'static Runtime> {
    static RUNTIME: PerProcess<OnceLock<Runtime>> = PerProcess::new();
    let runtime = RUNTIME.get_or_init(|_| OnceLock::new());
    if let Some(known) = runtime.get() {
        return Ok(known);
    }
    let new = Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("falcon-udp")
        .enable_all()
        .build()?;
    Ok(runtime.get_or_init(|| new))
}
