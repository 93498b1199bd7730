//! An IPv6 packet, header by header, as far as it was captured.

use std::borrow::Cow;
use std::net::Ipv6Addr;

use falcon_wire::follow::DESTINATION_OPTIONS;
use falcon_wire::header::{self, Handling, Header};
use falcon_wire::message;
use falcon_wire::options::Options as OptionList;
use falcon_wire::udp::{self, Udp};
use falcon_wire::{Dscp, Namespace, ipv6, tunnel, udp_trace};
use serde::{Serialize, Serializer};
use serde_with::skip_serializing_none;
use smart_default::SmartDefault;

use super::falcon::{Falcon, Path};
use super::ioam::{self, Carrier, OtherOption, Trace};
use super::ipv4::{self, Ipv4};
use super::message::{Description, Message};
use super::srh::{Sids, Srh};
use super::{Faults, Kind};
use crate::Options;
use crate::link::{self, Envelope, Link, number};

#[skip_serializing_none]
#[derive(SmartDefault, Serialize)]
pub(crate) struct Ip {
    #[serde(skip)]
    pub(crate) kind: Kind,
    pub(crate) ipv4: Option<Ipv4>,
    #[default(Ipv6Addr::UNSPECIFIED)]
    #[serde(serialize_with = "canonical")]
    pub(crate) source: Ipv6Addr,
    #[default(Ipv6Addr::UNSPECIFIED)]
    #[serde(serialize_with = "canonical")]
    pub(crate) destination: Ipv6Addr,
    #[serde(skip_serializing_if = "Sids::is_empty")]
    pub(crate) destination_sids: Sids,
    /// The same in units of 16 bits, where there is no SRH.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) destination_csids: Vec<u16>,
    pub(crate) dscp: u8,
    pub(crate) ecn: u8,
    pub(crate) flow_label: u32,
    pub(crate) hop_limit: u8,
    pub(crate) falcon: Option<Falcon>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) traces: Vec<Trace>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) ioam_options: Vec<OtherOption>,
    pub(crate) srh: Option<Srh>,
    pub(crate) payload: Option<Payload>,
    pub(crate) path: Option<Path>,
    pub(crate) message: Option<Message>,
    pub(crate) inner: Option<Box<Ip>>,
}

/// What follows the extension headers.
#[derive(Serialize)]
pub(crate) struct Payload {
    pub(crate) protocol: u8,
    pub(crate) bytes: usize,
    pub(crate) source_port: Option<u16>,
    pub(crate) destination_port: Option<u16>,
    pub(crate) checksum_ok: Option<bool>,
}

/// The state of parsing one packet's headers.
struct Walk<'a> {
    options: &'a Options,
    faults: &'a mut Faults,
    /// The captured bytes that no header has taken yet, and how many more the packet had.
    rest: &'a [u8],
    missing: usize,
    /// What a checksum covers, unless a fragment or another routing header hides that.
    final_destination: Option<Ipv6Addr>,
}

/// `depth` counts the tunnels around it.
pub(super) fn read(
    bytes: &[u8],
    options: &Options,
    faults: &mut Faults,
    depth: usize,
) -> Option<Ip> {
    let is_swapped = tunnel::is_swapped(bytes, options.namespace);
    let mut bytes = Cow::Borrowed(bytes);
    if is_swapped {
        tunnel::restore(bytes.to_mut(), options.namespace);
    }
    let Some(after) = bytes.get(ipv6::HEADER_LEN..) else {
        faults.ends_in("IPv6 header");
        return None;
    };
    let fixed = faults.keep(ipv6::Header::parse(&bytes))?;
    // A jumbogram has no length here, nor has a batch that is still to be segmented.
    let len = if fixed.payload_len == 0 { after.len() } else { fixed.payload_len.into() };
    let missing = len.saturating_sub(after.len());
    if missing > 0 && !faults.is_snapped {
        faults.add(format_args!("the IPv6 header counts {missing} bytes more than there are"));
    }
    faults.is_snapped &= missing > 0 || fixed.payload_len == 0;
    let mut ip = Ip::new(&fixed, options);
    let rest = &after[..len - missing];
    let final_destination = Some(fixed.destination);
    let mut walk = Walk { options, faults, rest, missing, final_destination };
    if let Some(protocol) = walk.extensions(&mut ip, fixed.next_header) {
        walk.payload(&mut ip, protocol, depth);
    }
    if let Some(falcon) = ip.falcon.as_mut().filter(|_| missing == 0) {
        falcon.verify_seal(&bytes, &options.keys);
    }
    if ip.kind <= Kind::Csid && !ip.destination_sids.is_empty() {
        ip.kind = Kind::Csid;
        let after_block = fixed.destination.segments().into_iter().skip(2);
        ip.destination_csids = after_block.take_while(|&csid| csid != 0).collect();
    }
    if let Some(srh) = ip.srh.as_mut().filter(|_| is_swapped) {
        srh.tag = tunnel::SWAPPED_TAG;
        srh.swapped = true;
    }
    Some(ip)
}

