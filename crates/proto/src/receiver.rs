//! The receiver role: answer the probe with a reply that is pinned to the probe's links.

mod budget;
mod config;
mod peer;
mod relay;
mod reverse_path;
mod segments;
mod unrecorded;

use std::net::Ipv6Addr;
use std::time::Duration;

use falcon_wire::header::{
    self, Capabilities, Declaration, Form, Handling, Header, Kind, Request, reading_words,
};
use falcon_wire::udp::Udp;
use falcon_wire::{
    Datagram, Dscp, Keys, Packet, follow, ipv6, path_record, seal, srh, tunnel, udp_trace,
};
use siphasher::sip::SipHasher24;

use self::budget::Budget;
pub use self::config::Config;
use self::peer::Peer;
pub use self::relay::describe;
use self::reverse_path::ReversePath;
pub use self::reverse_path::fitting_fields;
use crate::Time;
use crate::address::is_ipv4;
use crate::reasons::reasons;
use crate::sid_table::SidTable;

/// No reply is longer, so every IPv6 link carries it. Over IPv4 that includes its envelope.
pub const MAX_REPLY_LEN: usize = ipv6::MIN_MTU;
/// The amplification limit: no reply is longer than this multiple of its probe (F30).
pub const MAX_AMPLIFICATION: usize = 6;

/// What the role needs to know of the host on which it runs.
pub trait Host {
    /// Whether this is one of the host's own addresses.
    fn owns(&self, address: Ipv6Addr) -> bool;

    /// How long a reply of this class will wait to leave the host, if that is known.
    fn wait(&mut self, class: Dscp) -> Option<Duration>;

    /// The low 32 bits of its TAI clock in nanoseconds, if it has one (F22).
    fn timestamp_ns(&self) -> Option<u32> {
        None
    }

    /// What that clock said as the probe in hand arrived. The host's own delay in answering is no queue
    /// of the path.
    fn arrival_ns(&self) -> Option<u32> {
        self.timestamp_ns()
    }
}

reasons! {
    /// What a receiver made of a packet.
    Outcome {
        /// A reply was built.
        Answered = "answered",
        /// A reply was built, but a full queue or a lost link refused it.
        NotSent = "not_sent",
        /// It is not a probe for this host and port.
        NotForUs = "not_for_us",
        /// Its source is in no allowed prefix.
        NotAllowed = "not_allowed",
        /// The rate is used up.
        RateLimited = "rate_limited",
        /// Its source address is not one that a host can have.
        BadSource = "bad_source",
        /// Its entries describe no path that a packet can take.
        BadPath = "bad_path",
        /// A SID of its reverse path is outside the domain, or cannot be derived from the table.
        BadSid = "bad_sid",
    }
}

/// Builds a reply for each acceptable probe.
#[derive(Debug)]
pub struct Receiver {
    config: Config,
    budget: Budget,
}

impl Receiver {
    /// A receiver with its whole burst available.
    pub fn new(config: Config) -> Self {
        Self { budget: Budget::new(&config), config }
    }

    /// What it is set to do.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Takes on other settings, but for the seed. What sources have used still counts.
    pub fn reconfigure(&mut self, config: Config) {
        self.budget.adapt(&config);
        self.config = Config { seed: self.config.seed, ..config };
    }

    /// Replaces the keys.
    pub fn set_keys(&mut self, keys: Keys) {
        self.config.keys = keys;
    }

    /// Replaces the provisioned table.
    pub fn provision(&mut self, table: SidTable) {
        self.config.table = table;
    }

    /// Writes the reply that answers an IP packet, and gives its length.
    ///
    /// No SID covers the first link back: the caller sends the reply to the neighbour that the
    /// probe came from.
    pub fn answer(
        &mut self,
        now: Time,
        packet: &[u8],
        host: &mut impl Host,
        out: &mut [u8; MAX_REPLY_LEN],
    ) -> Result<usize, Outcome> {
        self.answer_carrying(now, packet, &[], host, out).map(|(len, _)| len)
    }

