//! The rates and delays in each kind of qdisc's options. The layouts are those of `linux/pkt_sched.h`.

use std::time::Duration;

use falcon_proto::meter::{Discipline, Framing};

use super::{Object, ShapedClass};
use crate::netlink::{attribute, u32_at, u32_attribute, u64_at};

/// In bits a second.
pub(in crate::netlink) fn rate_of(kind: &str, options: &[u8]) -> Option<(u64, Framing)> {
    let shaped = match kind {
        "tbf" => ratespec(options, 0, TCA_TBF_RATE64),
        "cake" => cake(options),
        "netem" => netem(options),
        _ => None,
    };
    shaped.filter(|&(rate, _)| rate > 0)
}

pub(super) fn discipline_of(kind: &str, options: &[u8]) -> Discipline {
    if kind != "netem" {
        let drops_at_head = kind == "pfifo_head_drop";
        return Discipline { drops_at_head, ..Discipline::default() };
    }
    let time = |kind| {
        let nanos = netem_attribute(options, kind).and_then(|value| u64_at(value, 0));
        Duration::from_nanos(nanos.map_or(0, |nanos| (nanos as i64).max(0) as u64))
    };
    Discipline {
        delay_line: time(TCA_NETEM_LATENCY64),
        jitter: time(TCA_NETEM_JITTER64),
        drops_at_head: false,
        loses_at_random: u32_at(options, NETEM_LOSS_AT).is_some_and(|loss| loss > 0)
            || netem_attribute(options, TCA_NETEM_LOSS).is_some_and(|model| !model.is_empty()),
    }
}

/// The class of unclassified traffic.
pub(super) fn default_minor(kind: &str, options: &[u8]) -> Option<u16> {
    match kind {
        "htb" => Some(u32_at(attribute(options, TCA_HTB_INIT)?, HTB_DEFAULT_CLASS_AT)? as u16),
        "hfsc" => u16_at(options, 0),
        _ => None,
    }
}

pub(in crate::netlink) fn class_of(class: Object<'_>) -> Option<ShapedClass> {
    let options = class.options()?;
    let bare = ShapedClass { id: class.handle, parent: class.parent, ..ShapedClass::default() };
    if class.kind == "htb" {
        let (rate, framing) = ratespec(options, 0, TCA_HTB_RATE64)?;
        let ceiling = Some(ratespec(options, 1, TCA_HTB_CEIL64)?.0);
        return Some(ShapedClass { rate, ceiling, framing, ..bare });
    }
    let slope = |curve| Some(8 * u64::from(u32_at(attribute(options, curve)?, CURVE_M2_AT)?));
    (class.kind == "hfsc").then(|| {
        let real_time = slope(TCA_HFSC_RSC);
        let ceiling = if slope(TCA_HFSC_FSC).is_some() { slope(TCA_HFSC_USC) } else { real_time };
        ShapedClass { rate: real_time.unwrap_or(0), ceiling, fills_link: true, ..bare }
    })
}

/// netem's attributes follow a `struct tc_netem_qopt`.
pub(super) fn netem_attribute(options: &[u8], kind: u16) -> Option<&[u8]> {
    attribute(options.get(NETEM_QOPT_LEN..)?, kind)
}

/// TBF's and HTB's parameters both start with `struct tc_ratespec`s. Past 34 Gb/s, the rate is in
/// the attribute `wide` instead.
fn ratespec(options: &[u8], index: usize, wide: u16) -> Option<(u64, Framing)> {
    let spec = attribute(options, TCA_PARMS)?.get(RATESPEC_LEN * index..)?;
    let narrow = u32_at(spec, 8)?;
    let bytes = attribute(options, wide).and_then(|wide| u64_at(wide, 0));
    let framing = Framing {
        overhead: u16_at(spec, 2)?.into(),
        min_packet: u16_at(spec, 6)?.into(),
        cell: (spec[1] & LINK_LAYER_MASK == LINK_LAYER_ATM).then_some(ATM_CELL),
    };
    Some((bytes.unwrap_or(narrow.into()).saturating_mul(8), framing))
}

fn cake(options: &[u8]) -> Option<(u64, Framing)> {
    let number = |kind| u32_attribute(options, kind);
    // Unless it is `raw`, CAKE adds its overhead to the length of the IP packet.
    let uncounted = if attribute(options, TCA_CAKE_RAW).is_some() { 0 } else { ETHERNET_LEN };
    let framing = Framing {
        overhead: (number(TCA_CAKE_OVERHEAD)? as i32).saturating_sub(uncounted),
        min_packet: number(TCA_CAKE_MPU)?,
        cell: match number(TCA_CAKE_ATM)? {
            CAKE_ATM => Some(ATM_CELL),
            CAKE_PTM => Some(PTM_CELL),
            _ => None,
        },
    };
    Some((u64_at(attribute(options, TCA_CAKE_BASE_RATE64)?, 0)?.saturating_mul(8), framing))
}

fn netem(options: &[u8]) -> Option<(u64, Framing)> {
    let spec = netem_attribute(options, TCA_NETEM_RATE)?;
    let wide = netem_attribute(options, TCA_NETEM_RATE64).and_then(|wide| u64_at(wide, 0));
    let cell = u32_at(spec, 8)?;
    let cell_overhead = u32_at(spec, 12)?;
    let framing = Framing {
        overhead: u32_at(spec, 4)? as i32,
        min_packet: 0,
        cell: (cell > 0).then(|| (cell, cell.wrapping_add(cell_overhead))),
    };
    Some((wide.unwrap_or(u32_at(spec, 0)?.into()).saturating_mul(8), framing))
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

const ATM_CELL: (u32, u32) = (48, 53);
const PTM_CELL: (u32, u32) = (64, 65);
const ETHERNET_LEN: i32 = 14;

pub(in crate::netlink) const TCA_PARMS: u16 = 1;
const RATESPEC_LEN: usize = 12;
const LINK_LAYER_MASK: u8 = 0x0f;
const LINK_LAYER_ATM: u8 = 2;
const TCA_TBF_RATE64: u16 = 4;

const TCA_HTB_INIT: u16 = 2;
const TCA_HTB_RATE64: u16 = 6;
const TCA_HTB_CEIL64: u16 = 7;
const HTB_DEFAULT_CLASS_AT: usize = 8;

const TCA_HFSC_RSC: u16 = 1;
const TCA_HFSC_FSC: u16 = 2;
const TCA_HFSC_USC: u16 = 3;
const CURVE_M2_AT: usize = 8;

const TCA_CAKE_BASE_RATE64: u16 = 2;
const TCA_CAKE_ATM: u16 = 4;
const TCA_CAKE_OVERHEAD: u16 = 6;
const TCA_CAKE_RAW: u16 = 12;
const TCA_CAKE_MPU: u16 = 14;
const CAKE_ATM: u32 = 1;
const CAKE_PTM: u32 = 2;

const NETEM_QOPT_LEN: usize = 24;
const NETEM_LOSS_AT: usize = 8;
const TCA_NETEM_LOSS: u16 = 5;
const TCA_NETEM_RATE: u16 = 6;
const TCA_NETEM_RATE64: u16 = 8;
const TCA_NETEM_LATENCY64: u16 = 10;
const TCA_NETEM_JITTER64: u16 = 11;
