//! How a manager is set up, and what it is told of a stream.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use falcon_proto::source;
use falcon_wire::Dscp;
use smart_default::SmartDefault;

use crate::controller::{Aimd, Bbr, Controller, Cubic, Falcon, Fallback, Start};
use crate::error::{Error, require};
use crate::scheduler::{Policy, Scheduler, Weighted};

type MakeController = dyn Fn(Start) -> Box<dyn Controller> + Send + Sync;
type MakeScheduler = dyn Fn() -> Box<dyn Scheduler> + Send + Sync;

/// The settings of a manager.
#[derive(Clone, derive_more::Debug, SmartDefault)]
pub struct Config {
    /// The window of a new macroflow, in packets: 1 to 1000, and 10 by default (RFC 6928).
    #[default(10)]
    pub initial_window: u32,
    /// A grant lasts this long, or one RTT if that is longer: 1 ms to 10 s, 50 ms by default.
    #[default(Duration::from_millis(50))]
    pub grant_lifetime: Duration,
    /// How long a macroflow outlives its last stream: 60 s by default.
    #[default(Duration::from_secs(60))]
    pub macroflow_lifetime: Duration,
    /// The controller of streams that name none: `cubic` by default.
    #[default("cubic")]
    pub controller: String,
    /// Whether the owner sends a probe for each [`Event::Probe`](crate::Event::Probe). Without that,
    /// which is the default, there are none.
    pub has_prober: bool,
    /// How late the owner's timers may be, and so how much a paced macroflow may send at once: at most
    /// 10 ms, and 1 ms by default.
    #[default(Duration::from_millis(1))]
    pub pacing_slack: Duration,
    /// The bits per second of the host's link, at least 1000. If they are known, a stream's initial window is
    /// granted ahead of other macroflows, for up to half of the link's time.
    pub uplink_rate: Option<u64>,
    #[debug(skip)]
    #[default(built_in_controllers())]
    pub(crate) controllers: Vec<(String, Arc<MakeController>)>,
    #[debug(skip)]
    #[default(Arc::new(|| Box::new(Weighted::default())))]
    pub(crate) scheduler: Arc<MakeScheduler>,
}

fn built_in_controllers() -> Vec<(String, Arc<MakeController>)> {
    vec![
        ("aimd".into(), Arc::new(|start| Box::new(Aimd::new(start)))),
        ("bbr".into(), Arc::new(|start| Box::new(Bbr::new(start)))),
        ("cubic".into(), Arc::new(|start| Box::new(Cubic::new(start)))),
        ("falcon".into(), Arc::new(|start| Box::new(Falcon::new(start)))),
    ]
}

impl Config {
    /// The highest [`Self::pacing_slack`].
    pub const MAX_PACING_SLACK: Duration = Duration::from_millis(10);

    /// Adds a controller that streams can name, or replaces the one with this name.
    pub fn with_controller<C: Controller>(
        self,
        name: &str,
        make: impl Fn(Start) -> C + Send + Sync + 'static,
    ) -> Self {
        self.with_boxed_controller(name, move |start| Box::new(make(start)))
    }

    /// The same, for a controller whose type is chosen at run time.
    pub fn with_boxed_controller(
        mut self,
        name: &str,
        make: impl Fn(Start) -> Box<dyn Controller> + Send + Sync + 'static,
    ) -> Self {
        self.controllers.retain(|(known, _)| known != name);
        self.controllers.push((name.to_owned(), Arc::new(make)));
        self
    }

    /// Sets what the `falcon` controller is on a path without readings.
    pub fn with_fallback(self, fallback: Fallback) -> Self {
        self.with_controller("falcon", move |start| Falcon::with_fallback(start, fallback))
    }

