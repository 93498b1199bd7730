//! The greeting and the frames in which messages travel.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Each side starts with these bytes: a name, then its highest version.
const GREETING: [u8; 10] = *b"FALCONCM\x00\x03";
/// The longest frame that is accepted.
const MAX_FRAME: usize = 1 << 20;

/// One end of a connection. A frame is a 32-bit length, then whole messages. It never blocks.
#[derive(Debug)]
pub(crate) struct Wire {
    pub(crate) socket: UnixStream,
    /// The highest that the other side speaks, or 0 before its greeting.
    pub(crate) version: u16,
    input: Vec<u8>,
    output: Vec<u8>,
    /// Where in `output` the frame that still takes messages starts.
    open_frame: Option<usize>,
}

impl Wire {
    pub(crate) fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let output = GREETING.to_vec();
        Ok(Self { socket, version: 0, input: Vec::new(), output, open_frame: None })
    }

    pub(crate) fn is_greeted(&self) -> bool {
        self.version > 0
    }

    /// The bytes that wait to be written.
    pub(crate) fn backlog(&self) -> usize {
        self.output.len()
    }

    pub(crate) fn push(&mut self, message: &impl Serialize) {
        let open = self.open_frame.filter(|start| self.output.len() - start < FULL_FRAME);
        let start = open.unwrap_or_else(|| {
            self.output.extend([0; 4]);
            self.output.len() - 4
        });
        self.open_frame = Some(start);
        postcard::to_io(message, &mut self.output).expect("a vector has room for any message");
        let len = (self.output.len() - start - 4) as u32;
        self.output[start..start + 4].copy_from_slice(&len.to_be_bytes());
    }

    /// Writes as much as the socket takes.
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        if self.output.is_empty() {
            return Ok(());
        }
        self.open_frame = None;
        // The standard library sends with MSG_NOSIGNAL, so a C program gets no SIGPIPE.
        let written = ignoring_would_block(self.socket.write(&self.output))?;
        self.output.drain(..written.unwrap_or(0));
        Ok(())
    }

    /// Reads once, adds the messages of each whole frame, and says what is wrong with each garbled one.
    /// An error means that the connection is of no more use.
    pub(crate) fn receive(
        &mut self,
        into: &mut Vec<impl DeserializeOwned>,
    ) -> io::Result<Vec<String>> {
        let mut faults = Vec::new();
        let mut chunk = [0; FULL_FRAME];
        let len = ignoring_would_block(self.socket.read(&mut chunk))?;
        if len == Some(0) {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection"));
        }
        self.input.extend(&chunk[..len.unwrap_or(0)]);
        let mut rest = self.input.as_slice();
        if !self.is_greeted() {
            let Some((greeting, after)) = rest.split_first_chunk() else { return Ok(faults) };
            self.version = version_in(greeting)?;
            rest = after;
        }
        while let Some((len, after)) = rest.split_first_chunk() {
            let len = u32::from_be_bytes(*len) as usize;
            if len > MAX_FRAME {
                let fault = format!("a frame of {len} bytes exceeds the limit of {MAX_FRAME}");
                return Err(io::Error::other(fault));
            }
            let Some((frame, after)) = after.split_at_checked(len) else { break };
            if let Err(error) = decode(frame, into) {
                faults.push(format!("a frame is garbled: {error}"));
            }
            rest = after;
        }
        self.input.drain(..self.input.len() - rest.len());
        Ok(faults)
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Adds all of a frame's messages, or none.
fn decode<M: DeserializeOwned>(mut frame: &[u8], messages: &mut Vec<M>) -> postcard::Result<()> {
    let before = messages.len();
    while !frame.is_empty() {
        let (message, rest) =
            postcard::take_from_bytes(frame).inspect_err(|_| messages.truncate(before))?;
        messages.push(message);
        frame = rest;
    }
    Ok(())
}

fn version_in(greeting: &[u8; GREETING.len()]) -> io::Result<u16> {
    let [name @ .., high, low] = *greeting;
    match u16::from_be_bytes([high, low]) {
        _ if !GREETING.starts_with(&name) => {
            Err(io::Error::other("it does not speak the manager's protocol"))
        }
        // Both sides speak the lower of their two versions.
        version @ 2.. => Ok(version),
        version => Err(io::Error::other(format!(
            "protocol version {version} is too old; upgrade the client or manager that speaks it"
        ))),
    }
}

fn ignoring_would_block(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result.as_ref().map_err(io::Error::kind) {
        Err(io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(None),
        _ => result.map(Some),
    }
}

/// A frame takes no more messages beyond this length.
const FULL_FRAME: usize = 32 * 1024;
