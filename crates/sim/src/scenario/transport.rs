//! How a scenario's flows are sent, controlled and repaired.

use std::sync::Arc;
use std::time::Duration;

use falcon_cm::controller::Start;
use falcon_cm::{Config, ProbeConfig};
use falcon_config::suggest;
use falcon_proto::Rate;
use falcon_proto::receiver::{MAX_REPLY_LEN, fitting_fields};
use falcon_wire::Fields;
use strum::VariantNames;

use super::file::{self, Field, PathChoice, PlbSettings, Recovery};
use super::host::{Host, MAX_PACKETS};
use super::located::{Optional, Result, time};
use super::queuing::Queuing;
use crate::network::Extent;
use crate::schemes::{Fabric, Parameter};
use crate::{Scheme, Schemes, Setting, Signal};

/// Sizes are in bytes, and times in nanoseconds.
#[derive(Debug)]
pub(crate) struct Transport {
    pub(crate) scheme: Scheme,
    pub(crate) parameters: Arc<[Parameter]>,
    pub(crate) signal: Signal,
    /// Between a flow's probes or samples, or `None` for a quarter of its base RTT.
    pub(crate) interval: Option<u64>,
    /// The minimum payload between them.
    pub(crate) spacing: u64,
    /// Whether the scenario sets either, so that flows probe by them and not when a manager asks.
    pub(crate) has_fixed_probing: bool,
    pub(crate) fields: Fields,
    /// Whether there are probes, and anything reads the feedback delays that they can give.
    pub(super) reads_feedback_delay: bool,
    pub(crate) payload: u32,
    /// Of every data packet, from the link's header on.
    pub(crate) header: u32,
    /// The stamps that each data packet and acknowledgment has room for.
    pub(crate) stamps: u8,
    /// Whether any link has flow control.
    pub(crate) is_lossless: bool,
    pub(crate) queuing: Queuing,
    pub(crate) recovery: Option<Recovery>,
    pub(crate) min_timeout: u64,
    pub(crate) has_priority_acks: bool,
    pub(crate) is_managed: bool,
    pub(crate) has_own_rtt: bool,
    pub(crate) path_choice: PathChoice,
    pub(crate) plb: PlbSettings,
    pub(crate) host: Host,
    pub(crate) favours_first_windows: bool,
}

impl Transport {
    pub(super) fn new(
        raw: &file::Transport,
        schemes: &Schemes,
        queuing: Queuing,
        is_lossless: bool,
        is_htsim: bool,
    ) -> Result<Self> {
        let mut scheme = scheme(raw, schemes)?.clone();
        // The manager's own controllers start from that window as it is.
        let has_window = raw.initial_window.is_some() || raw.initial_window_bdp.is_some();
        if has_window && !scheme.is_managed {
            scheme = scheme.with_first_window();
        }
        let size = |size: &Optional<falcon_config::Size>, range, default| {
            size.as_ref().map_or(Ok(default), |size| size.bytes(range).map(|bytes| bytes as u32))
        };
        let payload = size(&raw.payload, 256..=16_000, if is_htsim { 4000 } else { 1000 })?;
        let signal = raw.signal.unwrap_or(scheme.signal);
        let is_managed = raw.manager.unwrap_or(scheme.is_managed);
        // A model switch has one queue for each class, so an id would say nothing. It has a share only
        // for a controller whose probes declare its sending.
        let declares = scheme.declares && is_managed && signal == Signal::Falcon;
        let unused = if declares {
            Fields::QUEUE_ID
        } else {
            Fields::QUEUE_ID | Fields::SHARING | Fields::DROPS
        };
        let usual = Fields(ProbeConfig::default().source().fields.0 & !unused.0);
        let fields = match &raw.fields {
            Some(names) => names.iter().fold(Fields(0), |all, &name| all | Fields(1 << name as u8)),
            None if is_lossless => usual | Fields::FLOW_CONTROL,
            None => usual,
        };
        let path_choice = path_choice(raw, scheme.fabric, signal, fields)?;
        let reads_feedback_delay = signal == Signal::Falcon
            && (scheme.uses_feedback_delay || path_choice == PathChoice::Falcon);
        let mut host = Host::new(raw, payload, is_managed)?;
        host.source.fields = fields;
        host.source.follows_flow_control = false;
        host.source.measures_feedback_delays &= reads_feedback_delay;
        Ok(Self {
            parameters: parameters(raw, &scheme, schemes)?.into(),
            signal,
            interval: time(&raw.interval, 10)?,
            fields,
            reads_feedback_delay,
            spacing: size(&raw.spacing, 1..=1_000_000_000, 8 * payload.max(1000))?.into(),
            has_fixed_probing: raw.interval.is_some() || raw.spacing.is_some(),
            payload,
            header: size(&raw.header, 2..=500, 48)?,
            stamps: 0,
            is_lossless,
            queuing,
            recovery: raw.recovery,
            min_timeout: time(&raw.min_timeout, 1)?.unwrap_or(1_000_000),
            has_priority_acks: raw.priority_acks.unwrap_or(queuing.trims),
            is_managed,
            has_own_rtt: raw.own_rtt,
            favours_first_windows: raw.first_windows_first,
            path_choice,
            plb: plb(&raw.plb)?,
            host,
            scheme,
        })
    }

