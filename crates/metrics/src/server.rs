//! The HTTP server, with its limits against slow and hostile clients.

use std::cell::Cell;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{future, io, thread};

use http_body_util::channel::Sender;
use http_body_util::{Channel, Either};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::eventfd::EventFd;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

/// Asks the daemon for the next parts of a page, or without a cursor for the first.
#[derive(Debug)]
pub(crate) struct PartRequest {
    pub(crate) cursor: Option<Cursor>,
    pub(crate) reply: oneshot::Sender<(Vec<u8>, Option<Cursor>)>,
}

/// Where a page goes on.
#[derive(Debug)]
pub(crate) struct Cursor {
    pub(crate) generation: u64,
    pub(crate) part: usize,
    pub(crate) family: &'static str,
}

#[derive(Debug)]
pub(crate) struct Server {
    pub(crate) listener: TcpListener,
    runtime: Runtime,
    service: Service,
}

#[derive(Debug)]
struct Service {
    requests: mpsc::Sender<PartRequest>,
    pending: Arc<EventFd>,
    /// The start of the present second, and the scrapes in it.
    scrapes: Cell<(Instant, u32)>,
}

type Body = Either<String, Channel<Bytes, io::Error>>;

impl Server {
    pub(crate) fn bind(
        address: SocketAddr,
        requests: mpsc::Sender<PartRequest>,
        pending: Arc<EventFd>,
    ) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind(address))?;
        let service = Service { requests, pending, scrapes: Cell::new((Instant::now(), 0)) };
        Ok(Self { listener, runtime, service })
    }

    /// Serves until the process ends.
    pub(crate) fn spawn(self) -> io::Result<()> {
        let Self { listener, runtime, service } = self;
        let serve = move || LocalSet::new().block_on(&runtime, accept(listener, Rc::new(service)));
        thread::Builder::new().name("metrics".into()).spawn(serve).map(drop)
    }
}

async fn accept(listener: TcpListener, service: Rc<Service>) {
    // Oldest first, each with whether its page is being sent.
    let mut clients: Vec<(JoinHandle<_>, Rc<Cell<bool>>)> = Vec::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Without a free descriptor, the connection stays queued and would make this loop spin.
            sleep(SECOND).await;
            continue;
        };
        clients.retain(|(task, _)| !task.is_finished());
        // Evicting the oldest idle client means that nobody can lock Prometheus out by holding slots.
        if clients.len() >= MAX_CLIENTS {
            let idle = clients.iter().position(|(_, is_scraping)| !is_scraping.get());
            let (task, _) = clients.remove(idle.unwrap_or(0));
            task.abort();
            let _ = task.await;
        }
        let is_scraping = Rc::default();
        let connection = service.clone().serve(socket, Rc::clone(&is_scraping));
        clients.push((spawn_local(timeout(CONNECTION_TIMEOUT, connection)), is_scraping));
    }
}

impl Service {
    async fn serve(self: Rc<Self>, mut socket: TcpStream, is_scraping: Rc<Cell<bool>>) {
        let respond = hyper::service::service_fn(|request| {
            let response = self.respond(&request);
            is_scraping.set(response.status().is_success());
            future::ready(Ok::<_, Infallible>(response))
        });
        let outcome = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .max_header_size(MAX_REQUEST_BYTES)
            .max_headers(MAX_HEADERS)
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(&mut socket), respond)
            .await;
        is_scraping.set(false);
        if outcome.is_err_and(|error| !error.is_parse()) {
            return;
        }
        // Closing with unread input would reset the connection, and could discard the response.
        for _ in 0..MAX_DRAINING_READS {
            let read = socket.readable().await.and_then(|()| socket.try_read(&mut [0; 4096]));
            if matches!(read, Ok(0)) {
                break;
            }
        }
    }

    fn respond(self: &Rc<Self>, request: &Request<Incoming>) -> Response<Body> {
        let refusal = |status, text| (status, Either::Left(format!("{text}\n")));
        let (status, body) = if ![Method::GET, Method::HEAD].contains(request.method()) {
            refusal(StatusCode::METHOD_NOT_ALLOWED, "Use GET.")
        } else if request.uri().path() != "/metrics" {
            refusal(StatusCode::NOT_FOUND, "The metrics are at /metrics.")
        } else if !self.admits_scrape() {
            refusal(StatusCode::TOO_MANY_REQUESTS, "There were too many scrapes this second.")
        } else {
            let (mut sender, body) = Channel::new(1);
            let service = self.clone();
            spawn_local(async move {
                // An aborted body lacks its last chunk, so the client can tell that it is incomplete.
                if service.send_page(&mut sender).await.is_none() {
                    sender.abort(io::ErrorKind::ConnectionAborted.into());
                }
            });
            (StatusCode::OK, Either::Right(body))
        };
        Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
            .header(header::ALLOW, "GET, HEAD")
            .body(body)
            .expect("these headers are valid")
    }

    fn admits_scrape(&self) -> bool {
        let current = Some(self.scrapes.get()).filter(|(start, _)| start.elapsed() < SECOND);
        let (start, count) = current.unwrap_or((Instant::now(), 0));
        self.scrapes.set((start, count + 1));
        count < MAX_SCRAPES_PER_SEC
    }

    async fn send_page(&self, body: &mut Sender<Bytes, io::Error>) -> Option<()> {
        let mut cursor = None;
        loop {
            let (reply, parts) = oneshot::channel();
            self.requests.send(PartRequest { cursor, reply }).ok()?;
            self.pending.write(1).ok()?;
            let (text, next) = parts.await.ok()?;
            body.send_data(text.into()).await.ok()?;
            let Some(next) = next else { return Some(()) };
            cursor = Some(next);
        }
    }
}

const MAX_CLIENTS: usize = 16;
const MAX_SCRAPES_PER_SEC: u32 = 10;
const MAX_REQUEST_BYTES: usize = 8192;
const MAX_HEADERS: usize = 64;
const MAX_DRAINING_READS: usize = 16;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);
const SECOND: Duration = Duration::from_secs(1);
