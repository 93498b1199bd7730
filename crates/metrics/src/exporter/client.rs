//! One connection, which gets one answer.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::epoll::EpollFlags;

use crate::Page;

#[derive(Debug)]
pub(super) struct Client {
    socket: TcpStream,
    deadline: Instant,
    received: Vec<u8>,
    is_answered: bool,
    unsent: Vec<u8>,
    /// Present until its last part has been written.
    scrape: Option<Scrape>,
}

#[derive(Debug, Default)]
struct Scrape {
    page: Page,
    next_part: usize,
    /// Chunks let the reader tell a page that was cut off from a whole one. HTTP/1.0 has none.
    is_chunked: bool,
}

impl Client {
    pub(super) fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            deadline: Instant::now() + TIME_TO_ASK,
            received: Vec::new(),
            is_answered: false,
            unsent: Vec::new(),
            scrape: None,
        })
    }

    pub(super) fn is_scraping(&self) -> bool {
        self.scrape.is_some() || !self.unsent.is_empty()
    }

    pub(super) fn is_overdue(&self) -> bool {
        Instant::now() >= self.deadline
    }

    pub(super) fn interest(&self) -> EpollFlags {
        if self.is_scraping() { EpollFlags::EPOLLOUT } else { EpollFlags::EPOLLIN }
    }

    /// Reads or writes once.
    pub(super) fn advance(
        &mut self,
        may_scrape: impl FnOnce() -> bool,
        write: impl FnMut(usize, &mut Page) -> bool,
    ) -> io::Result<()> {
        let result = if self.is_scraping() { self.send(write) } else { self.receive(may_scrape) };
        result.or_else(|error| match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted => Ok(()),
            _ => Err(error),
        })
    }

    /// It goes on after the answer, since closing with unread input would discard what is unsent.
    fn receive(&mut self, may_scrape: impl FnOnce() -> bool) -> io::Result<()> {
        let mut bytes = [0; LONGEST_REQUEST];
        let room = if self.is_answered { bytes.len() } else { bytes.len() - self.received.len() };
        let len = self.socket.read(&mut bytes[..room])?;
        self.received.extend(&bytes[..len]);
        if len == 0 || self.received.len() > MOST_READ {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if !self.is_answered {
            self.answer(may_scrape);
        }
        Ok(())
    }

    /// Does nothing while the request is incomplete.
    fn answer(&mut self, may_scrape: impl FnOnce() -> bool) {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let parsed = request.parse(&self.received).map(|status| status.is_complete());
        let path = request.path.and_then(|target| target.split('?').next());
        let refusal = match (parsed, request.method, path) {
            (Ok(false), ..) if self.received.len() < LONGEST_REQUEST => return,
            (Ok(false) | Err(httparse::Error::TooManyHeaders), ..) => {
                Some(("431 Request Header Fields Too Large", "The request is too long."))
            }
            (Err(_), ..) => Some(("400 Bad Request", "This port speaks plain HTTP/1.")),
            (_, Some("GET" | "HEAD"), Some("/metrics")) => (!may_scrape())
                .then_some(("429 Too Many Requests", "There were too many scrapes this second.")),
            (_, Some("GET" | "HEAD"), _) => Some(("404 Not Found", "The metrics are at /metrics.")),
            _ => Some(("405 Method Not Allowed", "Use GET.")),
        };
        let (has_body, is_chunked) = (request.method != Some("HEAD"), request.version == Some(1));
        let (status, framing, body) = match refusal {
            Some((status, text)) => {
                (status, format!("Content-Length: {}\r\n", text.len() + 1), format!("{text}\n"))
            }
            None => {
                self.scrape = has_body.then(|| Scrape { is_chunked, ..Scrape::default() });
                let framing = if is_chunked { "Transfer-Encoding: chunked\r\n" } else { "" };
                ("200 OK", framing.to_owned(), String::new())
            }
        };
        let body = if has_body { &body } else { "" };
        self.unsent = format!("HTTP/1.1 {status}\r\n{HEADERS}{framing}\r\n{body}").into();
        (self.is_answered, self.deadline) = (true, Instant::now() + TIME_TO_READ);
    }

    fn send(&mut self, write: impl FnMut(usize, &mut Page) -> bool) -> io::Result<()> {
        if self.unsent.len() < CHUNK {
            self.scrape.take_if(|scrape| !scrape.add_chunk(&mut self.unsent, write));
        }
        let len = self.socket.write(&self.unsent)?;
        self.unsent.drain(..len);
        if self.is_scraping() { Ok(()) } else { self.socket.shutdown(Shutdown::Write) }
    }
}

impl Scrape {
    /// Says whether more follow.
    fn add_chunk(
        &mut self,
        unsent: &mut Vec<u8>,
        mut write: impl FnMut(usize, &mut Page) -> bool,
    ) -> bool {
        let mut has_more = true;
        while has_more && self.page.text.len() < CHUNK {
            has_more = write(self.next_part, &mut self.page);
            self.next_part += 1;
        }
        let text = &mut self.page.text;
        let is_framed = self.is_chunked && !text.is_empty();
        let size = if is_framed { format!("{:x}\r\n", text.len()) } else { String::new() };
        let end = if is_framed { "\r\n" } else { "" };
        let last = if self.is_chunked && !has_more { "0\r\n\r\n" } else { "" };
        for piece in [&size, text.as_str(), end, last] {
            unsent.extend_from_slice(piece.as_bytes());
        }
        text.clear();
        has_more
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

const HEADERS: &str = "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
    X-Content-Type-Options: nosniff\r\nAllow: GET, HEAD\r\nConnection: close\r\n";
const LONGEST_REQUEST: usize = 8192;
const MOST_HEADERS: usize = 64;
const MOST_READ: usize = 4 * LONGEST_REQUEST;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
const TIME_TO_READ: Duration = Duration::from_secs(60);
/// Written in a fraction of a millisecond, for which the daemon does nothing else.
const CHUNK: usize = 128 << 10;
