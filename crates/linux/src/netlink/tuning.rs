//! The settings of qdiscs and classes that `falcon doctor` must keep when it advises a change.
//! The layouts are those of `linux/pkt_sched.h`.

use std::collections::BTreeMap;

use falcon_proto::meter::Framing;

use super::tc::Object;
use super::tc::shaping::{self, TCA_PARMS};
use super::{Handle, Netlink, ShapedClass, attribute, u32_at, u32_attribute};
use crate::Error;

/// Of one qdisc.
#[derive(Debug, Clone, Default)]
pub struct Tuning {
    /// The words for `tc` that make the same qdisc, from its kind on, if all its settings are known.
    pub arguments: Option<String>,
    /// The class of a `prio` that packets without a priority join.
    pub default_class: Option<Handle>,
    /// Whether a flow-queuing qdisc is set to keep all flows in one queue.
    pub is_one_queue: bool,
}

/// Of one class of an HTB. Rates are in bits a second.
#[derive(Debug, Clone)]
pub struct HtbTuning {
    /// The class above it, or [`Handle::ROOT`].
    pub parent: Handle,
    /// What it is guaranteed.
    pub rate: u64,
    /// The most that it may borrow up to.
    pub ceiling: u64,
    /// Lower ones are served first.
    pub priority: u32,
    /// The words for `tc` that make the same class, but for its `prio`, if all its settings are known.
    pub arguments: Option<String>,
}

impl Netlink {
    /// Those of every qdisc, by its ifindex and its parent.
    pub fn tunings(&mut self) -> Result<BTreeMap<(u32, Handle), Tuning>, Error> {
        let all = self.dump_qdiscs(|it| Some(((it.ifindex, it.parent), tuning(it)?)))?;
        Ok(all.into_iter().collect())
    }

    /// Those of an interface's HTB classes, by class id.
    pub fn htb_tunings(&mut self, ifindex: u32) -> Result<BTreeMap<Handle, HtbTuning>, Error> {
        let all = self.dump_classes(ifindex, |it| Some((it.handle, htb_class(it)?)))?;
        Ok(all.into_iter().collect())
    }
}

fn tuning(qdisc: Object<'_>) -> Option<Tuning> {
    let kind = qdisc.kind.as_str();
    let options = qdisc.options()?;
    let band = options.get(PRIOMAP_AT).filter(|_| kind == "prio");
    let has_size_table = attribute(qdisc.attributes, libc::TCA_STAB).is_some();
    let parameters = parameters(kind, options).filter(|_| !has_size_table);
    Some(Tuning {
        arguments: parameters.map(|parameters| format!("{kind}{parameters}")),
        default_class: band.map(|&band| Handle(qdisc.handle.0 | (u32::from(band) + 1))),
        is_one_queue: match kind {
            "cake" => u32_attribute(options, TCA_CAKE_FLOW_MODE) == Some(0),
            "fq_codel" => u32_attribute(options, TCA_FQ_CODEL_FLOWS) == Some(1),
            _ => false,
        },
    })
}

/// Each after a space.
fn parameters(kind: &str, options: &[u8]) -> Option<String> {
    let switch = |name: &str, is_on: u32| format!(" {}{name}", if is_on == 0 { "no" } else { "" });
    match kind {
        "pfifo_fast" => Some(String::new()),
        "pfifo" | "bfifo" | "pfifo_head_drop" => Some(format!(" limit {}", u32_at(options, 0)?)),
        "codel" => {
            let [target, limit, interval, ecn, ce_threshold] = numbers(options);
            // The kernel keeps units of 1024 ns, and rounds down both when it is set and when it is read.
            let time = |name: &str, micros: u32| format!(" {name} {}us", u64::from(micros) + 1);
            let times = time("target", target?) + &time("interval", interval?);
            let marking = ce_threshold.map(|it| time("ce_threshold", it)).unwrap_or_default();
            Some(format!(" limit {}{times}{}{marking}", limit?, switch("ecn", ecn?)))
        }
        "pie" => {
            let [target, limit, period, alpha, beta, ecn, bytes, estimator] = numbers(options);
            let estimator = if estimator? == 0 { "" } else { " dq_rate_estimator" };
            let switches = switch("ecn", ecn?) + &switch("bytemode", bytes?) + estimator;
            Some(format!(
                " limit {} target {}us tupdate {}us alpha {} beta {}{switches}",
                limit?, target?, period?, alpha?, beta?
            ))
        }
        "tbf" => {
            let fixed = attribute(options, TCA_PARMS)?;
            let (rate, framing) = shaping::rate_of(kind, options)?;
            let nanos = u128::from(u32_at(fixed, TBF_BUFFER_AT)?) * TICK_NS;
            let burst = (nanos * u128::from(rate)).div_ceil(8_000_000_000);
            let is_plain = framing == Framing::default() && u32_at(fixed, TBF_PEAK_RATE_AT)? == 0;
            let limit = u32_at(fixed, TBF_LIMIT_AT)?;
            is_plain.then(|| format!(" rate {rate}bit burst {burst} limit {limit}"))
        }
        _ => None,
    }
}

fn htb_class(class: Object<'_>) -> Option<HtbTuning> {
    let fixed = attribute(class.options().filter(|_| class.kind == "htb")?, TCA_PARMS)?;
    let ShapedClass { parent, rate, ceiling, framing, .. } = shaping::class_of(class)?;
    let ceiling = ceiling?;
    // `tc` makes whole microseconds of a burst, and those into ticks.
    let burst = |at, rate: u64| {
        let micros = (u128::from(u32_at(fixed, at)?) * TICK_NS).div_ceil(1000);
        Some((micros * u128::from(rate)).div_ceil(8_000_000))
    };
    let arguments = format!(
        "htb rate {rate}bit ceil {ceiling}bit burst {} cburst {} quantum {}",
        burst(HTB_BUFFER_AT, rate)?,
        burst(HTB_CBUFFER_AT, ceiling)?,
        u32_at(fixed, HTB_QUANTUM_AT)?
    );
    let priority = u32_at(fixed, HTB_PRIORITY_AT)?;
    let arguments = (framing == Framing::default()).then_some(arguments);
    Some(HtbTuning { parent, rate, ceiling, priority, arguments })
}

/// The attributes of kinds 1 to `N`.
fn numbers<const N: usize>(options: &[u8]) -> [Option<u32>; N] {
    std::array::from_fn(|index| u32_attribute(options, index as u16 + 1))
}

const TICK_NS: u128 = 64;
const PRIOMAP_AT: usize = 4;
const TCA_CAKE_FLOW_MODE: u16 = 5;
const TCA_FQ_CODEL_FLOWS: u16 = 5;

const TBF_PEAK_RATE_AT: usize = 20;
const TBF_LIMIT_AT: usize = 24;
const TBF_BUFFER_AT: usize = 28;
const HTB_BUFFER_AT: usize = 24;
const HTB_CBUFFER_AT: usize = 28;
const HTB_QUANTUM_AT: usize = 32;
const HTB_PRIORITY_AT: usize = 40;
