//! The receiver role: answer P with a P' that is pinned to P's links.

mod segments;
mod unrecorded;
mod way_back;

use std::net::Ipv6Addr;
use std::num::NonZeroU32;
use std::time::Duration;

use falcon_wire::header::{self, Form, Header, Kind, reading_words};
use falcon_wire::udp::Udp;
use falcon_wire::{
    Block, Datagram, Dscp, Namespace, Packet, follow, ipv6, path_record, srh, udp_trace,
};
use ipnet::Ipv6Net;

use self::way_back::WayBack;
pub use self::way_back::fitting_fields;
use crate::Time;
use crate::rate_limit::RateLimit;
use crate::reasons::reasons;
use crate::sid_table::SidTable;

/// No P' is longer, so every IPv6 link carries it.
pub const MAX_ANSWER_LEN: usize = ipv6::MIN_MTU;

/// Whom a receiver answers, and how.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// The sources that get an answer.
    pub allow: Vec<Ipv6Net>,
    /// The most answers a second, over all sources (F30).
    pub rate: NonZeroU32,
    /// The UDP port that P is sent to.
    pub port: u16,
    /// The class of P', unless P asks for one of `other_return_classes`.
    pub return_class: Dscp,
    /// Further classes that a source may ask for.
    pub other_return_classes: Vec<Dscp>,
    /// The domain's SID block.
    pub block: Block,
    /// The domain's IOAM namespace.
    pub namespace: Namespace,
    /// The domain's further blocks, from which recorded, supplied and provisioned SIDs may come too.
    pub other_blocks: Vec<Ipv6Net>,
    /// The SIDs that are provisioned rather than computed (F8).
    pub table: SidTable,
}

impl Config {
    /// The default [`Self::rate`].
    pub const DEFAULT_RATE: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

    /// Answers these sources, with every other setting at its default.
    pub fn new(allow: Vec<Ipv6Net>) -> Self {
        Self {
            allow,
            rate: Self::DEFAULT_RATE,
            port: falcon_wire::DEFAULT_PORT,
            return_class: Dscp::PRIORITY,
            other_return_classes: Vec::new(),
            block: Block::DEFAULT,
            namespace: Namespace::DEFAULT,
            other_blocks: Vec::new(),
            table: SidTable::default(),
        }
    }

    /// Whether an address may be a SID of P' (F33).
    pub fn is_in_domain(&self, sid: Ipv6Addr) -> bool {
        self.block.sid(sid).is_some() || self.other_blocks.iter().any(|block| block.contains(&sid))
    }
}

/// What the role needs to know of the host on which it runs.
pub trait Host {
    /// Whether this is one of the host's own addresses.
    fn owns(&self, address: Ipv6Addr) -> bool;

    /// How long a P' of this class will wait to leave the host, if that is known.
    fn wait(&mut self, class: Dscp) -> Option<Duration>;

    /// The low 32 bits of its TAI clock in nanoseconds, if it has one (F22).
    fn timestamp_ns(&self) -> Option<u32> {
        None
    }
}

reasons! {
    /// What a receiver made of a packet.
    Outcome {
        /// A P' was built.
        Answered = "answered",
        /// A P' was built, but a full queue or a lost link refused it.
        NotSent = "not_sent",
        /// It is not a P for this host and port.
        NotForUs = "not_for_us",
        /// Its source is in no allowed prefix.
        NotAllowed = "not_allowed",
        /// The rate is used up.
        RateLimited = "rate_limited",
        /// Its source address is not one that a host can have.
        BadSource = "bad_source",
        /// Its entries describe no path that a packet can take.
        BadPath = "bad_path",
        /// A SID of its way back is outside the domain, or cannot be derived from the table.
        BadSid = "bad_sid",
    }
}

/// Builds a P' for each acceptable P.
#[derive(Debug)]
pub struct Receiver {
    config: Config,
    limit: RateLimit,
}

impl Receiver {
    /// A receiver with its whole burst available.
    pub fn new(config: Config) -> Self {
        Self { limit: RateLimit::new(config.rate), config }
    }