    /// A flow's first window, in a network that holds `bdp` bytes.
    pub(crate) fn initial_packets(&self, bdp: u64) -> u32 {
        let packets = (self.host.window_bdp * bdp as f64 / f64::from(self.payload)) as u32;
        packets.clamp(self.host.manager.initial_window, MAX_PACKETS)
    }

    /// What a controller is made from, for a path of `rtt` nanoseconds that holds `bdp` bytes.
    pub(crate) fn setting(&self, start: Start, line_rate: Rate, rtt: u64, bdp: u64) -> Setting {
        let base_rtt = Duration::from_nanos(rtt);
        let parameters = self.parameters.clone();
        Setting { start, line_rate: line_rate.bps(), base_rtt, bdp, parameters }
    }

    pub(crate) fn manager_config(&self, line_rate: Rate, extent: Extent) -> Config {
        let Scheme { name, make, .. } = self.scheme.clone();
        let setting = self.setting(Start::new(0, 0), line_rate, extent.rtt, extent.bdp);
        let make = move |start| make(&Setting { start, ..setting.clone() });
        let mut config = self.host.manager.clone().with_boxed_controller(&name, make);
        config.controller = name;
        config.initial_window = self.initial_packets(extent.bdp);
        config.uplink_rate = self.favours_first_windows.then_some(line_rate.bps());
        config.has_prober = self.signal != Signal::Echo;
        config
    }

    /// Settles what depends on the network's longest path.
    pub(super) fn fit_to(&mut self, raw: &file::Transport, extent: Extent) {
        // HPCC's header always has room for five hops.
        if self.signal == Signal::Echo && self.scheme.wants_readings {
            self.stamps = extent.switches.max(5);
        }
        // As in htsim, a sprayed packet may meet a full queue at three hops in each direction.
        if self.path_choice.sprays() && raw.min_timeout.is_none() {
            self.min_timeout = 7 * extent.rtt.max(1);
        }
    }

    /// Refuses readings without which the scheme would not control anything.
    pub(super) fn check_fields(&self, longest_path: u8) -> std::result::Result<(), String> {
        let name = &self.scheme.name;
        let needs = self.scheme.needs;
        let lacks = |mut fields: Fields| {
            // The source of a probe works a delay out from a depth and a rate.
            let has = |wanted: Fields| fields.0 & wanted.0 == wanted.0;
            let has_rate = has(Fields::CAPACITY) || has(Fields::QUEUE_SENT | Fields::TIMESTAMP);
            if self.signal == Signal::Falcon && has(Fields::DEPTH) && has_rate {
                fields = fields | Fields::DELAY;
            }
            self.signal != Signal::Echo && fields.0 & needs.0 != needs.0
        };
        let named = Field::VARIANTS.iter().zip(0..);
        let needed: Vec<_> =
            named.filter(|(_, bit)| needs.0 >> bit & 1 == 1).map(|it| it.0).collect();
        if lacks(self.fields) {
            Err(format!("`{name}` needs the `fields` {needed:?}"))
        } else if self.signal == Signal::Falcon
            && lacks(fitting_fields(self.fields, longest_path.into()))
        {
            Err(format!(
                "a reply over {longest_path} switches has no room for all `fields`, of which `{name}` needs {needed:?}"
            ))
        } else {
            Ok(())
        }
    }

    /// The bytes of stamps in each data packet and acknowledgment.
    pub(crate) fn stamp_bytes(&self) -> u32 {
        if self.stamps > 0 { 2 + 8 * u32::from(self.stamps) } else { 0 }
    }

