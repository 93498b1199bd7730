//! A window on the capture's bytes, unzipped if need be.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

use crate::Error;

pub(crate) struct Input<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl<'a> Input<'a> {
    pub(crate) fn open(mut source: impl Read + 'a) -> Result<Self, Error> {
        let mut magic = Vec::new();
        source.by_ref().take(4).read_to_end(&mut magic).map_err(Error::Read)?;
        let whole = Cursor::new(magic.clone()).chain(source);
        let source: Box<dyn Read> = match magic[..] {
            [] => return Err(Error::Empty),
            [0x28, 0xb5, 0x2f, 0xfd] => return Err(Error::Compressed("zstd")),
            [0xfd, b'7', b'z', b'X'] => return Err(Error::Compressed("xz")),
            [0x04, 0x22, 0x4d, 0x18] => return Err(Error::Compressed("lz4")),
            [b'B', b'Z', b'h', _] => return Err(Error::Compressed("bzip2")),
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(whole)),
            [_, _, _, _] => Box::new(whole),
            _ => return Err(Error::NotACapture),
        };
        Ok(Self { source, buffer: vec![0; WINDOW_BYTES], start: 0, end: 0 })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub(crate) fn consume(&mut self, len: usize) {
        self.start += len;
    }

    /// Takes what one read gives, towards a record of `wanted` bytes. Gives `false` at the end.
    pub(crate) fn read_more(&mut self, wanted: usize) -> io::Result<bool> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.end -= self.start;
        self.start = 0;
        self.buffer.resize(self.buffer.len().max(wanted), 0);
        loop {
            match self.source.read(&mut self.buffer[self.end..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome.inspect(|len| self.end += len).map(|len| len > 0),
            }
        }
    }
}

/// It grows only for a longer record.
const WINDOW_BYTES: usize = 1 << 17;
