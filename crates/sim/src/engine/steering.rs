//! Flows that change their flow label, and so their ECMP path. The way home keeps its own.

mod plb;

use falcon_cm::choice::{Candidate, Chooser, Step};
use falcon_proto::{PathReport, Source};

use self::plb::Plb;
use super::Engine;
use super::flow::Header;
use super::packet::{Body, Route};
use super::reports;
use crate::Port;
use crate::scenario::PathChoice;

/// What picks a flow's labels.
pub(super) enum Steering {
    Plb(Plb),
    Falcon {
        /// A candidate's number is its label.
        chooser: Box<Chooser>,
        /// Probes the candidates, so that the flow's own source keeps the state of its path.
        scout: Option<Box<Source>>,
    },
}

impl Engine<'_> {
    pub(super) fn make_steering(&mut self) -> Option<Box<Steering>> {
        let transport = &self.scenario.transport;
        Some(Box::new(match transport.path_choice {
            PathChoice::Ecmp => return None,
            PathChoice::Plb => Steering::Plb(Plb::new(transport.plb)),
            PathChoice::Falcon => {
                let chooser = Chooser::new(Candidate::MAX, transport.payload, self.random.u64(..));
                Steering::Falcon { chooser: Box::new(chooser), scout: None }
            }
        }))
    }

    /// What routing sees of a flow's way out under `label`.
    #[inline]
    pub(super) fn labelled(&self, id: u32, label: u32) -> Header {
        let header = self.header(id, false);
        Header { hash: header.hash.labelled(label), ..*header }
    }

    /// The port by which a flow's packets leave their host under `label`.
    pub(super) fn first_port(&self, id: u32, label: u32) -> Port {
        let (port, header) = (self.flows[id as usize].port, self.labelled(id, label));
        let index = self.routes.next(port.node, header.target, &header.hash);
        Port { index: index.unwrap_or(port.index), ..port }
    }

    #[inline(never)]
    pub(super) fn steer_by_send(&mut self, id: u32, payload: u32) {
        let now = self.time();
        match self.flows[id as usize].steering.as_deref_mut() {
            Some(Steering::Falcon { chooser, .. }) => chooser.sent(now, payload.into()),
            Some(Steering::Plb(plb)) => plb.last_send = self.now,
            None => {}
        }
    }

    #[inline(never)]
    pub(super) fn steer_by_ack(&mut self, id: u32, sent_at: u64, is_marked: bool) {
        let flow = &mut self.flows[id as usize];
        let is_idle = flow.sender.outstanding == 0;
        if let Some(Steering::Plb(plb)) = flow.steering.as_deref_mut()
            && let Some(at) = plb.on_ack(self.now, sent_at, flow.base_rtt, is_marked, is_idle)
            && flow.sender.has_data()
        {
            let label = flow.label + 1;
            self.relabel(id, label, at);
        }
    }

    pub(super) fn steer_by_timeout(&mut self, id: u32) {
        let flow = &mut self.flows[id as usize];
        match flow.steering.as_deref_mut() {
            Some(Steering::Falcon { chooser, .. }) => {
                chooser.silence();
                self.follow_chooser(id);
            }
            Some(Steering::Plb(plb)) => {
                plb.on_timeout();
                let label = flow.label + 1;
                self.relabel(id, label, self.now);
            }
            None => {}
        }
    }

    pub(super) fn steer_by_report(&mut self, id: u32, report: &PathReport) {
        let (now, flow) = (self.time(), &mut self.flows[id as usize]);
        if let Some(Steering::Falcon { chooser, .. }) = flow.steering.as_deref_mut()
            && flow.sender.has_data()
        {
            chooser.report(now, report);
            self.follow_chooser(id);
        }
    }

    pub(super) fn receive_scouts_answer(&mut self, answer: Body) {
        let (now, flow) = (self.time(), &mut self.flows[answer.flow as usize]);
        if let Some(Steering::Falcon { chooser, scout: Some(scout) }) = flow.steering.as_deref_mut()
            && !flow.is_over
            && flow.sender.has_data()
            && let Ok(report) = scout.receive(now, self.probes.bytes(answer.cargo))
        {
            chooser.candidate_report(now, answer.sequence as Candidate, &report);
            self.follow_chooser(answer.flow);
        }
    }

    fn follow_chooser(&mut self, id: u32) {
        let now = self.time();
        while let flow = &mut self.flows[id as usize]
            && let Some(Steering::Falcon { chooser, scout }) = flow.steering.as_deref_mut()
            && let Some(step) = chooser.poll()
        {
            match step {
                Step::Move { to, at, .. } => self.relabel(id, to.into(), at.as_nanos()),
                Step::Probe(candidate) => {
                    let (class, random) = (flow.spec.class, &mut self.random);
                    let scout = scout.get_or_insert_with(|| {
                        Box::new(reports::source(self.scenario, class, flow.base_rtt, random))
                    });
                    while scout.poll_timeout(now).is_some() {}
                    let header = scout.probe(now, Default::default());
                    self.recorder.flows.candidate_probes += 1;
                    self.launch_probe(id, header.as_ref(), candidate.into(), true);
                }
            }
        }
    }

    /// The flow sends nothing before `at`, and then under `label`.
    fn relabel(&mut self, id: u32, label: u32, at: u64) {
        let route = self.route_from(self.flows[id as usize].spec.from, self.labelled(id, label));
        let flow = &mut self.flows[id as usize];
        (flow.label, flow.routes[0]) = (label, route);
        flow.control.hold_until(at);
        self.recorder.flows.moves += 1;
        self.move_to_its_nic(id);
    }

    /// Empty where routes may change.
    pub(super) fn route_from(&self, from: u16, header: Header) -> Route {
        let at_switches = self.path(from, header).skip(1).map(|(port, _)| port.index);
        Route::new(at_switches.take_while(|_| self.scenario.failures.is_empty()), self.route_width)
    }
}
