//! A packet as text: a line that names it, and an indented line for each thing that it says.

mod falcon;
mod format;
mod message;

use falcon_config::Printable;
use falcon_wire::srh::O_FLAG;

use self::format::{Digits, Shown, put};
use crate::packet::flow_control::FlowControl;
use crate::packet::ioam::{Carrier, Entry, OtherOption, Trace};
use crate::packet::ip::{Ip, Payload};
use crate::packet::srh::{Sids, Srh};
use crate::packet::{Kind, Packet};

pub(crate) fn write(out: &mut Vec<u8>, packet: &Packet<'_>) {
    headline(out, packet);
    if packet.kind != Kind::Other {
        packet.ip.iter().for_each(|ip| headers(out, ip));
        packet.flow_control.iter().for_each(|said| flow_control(out, said));
    }
    if let Some(part) = packet.faults.snapped_in {
        put!(out, "\n  Snapped: the capture kept ", packet.captured, " B, which end in the ", part);
    }
    for problem in &packet.faults.problems {
        put!(out, "\n  Malformed: ", problem.as_str());
    }
    out.push(b'\n');
}

fn headline(out: &mut Vec<u8>, packet: &Packet<'_>) {
    put!(out, packet.number, " ", packet.time, " ");
    match (packet.interface_name, packet.envelope.ifindex) {
        (_, Some(ifindex)) => put!(out, "ifindex ", ifindex, " "),
        (Some(name), _) => put!(out, Shown(Printable(name)), " "),
        _ if packet.interface > 0 => put!(out, "interface ", packet.interface, " "),
        _ => {}
    }
    packet.envelope.direction.iter().for_each(|direction| put!(out, *direction, " "));
    packet.envelope.vlans.iter().for_each(|vlan| put!(out, "VLAN ", *vlan, " "));
    match (&packet.ip, packet.envelope.source_mac) {
        (Some(Ip { ipv4: Some(outer), .. }), _) => {
            put!(out, Shown(outer.source), " > ", Shown(outer.destination), " ")
        }
        (Some(ip), _) => put!(out, ip.source, " > ", ip.destination, " "),
        (None, Some(mac)) => put!(out, Shown(mac), " "),
        (None, None) => {}
    }
    let name = match packet.kind {
        Kind::Other => "other",
        Kind::Csid => "SRv6",
        Kind::Srh => "SRH",
        Kind::Ioam => "IOAM",
        Kind::Falcon => "FALCON",
        Kind::Probe => "P",
        Kind::Return => "P'",
        Kind::Pause => "pause",
        Kind::Pfc => "PFC",
        Kind::Credit => "credit",
        Kind::Backpressure => "backpressure",
    };
    put!(out, name);
    let mut layers = std::iter::successors(packet.ip.as_ref(), |ip| ip.inner.as_deref());
    if let Some(falcon) = layers.find_map(|ip| ip.falcon.as_ref()) {
        put!(out, " seq ", falcon.seq);
    }
    put!(out, ", ", packet.length, " B");
}

fn headers(out: &mut Vec<u8>, ip: &Ip) {
    if let Some(outer) = &ip.ipv4 {
        put!(
            out,
            "\n  IPv4 envelope: ",
            if outer.protocol == 6 { "TCP " } else { "UDP " },
            outer.source_port,
            " > ",
            outer.destination_port
        );
        flag(out, outer.follows_flow, " of a flow");
        outer.displaced.iter().for_each(|&address| put!(out, ", then to ", Shown(address)));
        put!(out, "; within, ", ip.source, " > ", ip.destination);
    }
    put!(out, "\n  IPv6: DSCP ", ip.dscp, ", ECN ", ip.ecn, ", hop limit ", ip.hop_limit);
    put!(out, ", flow label ", Digits(ip.flow_label, 5));
    if ip.kind == Kind::Csid {
        for (index, csid) in ip.destination_csids.iter().enumerate() {
            put!(
                out,
                if index == 0 { ", compressed SIDs " } else { ", " },
                format!("{csid:x}").as_str()
            );
        }
    } else if !ip.destination_sids.is_empty() {
        put!(out, ", to");
        sids(out, ip.destination_sids);
    }
    ip.falcon.iter().for_each(|option| falcon::option(out, option));
    let traces =
        |is_in_udp| ip.traces.iter().filter(move |it| (it.carrier == Carrier::Udp) == is_in_udp);
    traces(false).for_each(|it| trace(out, it));
    ip.ioam_options.iter().for_each(|option| other_option(out, option));
    ip.srh.iter().for_each(|header| srh(out, header));
    ip.payload.iter().for_each(|upper| payload(out, upper));
    ip.path.iter().for_each(|record| falcon::path(out, record));
    ip.message.iter().for_each(|it| message::write(out, it));
    traces(true).for_each(|it| trace(out, it));
    if let Some(inner) = &ip.inner {
        put!(out, "\n  Inside: ", inner.source, " > ", inner.destination);
        headers(out, inner);
    }
}

