//! One macroflow: its controller, scheduler and pacer, and the sums over its streams.

mod division;
mod members;
mod reports;

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use falcon_proto::Rate;
use falcon_wire::Dscp;
use smart_default::SmartDefault;

use self::division::Division;
use crate::Config;
use crate::bottleneck::LinkId;
use crate::controller::{Allowance, Controller, Path, Start};
use crate::pacer::Pacer;
use crate::probe_pace::ProbePace;
use crate::rates::{Band, Estimate};
use crate::rtt::{MILLISECOND, Rtt, SECOND};
use crate::scheduler::{Demand, Member, Scheduler};
use crate::stream::Stream;

/// What streams must have in common to share a macroflow by default.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, SmartDefault)]
pub(crate) struct Key {
    #[default(Ipv6Addr::UNSPECIFIED.into())]
    pub(crate) destination: IpAddr,
    pub(crate) dscp: Dscp,
    pub(crate) user: u32,
    pub(crate) controller: u32,
    pub(crate) is_ceiling: bool,
}

impl Key {
    pub(crate) fn without_destination(self) -> Self {
        Self { destination: Self::default().destination, ..self }
    }
}

/// Times are in nanoseconds.
#[derive(derive_more::Debug)]
pub(crate) struct Macroflow {
    pub(crate) key: Key,
    #[debug(skip)]
    pub(crate) controller: Box<dyn Controller>,
    #[debug(skip)]
    pub(crate) scheduler: Box<dyn Scheduler>,
    /// By member: its stream, if any.
    slots: Vec<u32>,
    vacant: Vec<Member>,
    /// The largest of its streams, and how many have it.
    pub(crate) mtu: u32,
    pub(crate) streams_at_mtu: u32,
    pub(crate) waiting: u32,
    pub(crate) watchers: u32,
    pub(crate) window: u64,
    pub(crate) rate: Option<Rate>,
    /// The most that an isolated stream may have.
    pub(crate) cap: Option<Cap>,
    pub(crate) outstanding: u64,
    pub(crate) granted: u64,
    pub(crate) rtt: Rtt,
    pub(crate) pacer: Pacer,
    pub(crate) last_send: u64,
    history: reports::History,
    pub(crate) division: Division,
    /// While rate and RTT stay within this band, no stream's threshold is crossed.
    pub(crate) band: Band,
    pub(crate) next_rate_update: u64,
    pub(crate) is_ready: bool,
    /// When its entry in the manager's timers is due, or `u64::MAX`.
    pub(crate) timer: u64,
    /// When its last stream left.
    pub(crate) emptied: u64,
    /// What is left of the initial window of its newest stream.
    pub(crate) first_bytes: u32,
    pub(crate) probes: Option<Box<ProbePace>>,
    /// Until then, a queue that a report has shown accounts for any loss.
    pub(crate) explains_loss_until: u64,
    /// The bottleneck whose streams it gathers.
    pub(crate) group: Option<(Key, LinkId)>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Cap {
    pub(crate) window: u64,
    pub(crate) rate: Rate,
}

impl Macroflow {
    pub(crate) fn new(now: u64, key: Key, mtu: u32, config: &Config) -> Self {
        let mut start = Start::new(u64::from(config.initial_window) * u64::from(mtu), mtu);
        start.is_ceiling = key.is_ceiling;
        let mut macroflow = Self {
            key,
            controller: config.controllers[key.controller as usize].1(start),
            scheduler: (config.scheduler)(),
            slots: Vec::new(),
            vacant: Vec::new(),
            mtu,
            streams_at_mtu: 0,
            waiting: 0,
            watchers: 0,
            window: 0,
            rate: None,
            cap: None,
            outstanding: 0,
            granted: 0,
            rtt: Rtt::default(),
            pacer: Pacer::new(config.pacing_slack),
            last_send: now,
            history: reports::History::new(now),
            division: Division::default(),
            band: Band::NONE,
            next_rate_update: 0,
            is_ready: false,
            timer: u64::MAX,
            emptied: now,
            first_bytes: 0,
            probes: None,
            explains_loss_until: 0,
            group: None,
        };
        macroflow.ask_controller();
        macroflow
    }

    #[inline]
    pub(crate) fn path(&self) -> Path {
        let has_requests = self.waiting > 0 || self.granted > 0;
        Path { mtu: self.mtu, outstanding: self.outstanding, has_requests, rtt: self.rtt }
    }

    #[inline]
    pub(crate) fn allowance(&self) -> Allowance {
        let mut allowance = self.controller.query(&self.path());
        if let Some(cap) = self.cap {
            allowance.window = allowance.window.min(cap.window);
            let max = cap.rate.bps();
            allowance.rate = allowance.rate.map(|rate| rate.min(max));
            allowance.pacing_rate = Some(allowance.pacing_rate.map_or(max, |rate| rate.min(max)));
        }
        allowance
    }

