//! A scenario as written in its TOML file. `docs/scenarios.md` explains each key.

use std::collections::BTreeMap;
use std::ops::Range;

use falcon_config::{Rate, Size, Span};
use falcon_switch::config::FlowControl;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::located::{Located, Many, Optional, Result, time};
use super::shapes::{Count, Dumbbell, FatTree, LeafSpine, ParkingLot, Rails, TwoSites};
use crate::Signal;
use crate::formats::htsim::StartUnit;
use crate::traffic::{Algorithm, Rival};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Scenario {
    version: Option<u32>,
    pub(super) description: String,
    pub(super) seed: Option<u64>,
    pub(super) duration: Optional<Span>,
    pub(super) model: Model,
    pub(super) topology: Optional<Topology>,
    pub(super) switch: Switch,
    pub(super) class: Many<Class>,
    pub(super) transport: Transport,
    pub(super) flows: Optional<String>,
    pub(super) start_unit: Optional<StartUnit>,
    pub(super) flow: Many<Flow>,
    pub(super) poisson: Many<Poisson>,
    pub(super) incast: Many<Incast>,
    pub(super) permutation: Many<Permutation>,
    pub(super) all_reduce: Many<AllReduce>,
    pub(super) collective: Many<Collective>,
    pub(super) on_off: Many<OnOff>,
    pub(super) failure: Many<Failure>,
    pub(super) output: Output,
    sweep: Option<serde::de::IgnoredAny>,
}

