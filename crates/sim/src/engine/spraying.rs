//! Flows whose every packet has a flow label of its own choosing, and so an ECMP path.

use falcon_cm::LossMode;
use falcon_cm::choice::{Arrival, SprayStep, Sprayer};
use falcon_proto::{PathReport, Time};

use super::context::Context;
use super::event::Rare;
use super::packet::Body;
use super::reps::Reps;
use super::send_path::SendPath;
use crate::scenario::PathChoice;

pub(super) enum Spray {
    Random,
    Reps(Reps),
    /// With when its next [`Rare::Spray`] is due, or `u64::MAX`.
    Falcon(Box<Sprayer>, u64),
}

impl Spray {
    pub(super) fn new(choice: PathChoice) -> Option<Self> {
        match choice {
            PathChoice::Spray => Some(Self::Random),
            PathChoice::Reps => Some(Self::Reps(Reps::default())),
            PathChoice::FalconSpray => Some(Self::Falcon(Box::default(), u64::MAX)),
            PathChoice::Ecmp | PathChoice::Plb | PathChoice::Falcon => None,
        }
    }

    /// The label for a packet that leaves now.
    #[inline(never)]
    pub(super) fn next(&mut self, now: Time, is_urgent: bool, random: &mut fastrand::Rng) -> u32 {
        u32::from(match self {
            Self::Random => random.u16(..),
            Self::Reps(reps) => reps.next(random),
            Self::Falcon(sprayer, _) => sprayer.next(now, is_urgent),
        })
    }

    /// Takes in an acknowledgment, and says whether any mark or trim in it is for the controller.
    #[inline(never)]
    pub(super) fn on_ack(&mut self, now: Time, ack: &Body, arrival: Arrival) -> bool {
        let is_congested = arrival != Arrival::Whole;
        let label = ack.attachment as u16;
        match self {
            Self::Random => {}
            Self::Reps(reps) => reps.on_ack(now.as_nanos(), label, is_congested),
            Self::Falcon(sprayer, _) => {
                sprayer.acknowledged(now, label, Time::from_nanos(ack.sent_at), arrival);
                return !(is_congested && sprayer.has_clear_path());
            }
        }
        true
    }

    /// Gives what the controller is to take a packet that has timed out for.
    pub(super) fn on_timeout(&mut self, now: u64, mode: LossMode) -> LossMode {
        match self {
            Self::Reps(reps) => reps.on_timeout(now),
            Self::Falcon(sprayer, _)
                if mode == LossMode::LOSS_FEEDBACK && sprayer.has_clear_path() =>
            {
                return LossMode::NO_CONGESTION;
            }
            _ => {}
        }
        mode
    }

    /// Takes in the report of one label's path. Gives what the controller is to see in its place.
    pub(super) fn on_report(
        &mut self,
        now: Time,
        label: u32,
        report: &PathReport,
        is_own: bool,
    ) -> Option<PathReport> {
        let Self::Falcon(sprayer, _) = self else { return None };
        sprayer.report(now, label as u16, report);
        is_own.then(|| sprayer.pooled(report))
    }
}

/// Has a flow's sprayer be heard when it has work. It is called after anything that the sprayer is told.
#[inline]
pub(super) fn set_timer(cx: &mut Context, id: usize) {
    let flow = &mut cx.flows[id];
    if let Some(Spray::Falcon(sprayer, timer)) = flow.spray.as_deref_mut()
        && let Some(due) = sprayer.deadline().map(|due| due.as_nanos().max(cx.events.now))
        && due < *timer
    {
        *timer = due;
        flow.references += 1;
        cx.events.schedule(due, Rare::Spray(id));
    }
}

pub(super) fn on_timer(cx: &mut Context, path: &mut SendPath, id: usize) {
    let flow = &mut cx.flows[id];
    if let Some(Spray::Falcon(_, timer)) = flow.spray.as_deref_mut()
        && *timer == cx.events.now
        && !flow.is_over
    {
        *timer = u64::MAX;
        follow_sprayer(cx, path, id);
        set_timer(cx, id);
    }
    cx.flows.release(id, &mut cx.events);
}

fn follow_sprayer(cx: &mut Context, path: &mut SendPath, id: usize) {
    let now = cx.events.time();
    loop {
        let flow = &mut cx.flows[id];
        let Some(Spray::Falcon(sprayer, _)) = flow.spray.as_deref_mut() else { return };
        let step = sprayer.poll(now);
        flow.label = sprayer.own_path().into();
        match step {
            None => return,
            Some(SprayStep::Probe(label)) => {
                if !path.probe_candidate(cx, id, label)
                    && let Some(Spray::Falcon(sprayer, _)) = cx.flows[id].spray.as_deref_mut()
                {
                    sprayer.withheld(now, label);
                }
            }
            Some(SprayStep::Lost { path: label, until }) => {
                let settled =
                    flow.sender.give_up(until.as_nanos(), |it| it.label == u32::from(label));
                path.tell_controller(cx, id, &settled.feedback(LossMode::NO_CONGESTION, None));
            }
        }
    }
}