    /// All of a data packet but its payload.
    pub(crate) fn overhead(&self) -> u32 {
        self.header + self.scheme.header + self.stamp_bytes()
    }

    /// An acknowledgment has two bytes less of header, and is padded to Ethernet's minimum.
    pub(crate) fn ack_len(&self) -> u32 {
        (self.overhead() - 2).max(60)
    }

    pub(crate) fn max_frame(&self) -> u32 {
        let reply = MAX_REPLY_LEN as u32 + crate::ETHERNET_LEN;
        (self.payload + self.overhead()).max(if self.signal == Signal::Falcon { reply } else { 0 })
    }
}

pub(super) fn scheme<'a>(raw: &file::Transport, schemes: &'a Schemes) -> Result<&'a Scheme> {
    let name = raw.cc.as_ref().map_or(DEFAULT_SCHEME, |name| name);
    schemes.0.iter().find(|it| it.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let why = unknown_scheme(name, schemes);
        raw.cc.as_ref().map_or(why.clone().into(), |name| name.error(why))
    })
}

fn path_choice(
    raw: &file::Transport,
    fabric: Fabric,
    signal: Signal,
    fields: Fields,
) -> Result<PathChoice> {
    let usual = if fabric == Fabric::UltraEthernet { PathChoice::Reps } else { PathChoice::Ecmp };
    let Some(choice) = &raw.path_choice else { return Ok(usual) };
    if choice.takes_readings() {
        let name = if choice.sprays() { "falcon-spray" } else { "falcon" };
        let rule = format!("`path_choice = \"{name}\"` needs `signal = \"falcon\"`");
        choice.require(signal == Signal::Falcon, rule)?;
        let needs = Fields::STATUS | Fields::CAPACITY;
        let rule =
            format!("`path_choice = \"{name}\"` needs the `fields` [\"status\", \"capacity\"]");
        choice.require(fields.0 & needs.0 == needs.0, rule)?;
    }
    Ok(**choice)
}

fn plb(raw: &Optional<PlbSettings>) -> Result<PlbSettings> {
    let Some(plb) = raw else { return Ok(PlbSettings::default()) };
    let has_rounds = [plb.rounds, plb.idle_rounds].iter().all(|n| (1..=10_000).contains(n));
    plb.require(has_rounds, "`rounds` and `idle_rounds` are from 1 to 10000")?;
    plb.require((0.01..=1.0).contains(&plb.share), "`share` is from 0.01 to 1")?;
    plb.require((0.0..=1e3).contains(&plb.delay), "`delay` is from 0 to 1000")?;
    Ok(**plb)
}

/// A parameter of another scheme is passed over, so that one file can serve a comparison.
fn parameters(raw: &file::Transport, chosen: &Scheme, schemes: &Schemes) -> Result<Vec<Parameter>> {
    let mut parameters = chosen.parameters.clone();
    for (owner, given) in &raw.parameters {
        let scheme = schemes.0.iter().find(|scheme| scheme.name == *owner);
        let scheme = scheme.ok_or_else(|| given.error(unknown_scheme(owner, schemes)))?;
        let known = &scheme.parameters;
        let names: Vec<_> = known.iter().map(|known| known.name.as_str()).collect();
        for (name, value) in given.iter() {
            if scheme.removed_parameters.contains(&name.as_str()) {
                continue;
            }
            let Some(index) = names.iter().position(|known| known == name) else {
                let complaint = format!("`{owner}` has no parameter");
                return Err(value.error(unknown(&complaint, name, &names)));
            };
            let value = value.within(known[index].range.clone(), name)?;
            if *owner == chosen.name {
                parameters[index].value = value;
            }
        }
    }
    Ok(parameters)
}

fn unknown_scheme(name: &str, schemes: &Schemes) -> String {
    let names: Vec<_> = schemes.0.iter().map(|scheme| scheme.name.as_str()).collect();
    unknown("there is no congestion control", name, &names)
}

fn unknown(complaint: &str, name: &str, known: &[&str]) -> String {
    let all = match known {
        [] => "there are none".to_owned(),
        _ => format!("choose from {}", known.join(", ")),
    };
    format!("{complaint} `{}`; {}", name.escape_debug(), suggest(name, known.to_vec(), all))
}

pub(crate) const DEFAULT_SCHEME: &str = "hpcc";