    /// Sets the scheduler of every macroflow. The default is [`Weighted`].
    pub fn with_scheduler<S: Scheduler>(
        mut self,
        make: impl Fn() -> S + Send + Sync + 'static,
    ) -> Self {
        self.scheduler = Arc::new(move || Box::new(make()));
        self
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let rule = "the initial window must be 1 to 1000 packets";
        require((1..=1000).contains(&self.initial_window), rule)?;
        let lifetimes = Duration::from_millis(1)..=Duration::from_secs(10);
        require(
            lifetimes.contains(&self.grant_lifetime),
            "the grant lifetime must be 1 ms to 10 s",
        )?;
        let rule = "the pacing slack must be at most 10 ms";
        require(self.pacing_slack <= Self::MAX_PACING_SLACK, rule)?;
        let rule = "the uplink's rate must be at least 1 kb/s";
        require(self.uplink_rate.is_none_or(|rate| rate >= 1000), rule)?;
        self.controller_index(None).map(drop)
    }

    pub(crate) fn controller_index(&self, name: Option<&str>) -> Result<usize, Error> {
        let name = name.unwrap_or(&self.controller);
        let names = || self.controllers.iter().map(|(known, _)| known.as_str());
        names().position(|known| known == name).ok_or_else(|| Error::UnknownController {
            name: name.to_owned(),
            known: names().collect::<Vec<_>>().join(", "),
        })
    }
}

/// How a manager's owner probes. The daemon and the simulator share these defaults.
#[derive(Debug, Clone, Copy, PartialEq, Eq, SmartDefault)]
#[non_exhaustive]
pub struct ProbeConfig {
    /// The most probes a second, over all streams: 10,000 by default, as many as a responder answers.
    #[default(const { NonZeroU32::new(10_000).unwrap() })]
    pub rate: NonZeroU32,
    /// Whether the host's TAI clock agrees with the routers' and the receivers'. If not, which is the
    /// default, probes measure each hop's feedback delay.
    pub is_synchronized: bool,
}

impl ProbeConfig {
    /// What the probes of a stream ask for.
    pub fn source(&self) -> source::Config {
        let mut config = source::Config::default();
        config.fields = Falcon::FIELDS;
        config.measures_feedback_delays = !self.is_synchronized;
        config
    }
}

/// What decides a stream's macroflow and its share of it. Streams share one if they agree in
/// destination, DSCP, user and controller.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamInfo {
    /// Where it sends to. An IPv4-mapped address counts as its IPv4 address.
    pub destination: IpAddr,
    /// The class that it sends in.
    pub dscp: Dscp,
    /// Streams of different users never share a macroflow.
    pub user: u32,
    /// Its path MTU, without the IP header.
    pub mtu: u32,
    /// The name of its controller, or `None` for the manager's default.
    pub controller: Option<String>,
    /// Its weight and priority among its siblings.
    pub policy: Policy,
    /// It sends by [`Manager::allowance`](crate::Manager::allowance), and its counts are beyond its
    /// application's reach, as a kernel socket's are. They are neither clamped nor audited.
    pub is_self_paced: bool,
    /// It can keep to a congestion window of its own. Where readings end before its destination, it then
    /// shares a [ceiling](crate::Manager::is_ceiling) with all such streams that leave by the same link.
    pub has_own_window: bool,
}

impl StreamInfo {
    /// The MTUs that a stream may have: from IPv4's minimum, less its header, to the largest payload.
    pub const MTUS: RangeInclusive<u32> = 48..=65_535;

    /// A best-effort stream of user 0 with the default controller and policy.
    pub fn new(destination: IpAddr, mtu: u32) -> Self {
        Self {
            destination,
            dscp: Dscp::BEST_EFFORT,
            user: 0,
            mtu,
            controller: None,
            policy: Policy::default(),
            is_self_paced: false,
            has_own_window: false,
        }
    }

    pub(crate) fn check_mtu(mtu: u32) -> Result<(), Error> {
        require(Self::MTUS.contains(&mtu), "an MTU must be 48 to 65535 bytes")
    }
}
