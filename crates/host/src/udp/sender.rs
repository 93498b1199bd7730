use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use falcon_runtime::clock;

use super::queue::{MAX_QUEUED, Queue, lock};
use super::transmitter::Transmitter;
use super::{InBand, Stats};
use crate::error::cannot;
use crate::{Error, Manager, PathReport, Stream, StreamOptions, StreamRef, Thresholds};

/// Sends datagrams to one [`super::Receiver`], no faster than the manager allows.
///
/// Dropping it discards what is still queued; [`Self::flush`] waits for that first.
#[derive(Debug)]
pub struct Sender {
    queue: Arc<Mutex<Queue>>,
    stream: StreamRef,
    task: tokio::task::AbortHandle,
}

impl Sender {
    /// The most bytes that wait for grants. Then [`Self::send`] waits too.
    pub const QUEUE_BYTES: usize = MAX_QUEUED;

    /// Opens a stream to the receiver on `port` of the options' destination. It must be called within
    /// a tokio runtime, on which it spawns one task.
    pub async fn connect(
        manager: &Manager,
        options: &StreamOptions,
        port: u16,
    ) -> Result<Self, Error> {
        Self::open(manager, options, port, None).await
    }

    /// The same, with FALCON's probe on a sample of the datagrams. It needs IPv6 and CAP_NET_RAW.
    ///
    /// The replies go to [`Self::path`], and in an embedded manager to the stream's controller. The
    /// daemon believes no application's readings, and sends probes of its own.
    pub async fn connect_in_band(
        manager: &Manager,
        options: &StreamOptions,
        port: u16,
        in_band: InBand,
    ) -> Result<Self, Error> {
        Self::open(manager, options, port, Some(in_band)).await
    }

    async fn open(
        manager: &Manager,
        options: &StreamOptions,
        port: u16,
        in_band: Option<InBand>,
    ) -> Result<Self, Error> {
        let receiver = SocketAddr::new(options.destination.to_canonical(), port);
        let stream = match in_band {
            // The daemon would not take its readings.
            Some(_) => Stream::open(manager.clone(), options).await?,
            None => manager.open(options).await?,
        };
        let stream_ref = stream.to_ref();
        stream.thresh(Thresholds::default());
        let queue =
            Arc::new(Mutex::new(Queue { mtu: stream.mtu(), is_settled: true, ..Queue::default() }));
        let mut transmitter =
            Transmitter::new(stream, receiver, options.dscp, in_band, queue.clone())
                .map_err(cannot(format!("send to {receiver}")))?;
        let task =
            tokio::spawn(async move { poll_fn(|cx| transmitter.poll(cx)).await }).abort_handle();
        Ok(Self { queue, stream: stream_ref, task })
    }

    /// The longest payload that the path carries now, with room for any in-band probe. A datagram that
    /// takes some of that room is still sent, but is never a sample.
    pub fn max_payload(&self) -> usize {
        self.monitor().max_payload()
    }

    /// Its stream, for its state, its macroflow and the daemon's readings.
    pub fn stream(&self) -> &StreamRef {
        &self.stream
    }

    /// The latest reply to an in-band probe.
    pub fn path(&self) -> Option<PathReport> {
        self.monitor().path()
    }

    /// Queues one datagram, waiting while the queue is full.
    ///
    /// It fails for a payload that the path does not carry, and once for each error that the network
    /// has reported, such as a port on which nobody listens.
    pub async fn send(&mut self, payload: &[u8]) -> io::Result<()> {
        let has_room = |queue: &Queue| queue.bytes.len() - queue.start < Self::QUEUE_BYTES;
        self.when(has_room, |queue| queue.push(payload)).await
    }

    /// Waits until every datagram has been sent, and has arrived or been taken as lost.
    pub async fn flush(&mut self) -> io::Result<()> {
        self.when(|queue| queue.is_settled, |_| Ok(())).await
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        lock(&self.queue).stats
    }

    /// A handle for reading the counts from another task.
    pub fn monitor(&self) -> Monitor {
        Monitor(self.queue.clone())
    }

    async fn when(
        &self,
        is_ready: impl Fn(&Queue) -> bool,
        act: impl Fn(&mut Queue) -> io::Result<()>,
    ) -> io::Result<()> {
        poll_fn(|cx| {
            let mut queue = lock(&self.queue);
            if let Some(error) = queue.error.take() {
                return Poll::Ready(Err(error));
            }
            if is_ready(&queue) {
                return Poll::Ready(act(&mut queue));
            }
            queue.application = Some(cx.waker().clone());
            Poll::Pending
        })
        .await
    }
}

/// Reads a sender's counts, also after it has been dropped.
#[derive(Debug, Clone)]
pub struct Monitor(Arc<Mutex<Queue>>);

impl Monitor {
    /// As [`Sender::max_payload`].
    pub fn max_payload(&self) -> usize {
        let queue = lock(&self.0);
        queue.max_payload().min(queue.sample_room.unwrap_or(usize::MAX))
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        lock(&self.0).stats
    }

    /// The latest reply to an in-band probe.
    pub fn path(&self) -> Option<PathReport> {
        let queue = lock(&self.0);
        queue.path.as_ref().map(|(report, came)| PathReport::new(report, clock::now() - *came))
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.task.abort();
    }
}
