use std::collections::HashMap;
use std::time::Duration;

use falcon_linux::dataplane::Hook;
use falcon_linux::queues::Settings;
use falcon_proto::transit::Outcome;
use falcon_testkit::require_root;
use falcon_wire::header::Request;
use falcon_wire::{Adjacency, Dscp};

use crate::rig::{DROP, HOST, OWN_MAC, PASS, REDIRECT, Rig, answer, frame, mac, packet};

fn lan(rig: &mut Rig, options: &str) -> u32 {
    let ifindex = rig.add_veth("lan", options);
    rig.describe(ifindex, &Settings::default());
    ifindex
}

#[test]
fn state_grows_with_neighbours_and_never_with_flows() {
    require_root!();
    let mut rig = Rig::new();
    let ifindex = lan(&mut rig, "");
    assert_eq!(
        rig.learn(ifindex, mac(1)),
        Some(Adjacency(ifindex as u16)),
        "the first has the interface's id"
    );
    let second = rig.learn(ifindex, mac(2)).unwrap();

    let mut probe = packet(Request::new(1, 1).probe_header(1).as_ref(), &[HOST], Dscp::PRIORITY);
    for source in 0..10_000u32 {
        probe[20..24].copy_from_slice(&source.to_be_bytes());
        let run = rig.arrive(ifindex, mac(2), &probe);
        assert_eq!(
            (run.verdict, crate::rig::header_of(&run).marked_entries().next().unwrap().1),
            (PASS, Some(second))
        );
    }
    let run = rig.arrive(ifindex, mac(9), &answer(&Request::new(1, 1), second));
    assert_eq!((run.verdict, &run.frame[..12]), (REDIRECT, &[mac(2), OWN_MAC].concat()[..]));
    assert_eq!(
        rig.arrive(ifindex, mac(9), &answer(&Request::new(1, 1), Adjacency(0x7000))).verdict,
        DROP
    );
}

#[test]
fn a_full_table_keeps_its_neighbours_and_counts_the_rest() {
    require_root!();
    let mut rig = Rig::with_lifetime(Duration::from_secs(3600));
    let ifindex = lan(&mut rig, "");
    let known: HashMap<_, _> =
        (0..6000).filter_map(|number| Some((rig.learn(ifindex, mac(number))?, number))).collect();
    assert!((4000..=4097).contains(&known.len()), "{}", known.len());
    assert_eq!(
        rig.plane.counters().unwrap().get(Outcome::NeighboursFull),
        6000 - known.len() as u64
    );
    for (&adjacency, &number) in &known {
        assert_eq!(
            rig.arrive(ifindex, mac(0), &answer(&Request::new(1, 1), adjacency)).frame[..6],
            mac(number)
        );
    }
}

#[test]
fn a_silent_neighbour_gives_up_its_slot() {
    require_root!();
    let mut rig = Rig::with_lifetime(Duration::ZERO);
    let ifindex = lan(&mut rig, "");
    assert_eq!(
        [1, 2].map(|number| rig.learn(ifindex, mac(number))),
        [Some(Adjacency(ifindex as u16)); 2]
    );
}

#[test]
fn an_ifindex_that_does_not_fit_gets_another_id() {
    require_root!();
    let mut rig = Rig::new();
    let ifindex = lan(&mut rig, "index 70000");
    assert_eq!(rig.learn(ifindex, mac(1)), Some(Adjacency(0x7fff)));
    assert_eq!(rig.read(ifindex, 0).depth, Some(0));
}

#[test]
fn frames_for_another_station_or_from_a_group_pass_untouched() {
    require_root!();
    let mut rig = Rig::new();
    let ifindex = lan(&mut rig, "");
    let probe = packet(Request::new(1, 1).probe_header(1).as_ref(), &[HOST], Dscp::PRIORITY);
    let mut flooded = frame(mac(1), &probe);
    flooded[5] ^= 2;
    let mut ipv4 = frame(mac(1), &probe);
    ipv4[12..14].copy_from_slice(&[8, 0]);
    for frame in [flooded, ipv4, frame([0xff; 6], &probe)] {
        let run = rig.plane.test_run(Hook::Ingress, ifindex, &frame, 1).unwrap();
        assert_eq!((run.verdict, run.frame), (PASS, frame));
    }
    assert_eq!(rig.plane.counters().unwrap().to_string(), "none");
}
