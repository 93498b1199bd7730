//! The frames of pcap and pcapng, from whatever bytes have come so far.

mod pcapng;

use std::borrow::Cow;
use std::time::Duration;

use pcap_file::pcap::{PcapParseError, PcapParser, PcapTsResolution};

use self::pcapng::Section;
use crate::Error;
use crate::link::Link;

/// The longest packet or block. A longer one is taken for damage, as Wireshark takes it.
const MAX_RECORD_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(crate) enum Container {
    #[default]
    Unknown,
    Pcap(PcapParser, Interface),
    PcapNg(Section),
}

pub(crate) enum Step<'a> {
    /// A record of this many bytes, which may be a packet.
    Took(usize, Option<Frame<'a>>),
    /// The next record has at least this many bytes, which is more than there are.
    Needs(usize),
}

pub(crate) struct Frame<'a> {
    pub(crate) time: Option<Duration>,
    pub(crate) interface: &'a Interface,
    /// As it was on the link.
    pub(crate) length: usize,
    pub(crate) bytes: Cow<'a, [u8]>,
}

#[derive(Default)]
pub(crate) struct Interface {
    pub(crate) id: usize,
    pub(crate) name: Option<String>,
    pub(crate) link: Option<Link>,
    /// What only pcapng says of an interface.
    snap_len: usize,
    ticks_per_sec: u64,
    offset_seconds: i64,
}

impl Container {
    pub(crate) fn step<'a>(&'a mut self, bytes: &'a [u8]) -> Result<Step<'a>, Error> {
        match self {
            Self::Unknown => self.begin(bytes),
            Self::Pcap(parser, interface) => pcap_record(parser, interface, bytes),
            Self::PcapNg(section) => section.step(bytes),
        }
    }

    fn begin(&mut self, bytes: &[u8]) -> Result<Step<'static>, Error> {
        match bytes.first_chunk() {
            None => return Ok(Step::Needs(4)),
            Some(&pcapng::SECTION) => {
                *self = Self::PcapNg(Section::default());
                return Ok(Step::Took(0, None));
            }
            Some([0xa1, 0xb2, ..] | [.., 0xb2, 0xa1]) if bytes.len() < PCAP_HEADER_LEN => {
                return Ok(Step::Needs(PCAP_HEADER_LEN));
            }
            Some(_) => {}
        }
        let (_, parser) = PcapParser::new(bytes).map_err(|_| Error::NotACapture)?;
        // The upper bits tell of a frame check sequence.
        let link_type = u32::from(parser.header().datalink) as u16;
        let link = Some(Link::of(link_type).ok_or(Error::LinkType(link_type))?);
        *self = Self::Pcap(parser, Interface { link, ..Interface::default() });
        Ok(Step::Took(PCAP_HEADER_LEN, None))
    }
}

fn pcap_record<'a>(
    parser: &PcapParser,
    interface: &'a Interface,
    bytes: &'a [u8],
) -> Result<Step<'a>, Error> {
    let record = match parser.next_raw_packet(bytes) {
        Ok((_, record)) => record,
        Err(_) if bytes.len() < PCAP_RECORD_LEN => return Ok(Step::Needs(PCAP_RECORD_LEN)),
        Err(PcapParseError::IncompleteBuffer(len, _)) => {
            return Ok(Step::Needs(PCAP_RECORD_LEN + within_limit(len)?));
        }
        Err(error) => return Err(Error::damaged(error.to_string())),
    };
    let fraction = match parser.header().ts_resolution {
        PcapTsResolution::MicroSecond => Duration::from_micros(record.ts_frac.into()),
        PcapTsResolution::NanoSecond => Duration::from_nanos(record.ts_frac.into()),
    };
    let time = Some(Duration::from_secs(record.ts_sec.into()) + fraction);
    let frame = Frame { time, interface, length: record.orig_len as usize, bytes: record.data };
    Ok(Step::Took(PCAP_RECORD_LEN + frame.bytes.len(), Some(frame)))
}

fn within_limit(len: usize) -> Result<usize, Error> {
    if len > MAX_RECORD_BYTES {
        let why = format!("a record claims {len} bytes, past the limit of 16 MiB");
        return Err(Error::damaged(why));
    }
    Ok(len)
}

const PCAP_HEADER_LEN: usize = 24;
const PCAP_RECORD_LEN: usize = 16;