    /// Replaces the provisioned table.
    pub fn provision(&mut self, table: SidTable) {
        self.config.table = table;
    }

    /// Writes the P' that answers an IPv6 packet, and gives its length.
    ///
    /// No SID covers the first link back: the caller sends P' to the neighbour that P came from.
    pub fn answer(
        &mut self,
        now: Time,
        packet: &[u8],
        host: &mut impl Host,
        out: &mut [u8; MAX_ANSWER_LEN],
    ) -> Result<usize, Outcome> {
        self.answer_carrying(now, packet, &[], host, out).map(|(len, _)| len)
    }

    /// The same, with `data` such as an acknowledgment at the end of P' (F11). Also says whether the
    /// readings have left room for that.
    pub fn answer_carrying(
        &mut self,
        now: Time,
        packet: &[u8],
        data: &[u8],
        host: &mut impl Host,
        out: &mut [u8; MAX_ANSWER_LEN],
    ) -> Result<(usize, bool), Outcome> {
        let config = &self.config;
        if !header::is_claimed(packet, config.namespace)
            || !host.owns(ipv6::Header::parse(packet)?.destination)
        {
            return Err(Outcome::NotForUs);
        }
        let probe = Packet::parse(packet)?;
        let header = Header::new(probe.hop_by_hop.ok_or(Outcome::NotForUs)?)?;
        let [source_port, own_port] = follow::own_ports(&probe)?;
        let in_transit = probe.srh.is_some_and(|srh| srh.segments_left() > 0);
        if header.kind() != Kind::Probe || own_port != config.port || in_transit {
            return Err(Outcome::NotForUs);
        }
        config.check_source(probe.ip.source)?;
        let way = WayBack::of(&probe, &header, config)?;
        if !self.limit.allow(now) {
            return Err(Outcome::RateLimited);
        }

        let mut request = *header.request();
        if !config.other_return_classes.contains(&request.return_class) {
            request.return_class = config.return_class;
        }
        request.waited += host.wait(request.return_class).unwrap_or_default();
        let words = way.fit(&mut request);
        let mut payload = [0; MAX_ANSWER_LEN];
        let record = if request.form == Form::Aggregate { way.path.digested() } else { way.path };
        let mut len = record.emit(&mut payload)?;
        path_record::stamp(&mut payload, host.timestamp_ns());
        path_record::note_vouched(&mut payload, request.vouched.unwrap_or(0));
        if request.form == Form::InUdp {
            len = udp_trace::emit(
                &mut payload,
                len,
                config.namespace,
                way.nodes,
                reading_words(request.fields),
            )?;
        }
        let header = request.return_header(words);
        let is_copied =
            payload.get_mut(len..len + data.len()).map(|room| room.copy_from_slice(data)).is_some();
        let answer = |len| Datagram {
            source: probe.ip.destination,
            segments: way.segments.as_slice(),
            dscp: request.return_class,
            flow_label: probe.ip.flow_label,
            hop_limit: RETURN_HOP_LIMIT,
            hop_by_hop: header.as_ref(),
            udp: Udp {
                source_port: own_port,
                destination_port: source_port,
                payload: &payload[..len],
            },
        };
        let style = srh::Style {
            is_reduced: way.segments.is_compressed,
            is_oam: request.form == Form::InUdp,
        };
        if is_copied && let Ok(len) = answer(len + data.len()).emit_with(style, out) {
            return Ok((len, true));
        }
        Ok((answer(len).emit_with(style, out)?, false))
    }
}

impl Config {
    /// F33: the last segment is P's source, which must not lead anywhere but to one host.
    fn check_source(&self, source: Ipv6Addr) -> Result<(), Outcome> {
        if source.is_multicast() || source.is_unspecified() || self.is_in_domain(source) {
            return Err(Outcome::BadSource);
        }
        if !self.allow.iter().any(|prefix| prefix.contains(&source)) {
            return Err(Outcome::NotAllowed);
        }
        Ok(())
    }
}

/// The way back across unobserved stretches has no known length.
pub(crate) const RETURN_HOP_LIMIT: u8 = 255;
