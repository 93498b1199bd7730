//! The ledger, with senders that take each share as soon as they hear of it.

use std::time::Duration;

use falcon_proto::Time;
use falcon_proto::share::{Ledger, QueueState};
use falcon_wire::header::Declaration;
use falcon_wire::{NodeId, Reading};

/// Bytes a second.
const SERVICE: f64 = 12.5e6;
const STEP: Duration = Duration::from_micros(100);
/// Of each sender's probes.
const STEPS: u64 = 100;

#[derive(Default)]
struct Link {
    ledger: Ledger,
    step: u64,
    arrivals: f64,
    depth: f64,
    rates: Vec<f64>,
    background: f64,
    latest: Reading,
}

fn declaration(rate: f64, interval: Duration) -> Declaration {
    let mut declaration = Declaration::default();
    declaration.limited_at = Declaration::bit_of(NodeId(1));
    declaration.sent = (rate * interval.as_secs_f64()) as u32;
    declaration.interval = interval;
    declaration.control_delay = interval / 2;
    declaration
}

impl Link {
    fn of(senders: usize) -> Self {
        let mut link = Self { rates: vec![0.0; senders], ..Self::default() };
        link.run(1.0, None);
        link
    }

    fn ask(&mut self, declaration: &Declaration) -> Reading {
        let queue = QueueState {
            arrivals: self.arrivals as u64,
            depth: self.depth as u32,
            target: 3000,
            service_rate: SERVICE as u64,
            recent_rate: 0,
        };
        let mut reading = Reading::default();
        let now = Time::ZERO + STEP * self.step as u32;
        self.ledger.serve(now, NodeId(1), &queue, declaration, &mut reading);
        reading
    }

    /// A liar declares `lie` in every step, and sends nothing.
    fn run(&mut self, seconds: f64, lie: Option<Declaration>) {
        for _ in 0..(seconds / STEP.as_secs_f64()) as u64 {
            self.step += 1;
            let arrived = (self.rates.iter().sum::<f64>() + self.background) * STEP.as_secs_f64();
            self.arrivals += arrived;
            self.depth = (self.depth + arrived - SERVICE * STEP.as_secs_f64()).max(0.0);
            lie.map(|lie| self.ask(&lie));
            let count = self.rates.len() as u64;
            for sender in
                (0..count).filter(|it| it * STEPS / count == self.step % STEPS).collect::<Vec<_>>()
            {
                self.latest =
                    self.ask(&declaration(self.rates[sender as usize], STEP * STEPS as u32));
                self.rates[sender as usize] = self.latest.share_bps.unwrap() as f64 / 8.0;
            }
        }
    }

    /// The part of the link that the senders take.
    fn used(&self) -> f64 {
        self.rates.iter().sum::<f64>() / SERVICE
    }
}

#[test]
fn any_number_of_senders_is_counted_and_shares_what_other_traffic_leaves() {
    for senders in [1, 2, 10, 300] {
        let mut link = Link::of(senders);
        link.background = 0.4 * SERVICE;
        link.run(1.0, None);
        let fair = 0.6 * SERVICE / senders as f64;
        assert!(link.rates.iter().all(|rate| (rate / fair - 1.0).abs() < 0.02), "{:?}", link.rates);
        assert!(link.depth < 6000.0, "{senders}: {} B", link.depth);
        assert!(usize::from(link.latest.senders.unwrap()).abs_diff(senders) <= senders / 20);
        assert!(link.latest.undeclared_permille.unwrap().abs_diff(400) < 25, "{:?}", link.latest);
    }
}

#[test]
fn the_share_of_senders_that_vanish_goes_to_the_others_within_ten_probes() {
    let mut link = Link::of(50);
    link.rates.truncate(2);
    link.run(0.1, None);
    assert!((link.used() - 1.0).abs() < 0.1, "{}", link.used());
}

#[test]
fn a_host_that_claims_to_be_a_crowd_starves_nobody() {
    let crowd = declaration(SERVICE, Duration::from_secs(2));
    let mut newcomers = declaration(0.0, Duration::from_millis(10));
    newcomers.joins = true;
    for lie in [crowd, newcomers] {
        let mut link = Link::of(4);
        link.run(10.0, Some(lie));
        assert!(link.used() > 0.45, "{lie:?}: {}", link.used());
        link.run(10.0, None);
        assert!((link.used() - 1.0).abs() < 0.05, "{lie:?}: {}", link.used());
    }
}

#[test]
fn a_queue_that_limits_nobody_has_no_share() {
    let mut link = Link::of(0);
    let mut elsewhere = declaration(1e6, STEP);
    elsewhere.limited_at = Declaration::bit_of(NodeId(2));
    let reading = link.ask(&elsewhere);
    assert_eq!((reading.share_bps, reading.senders), (None, Some(0)));
}
