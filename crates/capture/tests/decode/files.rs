//! Captures, written byte by byte.

use std::io::Write;

pub(crate) const ETHERNET: u16 = 1;
pub(crate) const RAW: u16 = 101;
/// Of every packet, where the clock can show it: 2023-11-14 22:13:20.25.
pub(crate) const SECONDS: u64 = 1_700_000_000;

/// Bytes in one order.
pub(crate) struct Writer {
    pub(crate) bytes: Vec<u8>,
    is_big_endian: bool,
}

impl Writer {
    pub(crate) fn pcap(is_big_endian: bool, magic: u32, link_type: u32) -> Self {
        let mut file = Self { bytes: Vec::new(), is_big_endian };
        file.put(&[(magic.into(), 4), (2, 2), (4, 2), (0, 8), (262_144, 4), (link_type.into(), 4)]);
        file
    }

    /// A packet of `length` bytes, of which the capture has `kept`.
    pub(crate) fn record(&mut self, fraction: u64, kept: &[u8], length: usize) {
        self.put(&[(SECONDS, 4), (fraction, 4), (kept.len() as u64, 4), (length as u64, 4)]);
        self.bytes.extend(kept);
    }

    pub(crate) fn pcapng(is_big_endian: bool) -> Self {
        let mut file = Self { bytes: Vec::new(), is_big_endian };
        file.block(0x0a0d_0d0a, &[(0x1a2b_3c4d, 4), (1, 2), (0, 2), (u64::MAX, 8)], &[]);
        file
    }

    pub(crate) fn interface(&mut self, link_type: u16, options: &[(u16, &[u8])]) {
        let mut list = Self { bytes: Vec::new(), ..*self };
        for &(code, value) in options {
            list.put(&[(code.into(), 2), (value.len() as u64, 2)]);
            list.bytes.extend(value);
            list.bytes.resize(list.bytes.len().next_multiple_of(4), 0);
        }
        self.block(1, &[(link_type.into(), 2), (0, 2), (0, 4)], &list.bytes);
    }

    pub(crate) fn packet(&mut self, interface: u64, ticks: u64, frame: &[u8]) {
        let len = frame.len() as u64;
        self.block(6, &[(interface, 4), (ticks >> 32, 4), (ticks, 4), (len, 4), (len, 4)], frame);
    }

    pub(crate) fn block(&mut self, block_type: u64, numbers: &[(u64, usize)], data: &[u8]) {
        let padded = data.len().next_multiple_of(4);
        let len = (12 + numbers.iter().map(|number| number.1).sum::<usize>() + padded) as u64;
        self.put(&[(block_type, 4), (len, 4)]);
        self.put(numbers);
        self.bytes.extend([data, &[0; 3][..padded - data.len()]].concat());
        self.put(&[(len, 4)]);
    }

    /// Numbers, each with its length.
    fn put(&mut self, numbers: &[(u64, usize)]) {
        for &(number, len) in numbers {
            match self.is_big_endian {
                true => self.bytes.extend(&number.to_be_bytes()[8 - len..]),
                false => self.bytes.extend(&number.to_le_bytes()[..len]),
            }
        }
    }
}

pub(crate) fn pcap(link_type: u16, frames: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut file = Writer::pcap(false, 0xa1b2_c3d4, link_type.into());
    frames.iter().for_each(|frame| file.record(250_000, frame.as_ref(), frame.as_ref().len()));
    file.bytes
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut zipper = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipper.write_all(bytes).and_then(|()| zipper.finish()).unwrap()
}

pub(crate) fn ethernet(packet: &[u8]) -> Vec<u8> {
    [&[2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x86, 0xdd], packet].concat()
}