    /// The same, with `data` such as an acknowledgment at the end of the reply (F11). Also says
    /// whether the readings have left room for that.
    pub fn answer_carrying(
        &mut self,
        now: Time,
        packet: &[u8],
        data: &[u8],
        host: &mut impl Host,
        out: &mut [u8; MAX_REPLY_LEN],
    ) -> Result<(usize, bool), Outcome> {
        let mut opened = [0; MAX_REPLY_LEN];
        let (packet, envelope) = peer::open(packet, self.config.namespace, &mut opened);
        let restored = follow::restore_bare_probe(packet);
        let packet = restored.as_ref().map_or(packet, |restored| restored);
        if !header::is_claimed(packet, self.config.namespace) {
            return Err(Outcome::NotForUs);
        }
        let probe = Packet::parse(packet);
        let ip = ipv6::Header::parse(packet)?;
        let last = probe.as_ref().map_or(ip.destination, Packet::final_destination);
        let [source, destination] = envelope.map_or([ip.source, last], |it| it.ends());
        if !host.owns(destination) || is_ipv4(source) != envelope.is_some() {
            return Err(Outcome::NotForUs);
        }
        let probe = probe?;
        let header = Header::new(probe.hop_by_hop.ok_or(Outcome::NotForUs)?)?;
        let ports = follow::own_ports(&probe)?;
        let in_transit = probe.srh.is_some_and(|srh| srh.segments_left() > 0);
        let is_relayed = header.kind() == Kind::Return && header.relay().is_some();
        // A node answers for any port, and a query is for a node that has not taken it.
        let is_own_port = ports[1] == self.config.port || self.config.node.is_some();
        if header.kind() != Kind::Probe && !is_relayed || !is_own_port || header.query().is_some() {
            return Err(Outcome::NotForUs);
        }
        if in_transit && !is_relayed {
            return Err(Outcome::NotForUs);
        }
        self.config.check_source(source)?;
        let peer = Peer::of(&probe, envelope, ports);
        // Behind a node's own NAT, all sources look alike.
        let payer = if self.config.node.is_some() { probe.ip.source } else { source };
        let account = self.budget.account(payer, &self.config);
        let now = now.as_nanos();
        if is_relayed || header.handling().contains(Handling::REFLECT) {
            if !self.budget.allows(now, account, &self.config) {
                return Err(Outcome::RateLimited);
            }
            let len = match is_relayed {
                true => {
                    relay::pass_on(packet, &header, &peer, host.arrival_ns(), &self.config, out)?
                }
                false => relay::reflect(&probe, &peer, host.timestamp_ns(), &self.config, out)?,
            };
            self.budget.charge(now, account, len, &self.config);
            return Ok((len, false));
        }
        let config = &self.config;
        let [source_port, own_port] = ports;
        let mut reverse = ReversePath::of(&probe, &header, config)?;
        if !self.budget.allows(now, account, config) {
            return Err(Outcome::RateLimited);
        }

        let mut request = *header.request();
        if !config.other_return_classes.contains(&request.return_class) {
            request.return_class = config.return_class;
        }
        request.waited += host.wait(request.return_class).unwrap_or_default();
        request.capabilities = request.capabilities.without(Capabilities::LIMITED);
        let key =
            config.keys.iter().next().filter(|_| request.capabilities.contains(Capabilities::SEAL));
        request.sealed_with = key.map(|key| key.id);
        let probe_len = ipv6::HEADER_LEN + usize::from(probe.ip.payload_len);
        let relay = header.relay();
        let most = MAX_REPLY_LEN - peer.overhead() - relay.map_or(0, |_| relay::OVERHEAD);
        let whole = out;
        let out = &mut whole[..most.min(MAX_AMPLIFICATION * probe_len)];
        // An envelope is addressed to the source anyway.
        if !reverse.needs_locators || envelope.is_some() {
            request.capabilities = request.capabilities.without(Capabilities::DIRECT);
        }
        let handling = Handling::default()
            .with(Handling::ANSWER, config.node.is_some())
            .with(Handling::TRANSLATED, envelope.is_some_and(|it| it.is_translated(packet)));
        let arrivals = (header.arrivals())
            .map(|arrivals| arrivals.completed(reverse.path.routers(), host.arrival_ns()));
        let declaration = header.declaration();
        let extensions = declaration.map_or(0, |_| Declaration::LEN)
            + 8 * (usize::from(relay.is_some()) + usize::from(handling.0 != 0));
        let header = reverse.fit(&mut request, out.len() - extensions).with_handling(handling);
        let header = relay.map_or(header, |relay| header.with_relay(relay));
        let header = (declaration.filter(|_| request.takes_share()))
            .map_or(header, |declaration| header.with_declaration(&declaration));
        let timed = (arrivals.filter(|_| request.form != Form::Aggregate))
            .map(|arrivals| header.with_arrivals(arrivals));

        let mut payload = [0; MAX_REPLY_LEN];
        let len = self.write_payload(&reverse, &request, host.timestamp_ns(), &mut payload)?;
        let is_copied =
            payload.get_mut(len..len + data.len()).map(|room| room.copy_from_slice(data)).is_some();
        let plain = Datagram {
            source: probe.ip.destination,
            segments: reverse.segments.as_slice(),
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
            is_reduced: reverse.segments.is_compressed,
            is_oam: request.form == Form::InUdp,
        };
        // Arrival times and data get only the room that the readings leave.
        let reply = (timed.as_ref())
            .map(|timed| Datagram { hop_by_hop: timed.as_ref(), ..plain })
            .filter(|timed| timed.emit_with(style, out).is_ok())
            .unwrap_or(plain);
        let carrying = |payload| Datagram { udp: Udp { payload, ..reply.udp }, ..reply };
        let (len, has_data) =
            match is_copied.then(|| carrying(&payload[..len + data.len()]).emit_with(style, out)) {
                Some(Ok(len)) => (len, true),
                _ => (reply.emit_with(style, out)?, false),
            };

        self.budget.charge(now, account, len, config);
        if !self.budget.allows(now, account, config) {
            Header::new(&mut out[ipv6::HEADER_LEN..])?.add_notice(Capabilities::LIMITED);
        }
        if let Some(key) = key {
            seal::close(&mut out[..len], &key, reverse.path.hops())?;
        }
        if request.capabilities.contains(Capabilities::DIRECT) {
            tunnel::swap(&mut out[..len], config.namespace, config.block);
        }
        Ok((peer.wrap(whole, len, config.block)?, has_data))
    }

    /// The path record, and any empty traces.
    fn write_payload(
        &self,
        reverse: &ReversePath,
        request: &Request,
        timestamp_ns: Option<u32>,
        payload: &mut [u8],
    ) -> Result<usize, Outcome> {
        let secret = SipHasher24::new_with_key(&self.config.seed);
        let record = match request.form {
            _ if request.capabilities.contains(Capabilities::ANONYMOUS) => {
                reverse.path.disguised(|digest| secret.hash(&digest.to_be_bytes()) as u32)
            }
            Form::Aggregate => reverse.path.digested(),
            _ => reverse.path,
        };
        let len = record.emit(payload)?;
        path_record::stamp(payload, timestamp_ns);
        path_record::note_vouched(payload, request.vouched.unwrap_or(0));
        if request.form != Form::InUdp {
            return Ok(len);
        }
        Ok(udp_trace::emit(
            payload,
            len,
            request.namespace,
            reverse.nodes,
            reading_words(request.fields),
        )?)
    }
}

/// The reverse path across unobserved stretches has no known length.
pub(crate) const RETURN_HOP_LIMIT: u8 = 255;
