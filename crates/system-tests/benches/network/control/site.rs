//! One host behind a NAT router, sending over IPv4 to 100 peers that run nothing of Falcon's. They are in ten
//! groups, at RTTs of 20 to 200 ms. The slow link has 50 Mb/s and one FIFO of 200 ms.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use falcon_lab::trial;
use falcon_linux::netlink::Netlink;

use super::connections::Connections;
use super::sheet::Sheet;
use crate::figures::{Target, percentile};
use crate::net::{Net, topology};
use crate::site::{self, Outside};

const GROUPS: usize = 10;
const SLOW: &str = "rate = '50Mbit', buffer = '200ms', priority = false";
const MEASURED: std::ops::Range<Duration> = Duration::from_secs(5)..Duration::from_secs(20);

struct Outcome {
    used_percent: f64,
    p99_ms: f64,
    jain: f64,
    leaked: usize,
}

pub(crate) fn run() {
    Sheet::fill(|sheet| {
        for (place, is_beyond) in [("uplink", false), ("beyond", true)] {
            let controls = ["falcon", "cubic", "bbr"];
            let controls =
                &controls[..if is_beyond || !trial::is_available("bbr") { 2 } else { 3 }];
            let outcomes: Vec<_> =
                controls.iter().map(|control| measure(control, is_beyond)).collect();
            for (control, outcome) in controls.iter().zip(&outcomes) {
                let target =
                    if *control == "falcon" { Target::AtLeast(95.0) } else { Target::None };
                sheet.add(
                    format!("{place}, {control}: link used"),
                    outcome.used_percent,
                    "%",
                    target,
                );
                sheet.add(
                    format!("{place}, {control}: queuing delay, p99"),
                    outcome.p99_ms,
                    "ms",
                    Target::None,
                );
                sheet.add(
                    format!("{place}, {control}: Jain's index"),
                    outcome.jain,
                    "",
                    Target::None,
                );
            }
            let best = outcomes[1..].iter().map(|it| it.p99_ms).fold(f64::MAX, f64::min);
            let target = Target::AtLeast(if is_beyond { 0.95 } else { 20.0 });
            sheet.add(
                format!("{place}: the best other p99 over FALCON's"),
                best / outcomes[0].p99_ms,
                "x",
                target,
            );
            sheet.add(
                format!("{place}: Falcon's packets outside"),
                outcomes[0].leaked as f64,
                "",
                Target::AtMost(0.0),
            );
        }
    });
}

fn build(is_beyond: bool) -> Net {
    let fast = "rate = '200Mbit', priority = false";
    let (uplink, further) =
        if is_beyond { (fast, format!("; {SLOW}")) } else { (SLOW, String::new()) };
    let mut links = vec![
        "s a; delay = '100us'".to_owned(),
        format!("a isp; {uplink}"),
        format!("isp core{further}"),
    ];
    let mut nodes = "s:host:responder=false a:plain isp:plain core:plain".to_owned();
    for group in 1..=GROUPS {
        nodes += &format!(" p{group}:host:responder=false");
        links.push(format!("core p{group}; delay = '{}ms'", 10 * group));
    }
    let text = topology(&nodes, &links.iter().map(String::as_str).collect::<Vec<_>>());
    let net = Net::of_topology(trial::topology(&format!("family = 'ipv4'\n{text}")).unwrap());
    site::masquerade(&net);
    for (node, link, next) in [("s", 0, 2), ("a", 1, 3), ("isp", 2, 4)] {
        net.sh(
            node,
            &format!("ip route add default via 172.17.{link}.{next} src {}", net.address(node)),
        );
    }
    for group in 1..=GROUPS {
        net.sh(
            "core",
            &format!("ip route add 198.18.{group}.0/24 via 172.17.{}.{}", 2 + group, 4 + group),
        );
        net.sh(&format!("p{group}"), &format!("ip route add local 198.18.{group}.0/24 dev lo"));
    }
    net
}

fn measure(control: &str, is_beyond: bool) -> Outcome {
    let net = build(is_beyond);
    let _daemons = (control == "falcon")
        .then(|| [net.daemon("a", site::NODE), net.daemon("s", site::EVERYBODY)]);
    let outside = Outside::watch(&net, "isp");
    let connections = Connections::joined((1..=GROUPS).map(|group| {
        let peers: Vec<_> =
            (1..=100 / GROUPS).map(|host| format!("198.18.{group}.{host}")).collect();
        Connections::between(&net, ["s", &format!("p{group}")], control, &peers)
    }));
    let router = if is_beyond { "isp" } else { "a" };
    let ifindex = net.ifindex(router, "eth1");
    let mut netlink = net.namespace(router).run(Netlink::open).unwrap().unwrap();
    let (start, is_over) = (Instant::now(), AtomicBool::new(false));
    let watch = || {
        let (mut delays, mut leaked) = (Vec::new(), 0);
        while !is_over.load(Ordering::Relaxed) {
            let qdisc =
                netlink.qdiscs().unwrap().into_iter().find(|it| it.ifindex == ifindex).unwrap();
            if MEASURED.contains(&start.elapsed()) {
                delays.push(8e3 * f64::from(qdisc.depth) / trial::RATE as f64);
            }
            leaked += outside.count()[0];
            thread::sleep(Duration::from_micros(937));
        }
        (delays, leaked)
    };
    thread::scope(|scope| {
        let watcher = scope.spawn(watch);
        let bulk = connections.bulk(MEASURED);
        is_over.store(true, Ordering::Relaxed);
        let (delays, leaked) = watcher.join().unwrap();
        let used_percent = 100.0 * bulk.goodput() * 1514.0 / 1448.0 / trial::RATE as f64;
        Outcome { used_percent, p99_ms: percentile(delays, 99), jain: bulk.jain(), leaked }
    })
}
