use std::time::Duration;

use falcon_proto::Time;
use falcon_proto::meter::{Gauge, Limits, Meter, Sample, Threshold};

use crate::path::ms;

/// 10 MB/s.
const LINK: u64 = 80_000_000;
const ALONE: Limits = Limits { link: Some(LINK), ceiling: Some(LINK), guaranteed: LINK };
const SHARING: Limits = Limits { guaranteed: LINK / 10, ..ALONE };

/// The gauge after 100 ms in which the queue and the link sent these bytes.
fn gauge(limits: Limits, depth: u32, queue_sent: u64, link_sent: u64) -> Gauge {
    let mut meter = Meter::new(limits, Threshold::default());
    meter.observe(Time::ZERO, Sample { depth, queue_sent: 0, link_sent: 0 });
    meter.observe(Time::ZERO + Meter::SPAN, Sample { depth, queue_sent, link_sent });
    meter.gauge()
}

fn utilization(gauge: Gauge) -> Option<f64> {
    gauge.utilization.map(|share| share.fraction())
}

#[test]
fn a_queue_that_is_alone_drains_at_its_ceiling_however_little_it_sent() {
    let gauge = gauge(ALONE, 0, 50_000, 50_000);
    assert_eq!((gauge.delay(100_000), utilization(gauge)), (Some(ms(10)), Some(0.05)));
    assert_eq!(gauge.capacity_kbps, Some(80_000));
}

#[test]
fn a_class_that_shares_its_link_drains_at_what_the_others_leave() {
    let busy = gauge(SHARING, 100_000, 250_000, 1_000_000);
    assert_eq!((busy.delay(100_000), utilization(busy)), (Some(ms(40)), Some(1.0)));
    let idle = gauge(SHARING, 0, 0, 1_000_000);
    assert_eq!(
        (idle.delay(100_000), utilization(idle)),
        (Some(ms(100)), Some(1.0)),
        "at least its guarantee"
    );
}

#[test]
fn a_shaped_class_is_full_at_its_own_ceiling() {
    let gauge = gauge(Limits { ceiling: Some(LINK / 10), ..SHARING }, 50_000, 100_000, 100_000);
    assert_eq!((gauge.delay(50_000), utilization(gauge)), (Some(ms(50)), Some(1.0)));
}

#[test]
fn a_queue_seen_to_drain_slowly_overrules_the_links_claim() {
    let delay = gauge(ALONE, 500_000, 100_000, 100_000).delay(500_000).unwrap();
    assert!((ms(490)..=ms(500)).contains(&delay), "{delay:?}");
}

#[test]
fn without_any_rate_only_an_empty_queue_has_a_delay() {
    let unknown = gauge(Limits::default(), 0, 1000, 1000);
    assert_eq!(
        (unknown.read(0).delay, unknown.read(0).congested),
        (Some(Duration::ZERO), Some(false))
    );
    assert_eq!(
        (unknown.read(9).delay, unknown.read(9).congested, unknown.utilization),
        (None, None, None)
    );
    assert_eq!(
        gauge(Limits::default(), 5000, 100_000, 100_000).delay(5000),
        Some(ms(5)),
        "a busy queue shows its rate"
    );
}

#[test]
fn congestion_is_past_the_threshold_and_past_two_packets() {
    let congested =
        |limits, threshold, depth| Meter::new(limits, threshold).gauge().read(depth).congested;
    assert_eq!(
        [10_000, 10_001].map(|depth| congested(ALONE, Threshold::default(), depth)),
        [Some(false), Some(true)]
    );
    assert_eq!(
        [500, 501].map(|depth| congested(ALONE, Threshold::Depth(500), depth)),
        [Some(false), Some(true)]
    );
    let slow = Limits { ceiling: Some(1_000_000), ..ALONE };
    assert_eq!(
        [3028, 3029].map(|depth| congested(slow, Threshold::default(), depth)),
        [Some(false), Some(true)]
    );
}

#[test]
fn counters_that_start_over_void_the_measurement() {
    let mut meter = Meter::new(ALONE, Threshold::default());
    for (time, sent) in [(0, 0), (100, 900_000), (110, 5)] {
        meter
            .observe(Time::ZERO + ms(time), Sample { depth: 0, queue_sent: sent, link_sent: sent });
    }
    assert_eq!(meter.gauge().utilization, None);
}
