//! The blocks of pcapng that hold packets and interfaces.
//!
//! ```text
//! | type: 32 | total length: 32 | body, in whole words | total length: 32 |
//! ```
//!
//! `pcap-file` is not used here: it refuses clocks finer than a nanosecond and comments that are not
//! UTF-8, and it keeps every option of every interface.

use std::time::Duration;

use super::{Frame, Interface, Step, within_limit};
use crate::Error;
use crate::link::Link;

/// The type of the block that starts a section, in either byte order.
pub(super) const SECTION: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const MAX_INTERFACES: usize = 4096;
const MAX_NAME_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Section {
    is_big_endian: bool,
    interfaces: Vec<Interface>,
}

impl Section {
    pub(super) fn step<'a>(&'a mut self, bytes: &'a [u8]) -> Result<Step<'a>, Error> {
        let Some(head) = bytes.get(..FRAMING_LEN) else { return Ok(Step::Needs(FRAMING_LEN)) };
        if head.starts_with(&SECTION) {
            self.interfaces.clear();
            self.is_big_endian = match head[8..] {
                [0x1a, 0x2b, 0x3c, 0x4d] => true,
                [0x4d, 0x3c, 0x2b, 0x1a] => false,
                _ => return Err(Error::damaged("a section has no byte order")),
            };
        }
        let len = within_limit(self.word(head, 4))?;
        if len < FRAMING_LEN || !len.is_multiple_of(4) {
            return Err(Error::damaged("a block's length is not whole words"));
        }
        let Some(block) = bytes.get(..len) else { return Ok(Step::Needs(len)) };
        if self.word(block, len - 4) != len {
            return Err(Error::damaged("a block's two lengths differ"));
        }
        let body = &block[8..len - 4];
        let frame = match (self.word(head, 0), body.len()) {
            (INTERFACE, 8..) => self.add_interface(body).map(|()| None)?,
            (ENHANCED_PACKET, 20..) => Some(self.packet(self.word(body, 0), body)?),
            (OBSOLETE_PACKET, 20..) => Some(self.packet(self.number(&body[..2]) as usize, body)?),
            (SIMPLE_PACKET, 4..) => Some(self.simple_packet(body)?),
            (INTERFACE | ENHANCED_PACKET | OBSOLETE_PACKET | SIMPLE_PACKET, _) => {
                return Err(Error::damaged("a block is too short for its type"));
            }
            _ => None,
        };
        Ok(Step::Took(len, frame))
    }

    fn add_interface(&mut self, body: &[u8]) -> Result<(), Error> {
        let id = self.interfaces.len();
        let link = Link::of(self.number(&body[..2]) as u16);
        if id == MAX_INTERFACES {
            return Err(Error::damaged(format!("a section has over {MAX_INTERFACES} interfaces")));
        }
        let snap_len = self.word(body, 4);
        let mut new =
            Interface { id, link, snap_len, ticks_per_sec: 1_000_000, ..Interface::default() };
        let mut options = &body[8..];
        while let Some((head, rest)) = options.split_at_checked(4) {
            let len = self.number(&head[2..]) as usize;
            let value =
                rest.get(..len).ok_or_else(|| Error::damaged("an option runs past its block"))?;
            match (self.number(&head[..2]), value) {
                (END_OF_OPTIONS, _) => break,
                (NAME, _) => {
                    let name = String::from_utf8_lossy(&value[..len.min(MAX_NAME_BYTES)]);
                    new.name = Some(name.trim_end_matches('\0').to_owned());
                }
                (RESOLUTION, &[code]) => {
                    let base: u64 = if code & 0x80 == 0 { 10 } else { 2 };
                    new.ticks_per_sec =
                        (base.checked_pow((code & 0x7f).into())).ok_or_else(|| {
                            Error::damaged("an interface's clock is finer than 64 bits")
                        })?;
                }
                (OFFSET, _) if len == 8 => new.offset_seconds = self.number(value) as i64,
                _ => {}
            }
            options = &rest[len.next_multiple_of(4)..];
        }
        self.interfaces.push(new);
        Ok(())
    }

    fn packet<'a>(&'a self, id: usize, body: &'a [u8]) -> Result<Frame<'a>, Error> {
        let interface = self.interface(id)?;
        let bytes = body[20..].get(..self.word(body, 12));
        Ok(Frame {
            time: interface.time(self.number(&body[4..8]) << 32 | self.number(&body[8..12])),
            interface,
            length: self.word(body, 16),
            bytes: bytes.ok_or_else(|| Error::damaged("a packet runs past its block"))?.into(),
        })
    }

    fn simple_packet<'a>(&'a self, body: &'a [u8]) -> Result<Frame<'a>, Error> {
        let interface = self.interface(0)?;
        let length = self.word(body, 0);
        let kept = if interface.snap_len == 0 { length } else { length.min(interface.snap_len) };
        let bytes = body[4..][..kept.min(body.len() - 4)].into();
        Ok(Frame { time: None, interface, length, bytes })
    }

    fn interface(&self, id: usize) -> Result<&Interface, Error> {
        let missing = || Error::damaged(format!("no block describes interface {id}"));
        self.interfaces.get(id).ok_or_else(missing)
    }

    fn word(&self, bytes: &[u8], at: usize) -> usize {
        self.number(&bytes[at..at + 4]) as usize
    }

    fn number(&self, bytes: &[u8]) -> u64 {
        let add = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        if self.is_big_endian { bytes.iter().fold(0, add) } else { bytes.iter().rfold(0, add) }
    }
}

impl Interface {
    /// `None` before 1970.
    fn time(&self, ticks: u64) -> Option<Duration> {
        let seconds = ticks / self.ticks_per_sec;
        let rest = ticks % self.ticks_per_sec;
        let nanos = u128::from(rest) * 1_000_000_000 / u128::from(self.ticks_per_sec);
        Some(Duration::new(seconds.checked_add_signed(self.offset_seconds)?, nanos as u32))
    }
}

const FRAMING_LEN: usize = 12;

const INTERFACE: usize = 1;
const OBSOLETE_PACKET: usize = 2;
const SIMPLE_PACKET: usize = 3;
const ENHANCED_PACKET: usize = 6;

const END_OF_OPTIONS: u64 = 0;
const NAME: u64 = 2;
const RESOLUTION: u64 = 9;
const OFFSET: u64 = 14;
