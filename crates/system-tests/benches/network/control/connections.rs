//! Many TCP connections from a lab's `sender` to its `receiver`, and the loads that run on them.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::figures::percentile;
use crate::net::Net;

/// The sending end and the receiving end of each.
pub(super) struct Connections(Vec<[TcpStream; 2]>);

/// What bulk transfers did in the measured span.
pub(super) struct Bulk {
    /// Bits a second, by connection.
    rates: Vec<f64>,
    /// Of the first connection, beyond its least.
    queuing_ms: Vec<f64>,
    /// Of all packets, from the start.
    pub(super) retransmitted_percent: f64,
}

impl Connections {
    /// One to each of the receiver's `addresses`.
    pub(super) fn open(net: &Net, control: &str, addresses: &[String]) -> Self {
        Self::between(net, ["sender", "receiver"], control, addresses)
    }

    pub(super) fn between(
        net: &Net,
        [from, to]: [&str; 2],
        control: &str,
        addresses: &[String],
    ) -> Self {
        let listener = net.namespace(to).run(|| TcpListener::bind("[::]:0")).unwrap().unwrap();
        SockRef::from(&listener).listen(4096).unwrap();
        // Its receiver must echo each mark.
        if control == "dctcp" {
            SockRef::from(&listener).set_tcp_congestion(control.as_bytes()).unwrap();
        }
        let port = listener.local_addr().unwrap().port();
        let connect = |address: &String| {
            let peer = SocketAddr::new(address.parse().unwrap(), port);
            let socket =
                Socket::new(Domain::for_address(peer), Type::STREAM.nonblocking(), None).unwrap();
            socket.set_tcp_congestion(control.as_bytes()).unwrap();
            socket.set_tcp_nodelay(true).unwrap();
            let started = socket.connect(&peer.into());
            assert_eq!(started.unwrap_err().raw_os_error(), Some(libc::EINPROGRESS));
            TcpStream::from(socket)
        };
        let mut pairs = Vec::new();
        // Routers hold only so many packets for neighbours that they have yet to find.
        for batch in addresses.chunks(50) {
            let senders: Vec<_> =
                net.namespace(from).run(|| batch.iter().map(connect).collect()).unwrap();
            let mut accepted: Vec<_> = senders.iter().map(|_| listener.accept().unwrap()).collect();
            for sender in senders {
                let own = sender.local_addr().unwrap().port();
                let is_peer = |(stream, from): &(TcpStream, SocketAddr)| {
                    from.port() == own
                        && stream.local_addr().unwrap().ip().to_canonical()
                            == sender.peer_addr().unwrap().ip()
                };
                let receiver = accepted.swap_remove(accepted.iter().position(is_peer).unwrap()).0;
                receiver.set_nonblocking(true).unwrap();
                receiver.set_nodelay(true).unwrap();
                pairs.push([sender, receiver]);
            }
        }
        Self(pairs)
    }

    pub(super) fn joined(all: impl IntoIterator<Item = Self>) -> Self {
        Self(all.into_iter().flat_map(|some| some.0).collect())
    }

    /// Each sends as fast as it may until the end of `measured`.
    pub(super) fn bulk(self, measured: Range<Duration>) -> Bulk {
        let senders: Vec<_> =
            self.0.iter().map(|[sender, _]| sender.try_clone().unwrap()).collect();
        let (bytes, queuing_ms) = runtime().block_on(async {
            let span = Instant::now() + measured.start..Instant::now() + measured.end;
            let mut receivers = JoinSet::new();
            for [mut sender, mut receiver] in self.0.into_iter().map(|pair| pair.map(to_tokio)) {
                tokio::spawn(async move { while sender.write(&PAYLOAD).await.is_ok() {} });
                let span = span.clone();
                receivers.spawn(async move {
                    let (mut buffer, mut total) = (vec![0; PAYLOAD.len()], 0);
                    while let Ok(len) = timeout_at(span.end, receiver.read(&mut buffer)).await
                        && Instant::now() < span.end
                    {
                        total += if span.contains(&Instant::now()) { len.unwrap() } else { 0 };
                    }
                    total
                });
            }
            sleep_until(span.start).await;
            let mut queuing_ms = Vec::new();
            while Instant::now() < span.end {
                let [rtt, least] = [RTT_AT, MIN_RTT_AT].map(|at| info(&senders[0], at));
                queuing_ms.push((rtt - least) / 1e3);
                sleep(Duration::from_millis(2)).await;
            }
            (receivers.join_all().await, queuing_ms)
        });
        let total = |at| senders.iter().map(|sender| info(sender, at)).sum::<f64>();
        let retransmitted_percent = 100.0 * total(RETRANSMITTED_AT) / total(DATA_SEGMENTS_AT);
        senders.iter().for_each(|it| SockRef::from(it).set_linger(Some(Duration::ZERO)).unwrap());
        let seconds = (measured.end - measured.start).as_secs_f64();
        let rates = bytes.into_iter().map(|bytes| 8.0 * bytes as f64 / seconds).collect();
        Bulk { rates, queuing_ms, retransmitted_percent }
    }