/// Whose conventions apply where the simulators differ.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Model {
    #[default]
    Exact,
    Hpcc,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Topology {
    pub(super) rate: Option<Rate>,
    pub(super) fabric_rate: Option<Rate>,
    pub(super) delay: Option<Span>,
    pub(super) fat_tree: Optional<FatTree>,
    pub(super) leaf_spine: Optional<LeafSpine>,
    pub(super) dumbbell: Optional<Dumbbell>,
    pub(super) parking_lot: Optional<ParkingLot>,
    pub(super) two_sites: Optional<TwoSites>,
    pub(super) rails: Optional<Rails>,
    pub(super) file: Optional<String>,
    pub(super) hosts: Many<String>,
    pub(super) switches: Many<String>,
    pub(super) link: Many<Link>,
    pub(super) without_falcon: Many<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Link {
    pub(super) between: [Located<String>; 2],
    pub(super) count: Option<Count>,
    pub(super) rate: Option<Rate>,
    pub(super) delay: Option<Span>,
    pub(super) loss: Option<f64>,
    pub(super) flow_control: Option<FlowControl>,
    pub(super) headroom: Option<Size>,
    pub(super) limit: Option<Size>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Switch {
    pub(super) buffer: Optional<Size>,
    pub(super) flow_control: Option<FlowControl>,
    pub(super) alpha: Optional<f64>,
    pub(super) limit: Optional<Size>,
    pub(super) headroom: Optional<Size>,
    pub(super) ecn: Optional<Ecn>,
    pub(super) queue: Optional<Queue>,
    pub(super) target: Optional<Span>,
    pub(super) trim: Optional<bool>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Queue {
    Fifo,
    Codel,
    Fq,
    FqCodel,
    Dualpi2,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Ecn {
    pub(super) min: Option<Size>,
    pub(super) max: Option<Size>,
    pub(super) probability: Option<f64>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Class {
    pub(super) name: String,
    #[serde(default)]
    pub(super) priority: u8,
    #[serde(default)]
    pub(super) weight: Count,
    pub(super) lossless: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Transport {
    pub(super) cc: Optional<String>,
    pub(super) signal: Option<Signal>,
    pub(super) interval: Optional<Span>,
    pub(super) spacing: Optional<Size>,
    pub(super) initial_window: Optional<Size>,
    pub(super) initial_window_bdp: Optional<f64>,
    pub(super) fields: Optional<Vec<Field>>,
    pub(super) payload: Optional<Size>,
    pub(super) header: Optional<Size>,
    pub(super) recovery: Option<Recovery>,
    pub(super) min_timeout: Optional<Span>,
    pub(super) priority_acks: Option<bool>,
    pub(super) first_windows_first: bool,
    pub(super) synchronized_clocks: bool,
    pub(super) unlimited_probes: bool,
    pub(super) without_checks: bool,
    pub(super) pacing_slack: Optional<Span>,
    pub(super) manager: Option<bool>,
    pub(super) own_rtt: bool,
    pub(super) path_choice: Optional<PathChoice>,
    pub(super) plb: Optional<PlbSettings>,
    pub(super) parameters: BTreeMap<String, Located<BTreeMap<String, Located<f64>>>>,
}

/// How flows pick among equal paths.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum PathChoice {
    #[default]
    Ecmp,
    Plb,
    Falcon,
    Spray,
    Reps,
    FalconSpray,
}

impl PathChoice {
    pub(crate) fn sprays(self) -> bool {
        matches!(self, Self::Spray | Self::Reps | Self::FalconSpray)
    }

    pub(super) fn takes_readings(self) -> bool {
        matches!(self, Self::Falcon | Self::FalconSpray)
    }
}

#[derive(Debug, Clone, Copy, SmartDefault, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PlbSettings {
    /// The congested rounds in a row that bring a new label; and those that do with nothing in flight.
    #[default(12)]
    pub(crate) rounds: u32,
    #[default(3)]
    pub(crate) idle_rounds: u32,
    /// The share of a round's acknowledgments that must be marked or late.
    #[default(0.5)]
    pub(crate) share: f64,
    /// The queuing, in base RTTs, beyond which one is late.
    #[default(0.5)]
    pub(crate) delay: f64,
    /// Whether the flow lets the old path's queue drain first.
    pub(crate) pauses: bool,
}

/// In the order of their bits.
#[derive(Debug, Clone, Copy, Deserialize, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub(super) enum Field {
    Depth,
    Delay,
    Status,
    Capacity,
    Timestamp,
    LinkSent,
    QueueSent,
    Headroom,
    Buffered,
    Drops,
    Marks,
    LinkDepth,
    QueueId,
    Share,
    Load,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Recovery {
    GoBackN,
    Selective,
    Unordered,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Flow {
    pub(super) from: Located<String>,
    pub(super) to: Located<String>,
    pub(super) size: Optional<Size>,
    pub(super) start: Optional<Span>,
    pub(super) class: Optional<String>,
    pub(super) rival: Option<RivalKey>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "`rival` is true, false, \"cubic\" or \"bbr\"")]
pub(super) enum RivalKey {
    IsCubic(bool),
    Named(Rival),
}

impl Flow {
    pub(super) fn rival(&self) -> Option<Rival> {
        match self.rival? {
            RivalKey::IsCubic(is_rival) => is_rival.then_some(Rival::Cubic),
            RivalKey::Named(rival) => Some(rival),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Poisson {
    pub(super) load: Located<f64>,
    pub(super) sizes: Located<toml::Value>,
    pub(super) from: Optional<String>,
    pub(super) to: Optional<String>,
    pub(super) start: Optional<Span>,
    pub(super) until: Optional<Span>,
    pub(super) class: Optional<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Incast {
    pub(super) size: Located<Size>,
    pub(super) senders: Option<Count>,
    pub(super) load: Optional<f64>,
    pub(super) from: Optional<String>,
    pub(super) to: Optional<String>,
    pub(super) start: Optional<Span>,
    pub(super) every: Optional<Span>,
    pub(super) until: Optional<Span>,
    pub(super) class: Optional<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Permutation {
    pub(super) size: Located<Size>,
    pub(super) hosts: Optional<String>,
    pub(super) start: Optional<Span>,
    pub(super) every: Optional<Span>,
    pub(super) until: Optional<Span>,
    pub(super) class: Optional<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AllReduce {
    pub(super) size: Located<Size>,
    pub(super) hosts: Optional<String>,
    #[serde(default)]
    pub(super) rounds: Count,
    pub(super) start: Optional<Span>,
    pub(super) class: Optional<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Collective {
    pub(super) kind: Algorithm,
    pub(super) size: Located<Size>,
    pub(super) name: Option<String>,
    pub(super) hosts: Optional<String>,
    #[serde(default)]
    pub(super) rounds: Count,
    pub(super) chunks: Option<Count>,
    pub(super) compute: Optional<Span>,
    #[serde(default)]
    pub(super) after: Many<String>,
    pub(super) start: Optional<Span>,
    pub(super) class: Optional<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OnOff {
    pub(super) from: Located<String>,
    pub(super) to: Located<String>,
    pub(super) rate: Located<Rate>,
    pub(super) on: Located<Span>,
    pub(super) off: Located<Span>,
    #[serde(default)]
    pub(super) random: bool,
    pub(super) start: Optional<Span>,
    pub(super) until: Optional<Span>,
    pub(super) class: Optional<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Failure {
    pub(super) link: Located<String>,
    pub(super) at: Optional<Span>,
    pub(super) until: Optional<Span>,
    pub(super) every: Optional<Span>,
    pub(super) reroute_after: Optional<Span>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Output {
    pub(super) watch: Many<String>,
    pub(super) flows: Many<Watched>,
    pub(super) sample: Optional<Span>,
    measure_from: Optional<Span>,
    measure_until: Optional<Span>,
}

/// A flow's number, or two hosts as `FROM:TO`.
#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "a flow is its number, or two hosts such as \"h0:h1\"")]
pub(super) enum Watched {
    Number(u64),
    Between(String),
}

impl Output {
    /// The time that is measured, in a run that ends at `end` at the latest.
    pub(super) fn window(&self, end: Option<u64>) -> Result<Option<Range<u64>>> {
        let Some(given) = self.measure_from.as_ref().or(self.measure_until.as_ref()) else {
            return Ok(None);
        };
        let from = time(&self.measure_from, 0)?.unwrap_or(0);
        let until = time(&self.measure_until, from + 1)?.or(end);
        let until = until.ok_or_else(|| {
            given.error("this needs `measure_until`, or a `duration` for the run")
        })?;
        given.require(
            from < until && end.is_none_or(|end| until <= end),
            "the measured time must lie within the run's `duration`",
        )?;
        Ok(Some(from..until))
    }
}