fn trace(out: &mut Vec<u8>, trace: &Trace) {
    put!(out, if trace.incremental { "\n  Incremental trace" } else { "\n  Trace" });
    match trace.carrier {
        Carrier::HopByHop => {}
        Carrier::Destination => put!(out, " in Destination Options"),
        Carrier::Udp => put!(out, " in UDP"),
    }
    put!(out, ": namespace ", Digits(trace.namespace.into(), 4));
    put!(out, ", type ", Digits(trace.trace_type, 6), ", ");
    count(out, trace.free_words, " free word");
    flag(out, trace.overflow, ", overflowed");
    trace.entries.iter().for_each(|it| entry(out, it, trace.trace_type));
}

fn entry(out: &mut Vec<u8>, entry: &Entry, trace_type: u32) {
    put!(out, "\n    node ", entry.node, ": hop limit ", entry.hop_limit);
    if trace_type & HAS_INTERFACES != 0 {
        put!(out, ", in ", entry.ingress, ", out ", entry.egress);
    }
    entry.further.iter().for_each(|&(name, value)| put!(out, ", ", name, " ", value));
    entry.adjacency.iter().for_each(|adjacency| put!(out, ", adjacency ", *adjacency));
    entry.sid.iter().for_each(|sid| put!(out, ", SID ", *sid));
    entry.address.iter().for_each(|&address| put!(out, ", address ", Shown(address)));
    entry.reading.iter().for_each(|reading| falcon::reading(out, entry.ingress, &reading.0));
    match &entry.snapshot {
        Some(snapshot) if snapshot.schema.is_some() => {
            put!(out, ", schema ", snapshot.schema, ", data ", snapshot.data);
        }
        Some(_) => put!(out, ", empty snapshot"),
        None => {}
    }
}

fn other_option(out: &mut Vec<u8>, option: &OtherOption) {
    match option.option_type {
        2 => put!(out, "\n  IOAM proof of transit"),
        3 => put!(out, "\n  IOAM edge to edge"),
        4 => put!(out, "\n  IOAM direct export"),
        other => put!(out, "\n  IOAM option ", other),
    }
    put!(out, ": namespace ", Digits(option.namespace.into(), 4), ", data ", option.data);
}

fn srh(out: &mut Vec<u8>, srh: &Srh) {
    put!(out, "\n  SRH: ", srh.segments_left, " of ");
    count(out, srh.segments.len(), " segment");
    put!(out, " left");
    match srh.flags {
        0 => {}
        O_FLAG => put!(out, ", O-flag"),
        flags => put!(out, ", flags ", Digits(flags.into(), 2)),
    }
    if srh.tag != 0 {
        put!(out, ", tag ", srh.tag);
    }
    flag(out, srh.swapped, ": on the wire, the destination and the last segment are swapped");
    for segment in &srh.segments {
        put!(out, "\n    ", segment.address);
        sids(out, segment.sids);
    }
    srh.tlvs.iter().for_each(|tlv| put!(out, "\n    TLV ", tlv.tlv_type, ": ", tlv.data));
}

fn sids(out: &mut Vec<u8>, sids: Sids) {
    for (index, sid) in sids.iter().enumerate() {
        put!(out, if index == 0 { " node " } else { ", then node " }, sid.node);
        put!(out, " adjacency ", sid.adjacency);
    }
}

fn payload(out: &mut Vec<u8>, payload: &Payload) {
    match payload.protocol {
        4 => put!(out, "\n  IPv4 in IPv6: "),
        6 => put!(out, "\n  TCP: "),
        17 => put!(out, "\n  UDP: "),
        41 => put!(out, "\n  IPv6 in IPv6: "),
        44 => put!(out, "\n  Fragment: "),
        58 => put!(out, "\n  ICMPv6: "),
        59 => put!(out, "\n  No next header: "),
        143 => put!(out, "\n  Ethernet in IPv6: "),
        other => put!(out, "\n  Protocol ", other, ": "),
    }
    if payload.source_port.is_some() {
        put!(out, payload.source_port, " > ", payload.destination_port, ", ");
    }
    put!(out, payload.bytes, " B");
    flag(out, payload.checksum_ok == Some(false), ", checksum wrong or left to the NIC");
}

fn flow_control(out: &mut Vec<u8>, said: &FlowControl) {
    let pause = |out: &mut Vec<u8>, quanta: u16| match quanta {
        0 => put!(out, ": resume"),
        _ => put!(out, ": pause for ", quanta, " quanta of 512 bit times"),
    };
    match *said {
        FlowControl::Pause { quanta } => {
            put!(out, "\n  Whole link");
            pause(out, quanta);
        }
        FlowControl::Pfc { quanta } => {
            for (priority, quanta) in (0u8..).zip(quanta).filter_map(|(at, it)| Some((at, it?))) {
                put!(out, "\n  Priority ", priority);
                pause(out, quanta);
            }
        }
        FlowControl::Credit { class, limit_bytes } => {
            put!(out, "\n  Class ", class, ": may send up to ", limit_bytes, " B in all");
        }
        FlowControl::Backpressure { class, eighths } => {
            put!(out, "\n  Class ", class, ": may use ", eighths, "/8 of the link");
        }
    }
}

fn flag(out: &mut Vec<u8>, is_set: bool, words: &str) {
    if is_set {
        put!(out, words);
    }
}

fn count(out: &mut Vec<u8>, count: usize, noun: &str) {
    put!(out, count, noun, if count == 1 { "" } else { "s" });
}

const HAS_INTERFACES: u32 = 0x40_0000;