impl Ip {
    fn new(fixed: &ipv6::Header, options: &Options) -> Self {
        Self {
            source: fixed.source,
            destination: fixed.destination,
            destination_sids: Sids::of(fixed.destination, options.block),
            dscp: Dscp::of_traffic_class(fixed.traffic_class).value(),
            ecn: fixed.traffic_class & 3,
            flow_label: fixed.flow_label,
            hop_limit: fixed.hop_limit,
            ..Self::default()
        }
    }

    fn is_at_least(&mut self, kind: Kind) {
        self.kind = self.kind.max(kind);
    }
}

impl<'a> Walk<'a> {
    /// Gives the protocol that follows them, unless the bytes end first.
    fn extensions(&mut self, ip: &mut Ip, mut next: u8) -> Option<u8> {
        for index in 0..MAX_HEADERS {
            let units = self.rest.get(1).map_or(0, |&units| usize::from(units));
            let (part, len) = match next {
                ipv6::HOP_BY_HOP if index == 0 => ("Hop-by-Hop header", 8 * (units + 1)),
                DESTINATION_OPTIONS => ("Destination Options", 8 * (units + 1)),
                ipv6::ROUTING => ("Routing header", 8 * (units + 1)),
                FRAGMENT => ("Fragment header", 8),
                AUTHENTICATION => ("Authentication header", 4 * (units + 2)),
                _ => break,
            };
            let (bytes, rest) = self.rest.split_at(len.min(self.rest.len()));
            let is_whole = bytes.len() == len;
            match next {
                ipv6::HOP_BY_HOP => self.hop_by_hop(ip, bytes, is_whole),
                DESTINATION_OPTIONS => self.each_option(ip, bytes, is_whole, Carrier::Destination),
                ipv6::ROUTING => self.routing(ip, bytes, is_whole),
                FRAGMENT => self.final_destination = None,
                _ => {}
            }
            if !is_whole {
                self.faults.ends_in(part);
                return None;
            }
            let is_later_fragment = next == FRAGMENT && number(&bytes[2..4]) >> 3 != 0;
            next = bytes[0];
            self.rest = rest;
            if is_later_fragment {
                return Some(FRAGMENT);
            }
        }
        Some(next)
    }

    fn hop_by_hop(&mut self, ip: &mut Ip, bytes: &[u8], is_whole: bool) {
        let [_, _, header::OPTION_TYPE, 2..=255, high, low, ..] = *bytes else {
            return self.each_option(ip, bytes, is_whole, Carrier::HopByHop);
        };
        let is_claimed = u16::from_be_bytes([high, low]) == self.options.namespace.0;
        let checked = Header::new(bytes);
        ip.falcon = match &checked {
            Ok(header) => Some(Falcon::of_header(header, bytes)),
            Err(_) if is_whole && !is_claimed => None,
            Err(_) => header::peek(bytes).ok().map(|(kind, request)| Falcon::new(kind, &request)),
        };
        let unread = if is_claimed { Kind::Falcon } else { Kind::Other };
        ip.is_at_least(ip.falcon.as_ref().map_or(unread, |falcon| falcon.kind));
        self.each_option(ip, bytes, is_whole, Carrier::HopByHop);
        match (checked, ip.traces.first_mut()) {
            (Ok(header), Some(trace)) if header.kind() == header::Kind::Probe => {
                trace.mark(&header)
            }
            (Err(error), _) if is_whole && is_claimed => self.faults.add(error),
            _ => {}
        }
    }

    fn each_option(&mut self, ip: &mut Ip, bytes: &[u8], is_whole: bool, carrier: Carrier) {
        if !is_whole && ioam::starts_options(bytes) {
            ip.is_at_least(Kind::Ioam);
        }
        for option in OptionList::new(bytes) {
            match (option, &mut ip.falcon) {
                (Ok(option), _) if ioam::OPTION_TYPES.contains(&option[0]) => {
                    ip.is_at_least(Kind::Ioam);
                    ioam::read(option, carrier, &mut ip.traces, &mut ip.ioam_options, self.faults);
                }
                (Ok(&[FOLLOWING, 4, a, b, c, d]), Some(falcon)) => {
                    falcon.own_ports = Some([[a, b], [c, d]].map(u16::from_be_bytes));
                }
                (Err(error), _) if is_whole => self.faults.add(error),
                _ => {}
            }
        }
    }