    #[inline]
    pub(crate) fn ask_controller(&mut self) {
        let allowance = self.allowance();
        self.window = allowance.window.max(self.mtu.into());
        self.rate = allowance.rate.map(Rate::from_bps);
        self.pacer.set_rate(allowance.pacing_rate.map(Rate::from_bps));
        if self.division.self_paced > 0 {
            self.pacer.scale(self.division.granted_part);
        }
    }

    /// Ages the controller's knowledge if nothing has been sent for a while.
    #[inline]
    pub(crate) fn age(&mut self, now: u64) {
        let idle = now.saturating_sub(self.last_send);
        if idle >= SECOND {
            self.after_idle(idle);
        }
    }

    #[cold]
    fn after_idle(&mut self, idle: u64) {
        let period = self.rtt.timeout(SECOND);
        if idle >= period {
            self.controller.on_idle((idle / period).try_into().unwrap_or(u32::MAX), &self.path());
            self.last_send += idle - idle % period;
            self.ask_controller();
        }
    }

    /// The bytes of the window that are neither outstanding nor granted.
    #[inline]
    pub(crate) fn room(&self) -> u64 {
        self.window.saturating_sub(self.outstanding + self.granted)
    }

    #[inline]
    pub(crate) fn can_grant(&self) -> bool {
        self.waiting > 0 && self.room() >= self.mtu.into()
    }

    #[inline]
    pub(crate) fn has_rate_update(&self) -> bool {
        self.watchers > 0
            && self.rate.is_some()
            && !self.band.contains(self.bps(), self.rtt.smoothed as f32)
    }

    /// How long sent data may go unreported, and how long a stream may be inactive before it is idle.
    pub(crate) fn idle_timeout(&self) -> u64 {
        self.rtt.timeout(MIN_IDLE_TIMEOUT)
    }

    /// Tells the scheduler whether a stream that has just done something can take a grant.
    #[inline]
    pub(crate) fn activate(&mut self, now: u64, stream: &mut Stream) {
        let demand = if stream.can_take_grant(now) { Demand::Waiting } else { Demand::Active };
        self.set_demand(stream, demand);
    }

    #[inline]
    pub(crate) fn set_demand(&mut self, stream: &mut Stream, demand: Demand) {
        let before = std::mem::replace(&mut stream.demand, demand);
        if before != demand {
            self.scheduler.set_demand(stream.member, demand);
            self.waiting = self.waiting + u32::from(demand == Demand::Waiting)
                - u32::from(before == Demand::Waiting);
            if before == Demand::Idle || demand == Demand::Idle {
                self.band = Band::NONE;
            }
        }
    }

    /// Grants as many whole packets as the request, the window and the pacer allow. Gives the bytes
    /// and their expiry, which is after `lifetime` or an RTT.
    #[inline]
    pub(crate) fn grant(&mut self, now: u64, stream: &mut Stream, lifetime: u64) -> (u32, u64) {
        let mut bytes = stream.mtu;
        if stream.segments > 1 && stream.lapses == 0 {
            let fitting = self.room().min(self.pacer.burst.max(2 * stream.mtu).into())
                / u64::from(stream.mtu);
            bytes *= fitting.clamp(1, stream.segments.into()) as u32;
        }
        let expires = stream.grants.push(bytes, now + lifetime.max(self.rtt.smoothed));
        stream.requests -= 1;
        stream.last_active = now;
        self.granted += u64::from(bytes);
        self.pacer.spend(now, bytes);
        self.pacer.is_held_up = self.room() < self.mtu.into();
        self.scheduler.charge(stream.member, bytes.into());
        self.activate(now, stream);
        (bytes, expires)
    }

    /// Takes back granted bytes that were not sent. The scheduler still charges for them, or a stream
    /// that keeps declining would never give up its turn.
    pub(crate) fn take_back(&mut self, bytes: u32) {
        self.granted -= u64::from(bytes);
        self.pacer.refund(bytes);
    }

    /// The estimate for a stream with this `share`, once there is a rate.
    pub(crate) fn estimate(&self, share: f32) -> Option<Estimate> {
        Some(Estimate {
            rate: (self.rate?.bps() as f64 * f64::from(share)).round() as u64,
            srtt: Duration::from_nanos(self.rtt.smoothed),
            rttdev: Duration::from_nanos(self.rtt.deviation),
        })
    }

    /// The rate as a float, or zero while it is unknown.
    #[inline]
    pub(crate) fn bps(&self) -> f32 {
        self.rate.unwrap_or_default().bps() as f32
    }

    pub(crate) fn share_of(&self, stream: &Stream) -> f32 {
        (self.scheduler.query_share(stream.member) * stream.usage.stretch)
            .clamp(f32::MIN_POSITIVE, 1.0)
    }
}

/// Longer than a delayed acknowledgment, and than the gap between two frames of video.
const MIN_IDLE_TIMEOUT: u64 = 250 * MILLISECOND;
