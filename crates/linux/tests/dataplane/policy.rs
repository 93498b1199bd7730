//! What a node holds back as packets leave: too many of them (F34), and ids in ICMP errors (F35).

use std::time::Instant;

use falcon_linux::dataplane::{Allotment, Hook, Policy};
use falcon_linux::queues::Settings;
use falcon_proto::transit::{Outcome, Trust};
use falcon_testkit::require_root;
use falcon_wire::header::{Capabilities, Form, Request};
use falcon_wire::{Adjacency, Dscp, ipv6};

use crate::rig::{DROP, ETHERNET_LEN, HOST, PASS, Rig, answer, frame, mac, packet};

fn probe(class: Dscp) -> Vec<u8> {
    packet(Request::new(1, 1).probe_header(4).as_ref(), &[HOST], class)
}

#[test]
fn beyond_its_allotment_a_link_drops_answers_and_demotes_probes() {
    require_root!();
    let mut rig = Rig::new();
    rig.plane.enforce(&Policy { allotment: Allotment::Rate(80_000), ..Policy::default() }).unwrap();
    let links = ["one", "two", "three", "four"].map(|name| rig.add_veth(name, ""));
    links.iter().for_each(|&link| drop(rig.describe(link, &Settings::default())));
    let mut malformed = probe(Dscp::PRIORITY);
    malformed[ipv6::HEADER_LEN + 6] = 9;
    let packets = [
        answer(&Request::new(1, 1), Adjacency(1)),
        probe(Dscp::PRIORITY),
        malformed,
        probe(Dscp::new(10).unwrap()),
    ];

    let kept = std::array::from_fn::<_, 4, _>(|index| {
        let (frame, started) = (frame(mac(1), &packets[index]), Instant::now());
        let runs =
            (0..2000).map(|_| rig.plane.test_run(Hook::Egress, links[index], &frame, 1).unwrap());
        let (same, others): (Vec<_>, Vec<_>) =
            runs.partition(|run| run.verdict == PASS && run.frame == frame);
        for run in others {
            let class = ipv6::Header::parse(&run.frame[ETHERNET_LEN..]).unwrap().traffic_class;
            assert_eq!((run.verdict, class), if index == 0 { (DROP, 48 << 2) } else { (PASS, 0) });
        }
        let burst = if index == 0 { 32_768 } else { 16_384 };
        let most = burst + frame.len() + 10 * (1 + started.elapsed().as_millis() as usize);
        assert!(
            index == 3 || (burst..=most).contains(&(same.len() * frame.len())),
            "{}",
            same.len()
        );
        2000 - same.len() as u64
    });
    let counters = rig.plane.counters().unwrap();
    assert_eq!(
        [counters.get(Outcome::Policed), counters.get(Outcome::Demoted), 0],
        [kept[0], kept[1] + kept[2], kept[3]]
    );
}

#[test]
fn a_flood_of_probes_leaves_room_for_answers() {
    require_root!();
    let mut rig = Rig::new();
    rig.plane.enforce(&Policy { allotment: Allotment::Rate(8_000), ..Policy::default() }).unwrap();
    let link = rig.add_veth("one", "");
    rig.describe(link, &Settings::default());
    let send = |packet: &[u8]| {
        rig.plane.test_run(Hook::Egress, link, &frame(mac(1), packet), 1).unwrap().verdict
    };
    for _ in 0..50 {
        assert!((0..40).all(|_| send(&probe(Dscp::PRIORITY)) == PASS));
        assert_eq!(send(&answer(&Request::new(1, 1), Adjacency(1))), PASS);
    }
    assert!(rig.plane.counters().unwrap().get(Outcome::Demoted) > 1000);
}

#[test]
fn the_usual_allotment_follows_the_link() {
    let of = |megabits: u64| Allotment::Usual.of(Some(megabits * 1_000_000)) / 1_000_000;
    assert_eq!([10_000, 100, 10].map(of), [500, 10, 5]);
}

#[test]
fn no_icmp_error_hands_a_probe_back_to_an_anonymous_host() {
    require_root!();
    let mut rig = Rig::new();
    let link = rig.add_veth("inner", "");
    let error = |kind: u8, quoted: &[u8]| {
        let mut ip = ipv6::Header::parse(&probe(Dscp::BEST_EFFORT)).unwrap();
        (ip.next_header, ip.payload_len) = (58, 8 + quoted.len() as u16);
        frame(mac(1), &[&ip.to_bytes()[..], &[kind, 0, 0, 0, 0, 0, 0, 0], quoted].concat())
    };
    let (own, other) = (probe(Dscp::PRIORITY), packet(&[0; 8], &[HOST], Dscp::PRIORITY).repeat(3));
    let prefix = "2001:db8::/32".parse().unwrap();
    for (trust, verdict) in
        [(Trust::Aggregate, PASS), (Trust::Anonymous, DROP), (Trust::Full, PASS)]
    {
        let untrusted = vec![(prefix, trust), (HOST.into(), trust.min(Trust::Aggregate))];
        rig.plane.enforce(&Policy { untrusted, ..Policy::default() }).unwrap();
        let verdicts = [error(3, &own), error(3, &other), error(128, &own)]
            .map(|frame| rig.plane.test_run(Hook::Egress, link, &frame, 1).unwrap().verdict);
        assert_eq!(verdicts, [verdict, PASS, PASS]);
    }
}

#[test]
fn an_answer_that_tells_too_much_is_withheld_even_if_it_only_passes_through() {
    require_root!();
    let mut rig = Rig::new();
    let link = rig.add_veth("inner", "");
    rig.describe(link, &Settings::default());
    let other = "2001:db8:1::1".parse().unwrap();
    let passing = |form, notices| {
        let mut request = Request::new(1, 1);
        (request.form, request.capabilities) = (form, notices);
        frame(mac(1), &packet(request.return_header(20).as_ref(), &[other], Dscp::PRIORITY))
    };
    let frames = [
        passing(Form::Trace, Capabilities(0)),
        passing(Form::Aggregate, Capabilities(0)),
        passing(Form::Aggregate, Capabilities::ANONYMOUS),
    ];
    for end in [HOST, other] {
        for (trust, expected) in [
            (Trust::Full, [PASS; 3]),
            (Trust::Aggregate, [DROP, PASS, PASS]),
            (Trust::Anonymous, [DROP, DROP, PASS]),
        ] {
            let untrusted = vec![(end.into(), trust)];
            rig.plane.enforce(&Policy { untrusted, ..Policy::default() }).unwrap();
            let verdict =
                |frame: &Vec<u8>| rig.plane.test_run(Hook::Egress, link, frame, 1).unwrap().verdict;
            assert_eq!(frames.each_ref().map(verdict), expected, "{end} {trust:?}");
        }
    }
    assert_eq!(rig.plane.counters().unwrap().get(Outcome::Withheld), 6);
}
