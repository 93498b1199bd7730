//! The values that strangers choose, through the code that computes with them: senders' declarations at
//! a node, readings at a sender, a node's description, and ICMP at a trace.

use std::net::Ipv4Addr;
use std::time::Duration;

use falcon_cm::{Config, Feedback, LossMode, Manager, StreamInfo};
use falcon_proto::share::{Ledger, QueueState};
use falcon_proto::traceroute::Traceroute;
use falcon_proto::{HopReport, PathReport, Time};
use falcon_wire::header::Declaration;
use falcon_wire::message::{MAX_TEXT_LEN, Message};
use falcon_wire::path_record::Hop;
use falcon_wire::{InterfaceId, NodeId, Reading, Utilization};

use crate::Feed;

/// The first byte picks the part.
pub(crate) fn start() -> Feed {
    Box::new(|bytes| match bytes {
        [0, rest @ ..] => declarations(&mut Values(rest)),
        [1, rest @ ..] => readings(&mut Values(rest)),
        [2, rest @ ..] => description(rest),
        [3, rest @ ..] => icmp(rest),
        _ => false,
    })
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut values = |part| [vec![part], Vec::from_iter((0..2000).map(|_| random.u8(..)))].concat();
    let description =
        [&[2, 2, 0, 0, 7, 0, 2, 0, 3][..], &[9; 16], b"\x02r1\x04eth0\x04eth1\x01", &[0; 40]]
            .concat();
    let quoted = [0x45, 0, 0, 28, 0, 0, 0, 0, 1, 1, 0, 0, 192, 0, 2, 9, 192, 0, 2, 1];
    let expired =
        [&[3, 36, 11, 0, 0, 0, 0, 0, 0, 0][..], &quoted, &[8, 0, 0, 0, 0, 7, 0, 1]].concat();
    vec![values(0), values(1), values(1), description, expired]
}

/// Numbers of every magnitude, from two bytes each.
struct Values<'a>(&'a [u8]);

impl Values<'_> {
    fn below(&mut self, bits: u8) -> u64 {
        let (&[shift, mantissa], rest) = self.0.split_first_chunk().unwrap_or((&[0, 0], &[]));
        self.0 = rest;
        (u64::from(mantissa) << 56 | u64::MAX >> 8) >> (64 - bits) >> (shift % (bits + 1))
    }

    fn maybe(&mut self, bits: u8) -> Option<u64> {
        let value = self.below(bits);
        (value % 11 != 3).then_some(value)
    }

    fn span(&mut self) -> Duration {
        Duration::from_nanos(self.below(32))
    }
}

fn declarations(values: &mut Values<'_>) -> bool {
    let (mut ledger, mut queue, mut now) = (Ledger::default(), QueueState::default(), Time::ZERO);
    let mut reading = Reading::default();
    while !values.0.is_empty() {
        now = now + values.span();
        queue.arrivals += values.below(32);
        [queue.depth, queue.target] = [32, 24].map(|bits| values.below(bits) as u32);
        [queue.service_rate, queue.recent_rate] = [40, 40].map(|bits| values.below(bits));
        let mut declaration = Declaration::default();
        (declaration.limited_at, declaration.joins) =
            (values.below(16) as u16, values.below(1) == 1);
        declaration.sent = values.below(32) as u32;
        [declaration.interval, declaration.control_delay] = [values.span(), values.span()];
        ledger.serve(now, NodeId(0), &queue, &declaration, &mut reading);
        assert!(reading.undeclared_permille.is_none_or(|permille| permille <= 1000));
    }
    reading.share_bps.is_some()
}

fn readings(values: &mut Values<'_>) -> bool {
    let mut config = Config::default();
    (config.has_prober, config.controller) = (true, "falcon".to_owned());
    let (mut manager, mut now) = (Manager::new(config).expect("it is valid"), Time::ZERO);
    let streams = [1, 2].map(|host| {
        let mut info = StreamInfo::new([192, 0, 2, host].into(), 1400);
        (info.is_self_paced, info.has_own_window) = (host == 2, host == 2);
        manager.open(now, &info).expect("it is valid")
    });
    let mut rounds = 0;
    while !values.0.is_empty() {
        now = now + values.span();
        let stream = streams[values.below(1) as usize];
        let (sent, lost) = (values.below(24) as u32, values.below(12) as u32);
        let mode = if lost > 64 { LossMode::LOSS_FEEDBACK } else { LossMode::NO_CONGESTION };
        let feedback = Feedback::new(sent, lost, mode, Some(values.span()));
        manager.notify(now, stream, sent + lost).expect("it is open");
        manager.declare(now, stream).expect("it is open");
        manager.stream_report(now, stream, &report(values)).expect("it is open");
        let _ = manager.update(now, stream, &feedback);
        while manager.poll(now).is_some() {}
        assert!(manager.allowance(now, stream).expect("it is open").window >= 1400);
        rounds += 1;
    }
    rounds > 0
}

fn report(values: &mut Values<'_>) -> PathReport {
    let mut report = PathReport::default();
    [report.rtt, report.baseline_rtt] = [values.span(), values.span()];
    report.routers = 1 + values.below(1) as u8;
    report.is_partial = values.below(4) > 12;
    for distance in 1..=report.routers {
        let mut reading = Reading::default();
        let mut word = || values.maybe(32).map(|value| value as u32);
        [reading.depth, reading.capacity_kbps, reading.timestamp_ns] = [word(), word(), word()];
        [reading.link_sent, reading.drops_per_second, reading.marks_per_second] =
            [word(), word(), word()];
        reading.delay = values.maybe(31).map(Duration::from_nanos);
        reading.utilization =
            values.maybe(8).map(|busy| Utilization::of_fraction(busy as f64 / 255.0));
        reading.queues_by_flow = values.maybe(2).map(|flag| flag > 1);
        reading.share_bps = values.maybe(48);
        reading.senders = values.maybe(16).map(|count| count as u16);
        reading.undeclared_permille = values.maybe(16).map(|permille| permille as u16);
        let (ingress, egress) = (InterfaceId(1), InterfaceId(2));
        let mut hop = HopReport::new(
            Hop { distance, node: NodeId(distance.into()), ingress, egress },
            reading,
        );
        hop.feedback_delay = values.maybe(32).map(Duration::from_nanos);
        report.hops.push(hop);
    }
    report
}

fn description(bytes: &[u8]) -> bool {
    let Ok(message) = Message::parse(bytes) else { return false };
    let mut emitted = vec![0; bytes.len() + 1024];
    // Longer texts are cut.
    let is_kept = !matches!(message, Message::Description(it) if it.names.iter().any(|name| name.len() > MAX_TEXT_LEN));
    if let (Ok(len), true) = (message.emit(&mut emitted), is_kept) {
        assert_eq!(Message::parse(&emitted[..len]), Ok(message));
    }
    true
}

/// Each message follows its length.
fn icmp(mut bytes: &[u8]) -> bool {
    let address = |last| Ipv4Addr::new(192, 0, 2, last).to_ipv6_mapped();
    let (mut trace, mut now) = (Traceroute::new(Time::ZERO, address(1), 7), Time::ZERO);
    while let Some((message, rest)) =
        bytes.split_first().and_then(|(len, rest)| rest.split_at_checked((*len).into()))
    {
        for _ in 0..3 {
            now = now.max(trace.next_deadline());
            trace.poll(now);
        }
        trace.receive(now, address(rest.len() as u8 % 4), message);
        bytes = rest;
    }
    trace.routers().iter().any(|router| router.mean_rtt().is_some())
}
