//! What a client and the daemon say to each other, as `docs/manager-protocol.md` specifies it. An
//! embedded manager is given the same commands, without their encoding.
//!
//! Variants and fields are numbered by their order, so new ones go at the end.

use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use falcon_cm::{Estimate, Feedback, LossMode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::MacroflowStatus;

/// Each side starts with these bytes: a name, then the version.
pub(crate) const GREETING: [u8; 10] = *b"FALCONCM\x00\x01";
/// The longest frame that is accepted.
pub(crate) const MAX_FRAME: usize = 1 << 20;

/// A client's own number for one of its streams, so that it cannot name another client's.
pub(crate) type Handle = u32;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Command {
    /// Answered.
    Open(Handle, Box<Spec>),
    Close(Handle),
    Request(Handle, u32),
    Notify(Handle, u32),
    Update(Handle, Report),
    Thresh(Handle, [f32; 4]),
    SetMtu(Handle, u32),
    /// The weight and the priority.
    SetPolicy(Handle, u32, u32),
    /// Answered.
    Query(Handle),
    /// Answered.
    GetMacroflow(Handle),
    /// Answered.
    SetMacroflow(Handle, Option<u32>),
    Ping,
    Status,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub(crate) destination: IpAddr,
    pub(crate) dscp: u8,
    pub(crate) mtu: u32,
    pub(crate) weight: u32,
    pub(crate) priority: u32,
    pub(crate) controller: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    received: u32,
    lost: u32,
    mode: u8,
    /// Zero for no sample.
    rtt_ns: u64,
    congestion_age_ns: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Notice {
    /// The bytes, and the expiry on the monotonic clock.
    Grant(Handle, u32, u64),
    Rate(Handle, Rate),
    Answer(Handle, Answer),
    /// The stream is gone, and nothing more will come for it: its handle is free again.
    Closed(Handle),
    /// A frame, or a command that has no answer, was refused.
    Fault(String),
    Pong,
    Status(Vec<MacroflowStatus>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Answer {
    Refused(String),
    Macroflow(u32),
    Estimate(Option<Rate>),
}

/// Bits a second, then the round trip and its deviation in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rate(u64, u64, u64);

impl From<Estimate> for Rate {
    fn from(estimate: Estimate) -> Self {
        Self(estimate.rate, estimate.srtt.as_nanos() as u64, estimate.rttdev.as_nanos() as u64)
    }
}

impl From<Rate> for Estimate {
    fn from(Rate(rate, srtt, rttdev): Rate) -> Self {
        Self { rate, srtt: Duration::from_nanos(srtt), rttdev: Duration::from_nanos(rttdev) }
    }
}

impl From<&Feedback> for Report {
    fn from(feedback: &Feedback) -> Self {
        let nanos = |span: Duration| span.as_nanos().try_into().unwrap_or(u64::MAX);
        Self {
            received: feedback.received,
            lost: feedback.lost,
            mode: feedback.mode.bits(),
            rtt_ns: feedback.rtt.map_or(0, nanos),
            congestion_age_ns: feedback.congestion_age.map(nanos),
        }
    }
}

impl Report {
    pub(crate) fn feedback(self) -> Result<Feedback, falcon_cm::Error> {
        let rtt = Some(Duration::from_nanos(self.rtt_ns));
        let mut feedback =
            Feedback::new(self.received, self.lost, LossMode::from_bits(self.mode)?, rtt);
        feedback.congestion_age = self.congestion_age_ns.map(Duration::from_nanos);
        Ok(feedback)
    }
}

/// One end of a connection. A frame is a 32-bit length, then whole messages. It never blocks.
#[derive(Debug)]
pub(crate) struct Wire {
    pub(crate) socket: UnixStream,
    is_greeted: bool,
    input: Vec<u8>,
    output: Vec<u8>,
    /// Where in `output` the frame that still takes messages starts.
    open_frame: Option<usize>,
}

impl Wire {
    pub(crate) fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            is_greeted: false,
            input: Vec::new(),
            output: GREETING.to_vec(),
            open_frame: None,
        })
    }

    pub(crate) fn is_greeted(&self) -> bool {
        self.is_greeted
    }

    /// The bytes that wait to be written.
    pub(crate) fn backlog(&self) -> usize {
        self.output.len()
    }

    pub(crate) fn push(&mut self, message: &impl Serialize) {
        let start = self
            .open_frame
            .filter(|start| self.output.len() - start < FULL_FRAME)
            .unwrap_or_else(|| {
                self.output.extend([0; 4]);
                self.output.len() - 4
            });
        self.open_frame = Some(start);
        postcard::to_extend(message, Appender(&mut self.output))
            .expect("a vector has room for any message");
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

    /// Reads once, and hands over each whole frame: all its messages, or why it is garbled. An error
    /// means that the connection is of no more use.
    pub(crate) fn receive<M: DeserializeOwned>(
        &mut self,
        messages: &mut Vec<M>,
        faults: &mut Vec<String>,
    ) -> io::Result<()> {
        let mut chunk = [0; FULL_FRAME];
        match ignoring_would_block(self.socket.read(&mut chunk))? {
            Some(0) => {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "it closed the connection",
                ));
            }
            len => self.input.extend(&chunk[..len.unwrap_or(0)]),
        }
        let mut rest = self.input.as_slice();
        if !self.is_greeted {
            let Some((greeting, after)) = rest.split_first_chunk() else {
                return Ok(());
            };
            check_greeting(greeting)?;
            (self.is_greeted, rest) = (true, after);
        }
        while let Some((len, after)) = rest.split_first_chunk() {
            let len = u32::from_be_bytes(*len) as usize;
            if len > MAX_FRAME {
                return Err(io::Error::other(format!(
                    "a frame of {len} bytes exceeds the limit of {MAX_FRAME}"
                )));
            }
            let Some((frame, after)) = after.split_at_checked(len) else {
                break;
            };
            faults.extend(
                decode(frame, messages).err().map(|error| format!("a frame is garbled: {error}")),
            );
            rest = after;
        }
        self.input.drain(..self.input.len() - rest.len());
        Ok(())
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

fn check_greeting(greeting: &[u8; GREETING.len()]) -> io::Result<()> {
    let [name @ .., high, low] = *greeting;
    match u16::from_be_bytes([high, low]) {
        _ if !GREETING.starts_with(&name) => {
            Err(io::Error::other("it does not speak the manager's protocol"))
        }
        // A later release also speaks every earlier version.
        1.. => Ok(()),
        version => Err(io::Error::other(format!(
            "it speaks protocol version {version}, and this release speaks 1"
        ))),
    }
}

fn ignoring_would_block(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

struct Appender<'a>(&'a mut Vec<u8>);

impl Extend<u8> for Appender<'_> {
    fn extend<I: IntoIterator<Item = u8>>(&mut self, bytes: I) {
        self.0.extend(bytes);
    }
}

/// A frame takes no more messages beyond this length.
const FULL_FRAME: usize = 32 * 1024;
