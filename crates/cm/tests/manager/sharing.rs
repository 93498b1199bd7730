use falcon_cm::scheduler::{Policy, RoundRobin, StrictPriority};
use falcon_cm::status::Limit;

use crate::link::Style::{ByRate, Greedy, Idle, SelfPaced};
use crate::link::{Link, assert_near, config};

fn with_policies(config: falcon_cm::Config, streams: &[(crate::link::Style, u32, u32)]) -> Link {
    let mut link = Link::new(config);
    streams.iter().for_each(|&(style, weight, priority)| {
        link.add(1, style, Policy::new(weight, priority).unwrap())
    });
    link.run(2);
    link
}

#[test]
fn eight_streams_together_take_what_one_flow_does() {
    let mut link = Link::of(&[Greedy; 8]);
    link.add(2, Greedy, Policy::default());
    let shares = link.run(120);
    assert_near(&shares[8..], &[0.5], 0.08);
    assert_near(&shares[..8], &[shares[0]; 8], 0.001);
    assert!(shares.iter().sum::<f64>() > 0.97, "{shares:?}");
}

#[test]
fn weights_hold_and_an_idle_share_goes_to_the_others() {
    let streams = [(Greedy, 1, 4), (Greedy, 2, 4), (Idle, 50, 4), (Greedy, 5, 4)];
    assert_near(
        &with_policies(config("cubic"), &streams).run(10),
        &[0.125, 0.25, 0.0, 0.625],
        0.005,
    );
    let round_robin = config("cubic").with_scheduler(RoundRobin::default);
    assert_near(&with_policies(round_robin, &streams).run(10), &[0.333, 0.333, 0.0, 0.333], 0.005);
}

#[test]
fn strict_priority_serves_the_highest_that_waits() {
    let streams = [(Idle, 1, 0), (Greedy, 1, 2), (Greedy, 3, 2), (Greedy, 9, 5), (ByRate, 1, 6)];
    let mut link = with_policies(config("cubic").with_scheduler(StrictPriority::default), &streams);
    assert_near(&link.run(10), &[0.0, 0.25, 0.75, 0.0, 0.0], 0.04);
    for app in &link.apps[1..4] {
        link.bench.cm.set_policy(app.stream, Policy::new(1, 7).unwrap()).unwrap();
    }
    link.run(2);
    assert!(link.run(10)[4] > 0.9, "a stream that goes by its rate learns that there is room");
}

#[test]
fn a_stream_that_goes_by_its_rate_shares_with_those_that_use_grants() {
    assert_near(
        &with_policies(config("aimd"), &[(ByRate, 1, 4), (Greedy, 1, 4), (Greedy, 2, 4)]).run(20),
        &[0.25, 0.25, 0.5],
        0.015,
    );
    assert_near(
        &with_policies(config("aimd"), &[(ByRate, 1, 4), (ByRate, 3, 4), (Idle, 9, 4)]).run(20),
        &[0.25, 0.75, 0.0],
        0.03,
    );
}

#[test]
fn what_light_self_paced_streams_leave_goes_to_the_others_by_weight() {
    let mut streams =
        vec![(SelfPaced(u64::MAX), 1, 4), (SelfPaced(u64::MAX), 2, 4), (Greedy, 1, 4)];
    streams.extend([(SelfPaced(200_000), 1, 4); 20]);
    let mut link = with_policies(config("aimd"), &streams);
    let shares = link.run(20);
    assert_near(&shares[..3], &[0.2, 0.4, 0.2], 0.05);
    assert_near(&shares[3..], &[0.01; 20], 0.001);
    let status = link.bench.status(link.apps[0].stream);
    assert!(status.streams.iter().all(|stream| stream.clamped == 0), "{status:?}");
    assert_eq!(status.streams[0].limit, Limit::Window);

    (0..streams.len()).filter(|&index| index != 2).for_each(|index| link.close(index));
    link.run(2);
    assert_near(&link.run(10), &[0.0, 0.0, 1.0], 0.03);
}
