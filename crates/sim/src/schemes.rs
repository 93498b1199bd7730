//! The congestion controls that a scenario can name.

mod dcqcn;
mod dctcp;
mod falcon;
mod first_window;
mod hpcc;
mod nscc;
mod pace;
mod powertcp;
mod prague;
mod swift;
mod timely;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use falcon_cm::controller::{Aimd, Bbr, Controller, Cubic, Start};
use falcon_switch::config::Ecn;
use falcon_wire::Fields;
use serde::{Deserialize, Serialize};

/// How readings of the queues reach a sender.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Signal {
    /// Switches mark or stamp data as it leaves them, and the receiver echoes that.
    #[default]
    Echo,
    /// A probe's reply reads the queues along the reverse path.
    Falcon,
    /// Each switch sends its reading straight to the sender.
    Switch,
}

/// A controller, under a name and with what it needs of the network.
#[derive(Clone, derive_more::Debug)]
pub struct Scheme {
    pub(crate) name: String,
    #[debug(skip)]
    pub(crate) make: Arc<Make>,
    pub(crate) parameters: Vec<Parameter>,
    /// Those that stored scenarios may still set, to no effect.
    pub(crate) removed_parameters: &'static [&'static str],
    /// Whether its probes declare its rate to the switches.
    pub(crate) declares: bool,
    pub(crate) signal: Signal,
    pub(crate) wants_readings: bool,
    pub(crate) needs: Fields,
    pub(crate) is_managed: bool,
    /// Whether its controller reacts to ECN marks, and whether it reads [`Setting::base_rtt`] or
    /// [`Setting::bdp`]. Where that is not known, it does.
    pub(crate) uses_marks: bool,
    pub(crate) uses_base_rtt: bool,
    /// For a port of 100 Gb/s.
    pub(crate) ecn: Option<Ecn>,
    /// What it adds to data and acknowledgments, in bytes.
    pub(crate) header: u32,
    /// Whether a new rate moves the packet that already waits for its time.
    pub(crate) retimes: bool,
    /// Whether its controller reads the hops' feedback delays. Where that is not known, it does.
    pub(crate) uses_feedback_delay: bool,
    /// Whether the HPCC simulator lets a paused host send its acknowledgments.
    pub(crate) acknowledges_while_paused: bool,
    pub(crate) fabric: Fabric,
    /// Whether its controller acts on each acknowledgment. Where that is not known, it does.
    pub(crate) uses_acknowledgments: bool,
}

/// The network that a scheme is made for, which it gets unless a scenario says otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fabric {
    Lossless,
    /// Short queues that trim, and REPS.
    UltraEthernet,
    /// DualPI2.
    L4s,
}

type Make = dyn Fn(&Setting) -> Box<dyn Controller> + Send + Sync;

#[derive(Debug, Clone)]
pub(crate) struct Parameter {
    pub(crate) name: String,
    pub(crate) value: f64,
    pub(crate) range: RangeInclusive<f64>,
}

/// What a controller is made from.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Setting {
    /// What the Congestion Manager gives a controller on a real host.
    pub start: Start,
    /// The bits per second of the sender's link.
    pub line_rate: u64,
    /// The longest RTT between two hosts without queuing, or with `own_rtt` the flow's.
    pub base_rtt: Duration,
    /// The bytes that fill that RTT.
    pub bdp: u64,
    pub(crate) parameters: Arc<[Parameter]>,
}

/// The schemes by name. The default has all that are built in.
#[derive(Debug, Clone)]
pub struct Schemes(pub(crate) Vec<Scheme>);

impl Scheme {
    /// A scheme that runs one controller for each flow, on echoed marks and RTTs.
    ///
    /// Its window counts payload, and its pacing rate counts whole frames.
    pub fn new<C: Controller>(
        name: &str,
        make: impl Fn(&Setting) -> C + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.to_owned(),
            make: Arc::new(move |setting| Box::new(make(setting))),
            parameters: Vec::new(),
            removed_parameters: &[],
            declares: false,
            signal: Signal::Echo,
            wants_readings: false,
            needs: Fields(0),
            is_managed: false,
            uses_marks: true,
            uses_base_rtt: true,
            ecn: None,
            header: 0,
            retimes: false,
            uses_feedback_delay: true,
            acknowledges_while_paused: false,
            fabric: Fabric::Lossless,
            uses_acknowledgments: true,
        }
    }

    /// The controller gets path reports under every signal, and this one unless a scenario says otherwise.
    pub fn with_readings(self, signal: Signal) -> Self {
        Self { signal, wants_readings: true, ..self }
    }

    /// A scenario is refused whose probes or notices would not bring all of these.
    pub fn needing(self, needs: Fields) -> Self {
        Self { needs, ..self }
    }

    /// Adds a number that scenarios and sweeps may set, for [`Setting::parameter`].
    pub fn with_parameter(mut self, name: &str, default: f64, range: RangeInclusive<f64>) -> Self {
        self.parameters.push(Parameter { name: name.to_owned(), value: default, range });
        self
    }

    /// The controller runs in each host's Congestion Manager, unless a scenario says otherwise.
    pub fn managed(self) -> Self {
        Self { is_managed: true, ..self }
    }

    fn without_base_rtt(self) -> Self {
        Self { uses_base_rtt: false, ..self }
    }

    fn without_marks(self) -> Self {
        Self { uses_marks: false, ..self }
    }
}

impl Setting {
    /// The value of one of the scheme's parameters.
    ///
    /// # Panics
    ///
    /// If [`Scheme::with_parameter`] was not called with this name.
    pub fn parameter(&self, name: &str) -> f64 {
        let found = self.parameters.iter().find(|parameter| parameter.name == name);
        found.unwrap_or_else(|| panic!("the scheme has no parameter `{name}`")).value
    }
}

impl Default for Schemes {
    fn default() -> Self {
        let mut all = vec![
            hpcc::scheme(),
            powertcp::scheme(),
            swift::scheme(),
            nscc::scheme(),
            prague::scheme(),
            dcqcn::scheme(),
            timely::scheme(),
            dctcp::scheme(),
            Scheme::new("aimd", |setting| Aimd::new(setting.start)).managed().without_base_rtt(),
            Scheme::new("bbr", |setting| Bbr::new(setting.start))
                .managed()
                .without_base_rtt()
                .without_marks(),
            Scheme::new("cubic", |setting| Cubic::new(setting.start)).managed().without_base_rtt(),
            falcon::scheme(),
            Scheme::new("none", |_| pace::Uncontrolled).without_marks().without_base_rtt(),
        ];
        all.iter_mut().for_each(|scheme| scheme.uses_feedback_delay = scheme.name == "falcon");
        Self(all)
    }
}

impl Schemes {
    /// What scenarios call them.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|scheme| scheme.name.as_str())
    }

    /// Adds a scheme, or replaces the one with its name.
    pub fn with(mut self, scheme: Scheme) -> Self {
        self.0.retain(|known| known.name != scheme.name);
        self.0.push(scheme);
        self
    }
}

/// DCTCP's step, which a lossless network also gives the controllers that cut on loss.
pub(crate) const STEP_MARKING: Ecn = Ecn { min: 300_000, max: 300_000, probability: 1.0 };