    fn routing(&mut self, ip: &mut Ip, bytes: &[u8], is_whole: bool) {
        self.final_destination = None;
        if bytes.get(2) != Some(&falcon_wire::srh::ROUTING_TYPE) {
            return;
        }
        ip.is_at_least(Kind::Srh);
        if is_whole && let Some(srh) = self.faults.keep(falcon_wire::srh::Srh::new(bytes)) {
            self.final_destination = Some(srh.final_segment());
            ip.srh.get_or_insert(Srh::new(&srh, self.options.block, self.faults));
        }
    }

    fn payload(&mut self, ip: &mut Ip, protocol: u8, depth: usize) {
        let ports = self.rest.get(..4).filter(|_| [TCP, ipv6::UDP].contains(&protocol));
        let port = |at: usize| ports.map(|ports| number(&ports[at..at + 2]) as u16);
        // Summing the bulk of a capture would take longer than all else.
        let is_summed = protocol == ipv6::UDP && self.missing == 0 && ip.kind != Kind::Other;
        let destination = self.final_destination.filter(|_| is_summed);
        ip.payload = Some(Payload {
            protocol,
            bytes: self.rest.len() + self.missing,
            source_port: port(0),
            destination_port: port(2),
            checksum_ok: destination.map(|to| Udp::parse(self.rest, ip.source, to).is_ok()),
        });
        let tunnelled = match protocol {
            ipv6::UDP
                if ip.falcon.as_ref().is_some_and(|it| it.handling.has(Handling::MESSAGE.0)) =>
            {
                self.message(ip)
            }
            ipv6::UDP if ip.kind == Kind::Return => return self.path_record(ip),
            IPV4_IN_IPV6 => Some((link::IPV4, self.rest)),
            IPV6_IN_IPV6 => Some((link::IPV6, self.rest)),
            ETHERNET => Link::Ethernet.open(self.rest, &mut Envelope::default()),
            _ => None,
        };
        if let Some((version @ (link::IPV4 | link::IPV6), bytes)) =
            tunnelled.filter(|_| depth < MAX_TUNNELS)
        {
            let read = if version == link::IPV4 { ipv4::read } else { read };
            ip.inner = read(bytes, self.options, self.faults, depth + 1).map(Box::new);
            ip.is_at_least(ip.inner.as_ref().map_or(Kind::Other, |inner| inner.kind));
        }
    }

    /// Gives the reply in it, if it has one.
    fn message(&mut self, ip: &mut Ip) -> Option<(u16, &'a [u8])> {
        match message::Message::parse(self.rest.get(udp::HEADER_LEN..).unwrap_or_default()) {
            Ok(message::Message::Relayed { arrived_ns, reply }) => {
                ip.message = Some(Message::Relayed { arrived_ns });
                return Some((link::IPV6, reply));
            }
            Ok(message::Message::Description(node)) => {
                ip.message = Some(Message::Description(Description::of(&node)))
            }
            Err(falcon_wire::Error::Truncated { .. }) => self.faults.ends_in("message"),
            Err(error) => self.faults.add(error),
        }
        None
    }

    fn path_record(&mut self, ip: &mut Ip) {
        let Some(falcon) = &ip.falcon else { return };
        let namespace = Namespace(falcon.namespace);
        let is_snapped = self.faults.is_snapped;
        let payload = self.rest.get(udp::HEADER_LEN..).unwrap_or_default();
        match Path::read(payload, namespace, self.missing) {
            Ok(path) => ip.path = Some(path),
            Err(falcon_wire::Error::Truncated { .. }) => return self.faults.ends_in("path record"),
            Err(error) => return self.faults.add(error),
        }
        for trace in udp_trace::traces(payload, namespace) {
            match trace {
                Ok(trace) => ip.traces.push(Trace::new(&trace, Carrier::Udp, self.faults)),
                Err(_) if is_snapped => self.faults.ends_in("traces in UDP"),
                Err(error) => self.faults.add(error),
            }
        }
    }
}

fn canonical<S: Serializer>(address: &Ipv6Addr, serializer: S) -> Result<S::Ok, S::Error> {
    address.to_canonical().serialize(serializer)
}

const MAX_HEADERS: usize = 16;
const MAX_TUNNELS: usize = 4;

/// The option of a probe that looks like a packet of another flow.
const FOLLOWING: u8 = 0x5e;

const IPV4_IN_IPV6: u8 = 4;
const TCP: u8 = 6;
const IPV6_IN_IPV6: u8 = 41;
const FRAGMENT: u8 = 44;
const AUTHENTICATION: u8 = 51;
const ETHERNET: u8 = 143;