    /// Each receiver asks for `size` bytes, and thinks for about `pause` before it asks again. Gives the
    /// milliseconds of the answers that began within `measured`.
    pub(super) fn requests(
        self,
        size: usize,
        pause: Duration,
        measured: Range<Duration>,
    ) -> Vec<f64> {
        runtime().block_on(async {
            let span = Instant::now() + measured.start..Instant::now() + measured.end;
            let mut clients = JoinSet::new();
            for (pair, seed) in self.0.into_iter().zip(0..) {
                let [mut server, mut client] = pair.map(to_tokio);
                tokio::spawn(async move {
                    let answer = vec![0; size];
                    while server.read_u8().await.is_ok() && server.write_all(&answer).await.is_ok()
                    {
                    }
                });
                let span = span.clone();
                clients.spawn(async move {
                    let mut random = fastrand::Rng::with_seed(seed);
                    let (mut answer, mut times) = (vec![0; size], Vec::new());
                    sleep(pause.mul_f64(random.f64())).await;
                    while let began = Instant::now()
                        && began < span.end
                    {
                        client.write_u8(0).await.unwrap();
                        client.read_exact(&mut answer).await.unwrap();
                        times.extend(
                            span.contains(&began).then(|| began.elapsed().as_secs_f64() * 1e3),
                        );
                        sleep(pause.mul_f64(1.0 + 0.2 * random.f64())).await;
                    }
                    times
                });
            }
            clients.join_all().await.concat()
        })
    }
}

impl Bulk {
    /// Of all connections, in bits a second.
    pub(super) fn goodput(&self) -> f64 {
        self.rates.iter().sum()
    }

    pub(super) fn jain(&self) -> f64 {
        let squares: f64 = self.rates.iter().map(|rate| rate * rate).sum();
        self.goodput().powi(2) / squares / self.rates.len() as f64
    }

    /// The connections with under a tenth of the mean.
    pub(super) fn starved(&self) -> f64 {
        let least = self.goodput() / self.rates.len() as f64 / 10.0;
        self.rates.iter().filter(|&&rate| rate < least).count() as f64
    }

    pub(super) fn queuing_ms(&self, percent: usize) -> f64 {
        percentile(self.queuing_ms.clone(), percent)
    }
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn to_tokio(stream: TcpStream) -> tokio::net::TcpStream {
    tokio::net::TcpStream::from_std(stream).unwrap()
}

/// One 32-bit field of `struct tcp_info`.
fn info(socket: &TcpStream, at: usize) -> f64 {
    let (mut info, mut len) = ([0u8; 160], 160);
    // SAFETY: the pointer and the length describe `info`, which outlives the call.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_TCP,
            libc::TCP_INFO,
            info.as_mut_ptr().cast(),
            &mut len,
        )
    };
    assert_eq!(status, 0);
    u32::from_ne_bytes(*info[at..].first_chunk().unwrap()).into()
}

static PAYLOAD: [u8; 1 << 17] = [0; 1 << 17];
const RTT_AT: usize = 68;
const RETRANSMITTED_AT: usize = 100;
const MIN_RTT_AT: usize = 148;
const DATA_SEGMENTS_AT: usize = 156;
