//! Flows that change their flow label, and so their forward ECMP path.

use falcon_cm::choice::{Candidate, Chooser, Step};
use falcon_proto::PathReport;

use super::context::Context;
use super::flow::Steering;
use super::plb::Plb;
use super::send_path::SendPath;
use crate::scenario::PathChoice;

pub(super) fn open(cx: &mut Context, id: usize) {
    let transport = &cx.scenario.transport;
    let steering = match transport.path_choice {
        PathChoice::Plb => Steering::Plb(Plb::new(transport.plb, cx.flows[id].base_rtt)),
        PathChoice::Falcon => {
            let chooser = Chooser::new(Candidate::MAX, transport.payload, cx.random.u64(..));
            Steering::Falcon(Box::new(chooser))
        }
        _ => return,
    };
    cx.flows[id].steering = Some(Box::new(steering));
}

#[inline(never)]
pub(super) fn on_ack(cx: &mut Context, path: &mut SendPath, id: usize, sent_at: u64, marked: bool) {
    let flow = &mut cx.flows[id];
    let is_idle = flow.sender.outstanding == 0;
    if let Some(Steering::Plb(plb)) = flow.steering.as_deref_mut()
        && let Some(at) = plb.on_ack(cx.events.now, sent_at, marked, is_idle)
        && flow.sender.has_data()
    {
        path.relabel(cx, id, cx.flows[id].label + 1, at);
    }
}

pub(super) fn on_timeout(cx: &mut Context, path: &mut SendPath, id: usize) {
    match cx.flows[id].steering.as_deref_mut() {
        Some(Steering::Falcon(chooser)) => {
            chooser.silence();
            follow_chooser(cx, path, id);
        }
        Some(Steering::Plb(plb)) => {
            plb.is_suspended = true;
            path.relabel(cx, id, cx.flows[id].label + 1, cx.events.now);
        }
        None => {}
    }
}

/// Takes a report of the flow's own path, or of a `candidate` flow label's.
pub(super) fn on_report(
    cx: &mut Context,
    path: &mut SendPath,
    id: usize,
    candidate: Option<Candidate>,
    report: &PathReport,
) {
    let flow = &mut cx.flows[id];
    if let Some(Steering::Falcon(chooser)) = flow.steering.as_deref_mut()
        && flow.sender.has_data()
    {
        match candidate {
            Some(label) => chooser.candidate_report(cx.events.time(), label, report),
            None => chooser.report(cx.events.time(), report),
        }
        follow_chooser(cx, path, id);
    }
}

fn follow_chooser(cx: &mut Context, path: &mut SendPath, id: usize) {
    while let Some(Steering::Falcon(chooser)) = cx.flows[id].steering.as_deref_mut()
        && let Some(step) = chooser.poll()
    {
        match step {
            Step::Move { to, at, .. } => path.relabel(cx, id, to.into(), at.as_nanos()),
            Step::Probe(candidate) => _ = path.probe_candidate(cx, id, candidate),
        }
    }
}
