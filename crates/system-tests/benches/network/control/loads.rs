//! The loads of real servers, on kernel TCP. Unless stated, the path has 100 Mb/s, an RTT of 20 ms and a
//! FIFO of 100 ms.

use std::time::{Duration, Instant};

use falcon_config::File;
use falcon_lab::trial;
use falcon_sim::{Scenario, Schemes};

use super::at_once;
use super::connections::{Bulk, Connections};
use super::sheet::Sheet;
use crate::figures::{Target, median};
use crate::net::{Net, number};
use crate::scrape::MANAGER;

const USUAL: &str = "delay = '9800us', rate = '100Mbit'";
const LONG: &str = "delay = '29800us', rate = '50Mbit', buffer = '120ms'";
const RANDOM: &str = "numgen random mod 200 0";
const BOTH: [&str; 2] = ["falcon", "cubic"];

/// `slow` is the keys of the second link, and `flags` those of a manager. The last router drops the TCP
/// packets that match `dropped`, if that is not empty, and no queue shows it.
pub(super) fn line(control: &str, slow: &str, dropped: &str, flags: &str) -> Net {
    let manager = format!(", manager = ['--tcp', '--metrics'{flags}]");
    let manager = if control == "falcon" { &manager } else { "" };
    let delay = if slow.contains("delay") { ", delay = '100us'" } else { "" };
    let text = format!(
        "node = [
            {{ name = 'sender', kind = 'host'{manager} }},
            {{ name = 'first', kind = 'falcon' }},
            {{ name = 'last', kind = 'falcon' }},
            {{ name = 'receiver', kind = 'host' }},
            {{ name = 'neighbour', kind = 'host', responder = false }},
        ]
        link = [
            {{ between = ['sender', 'first']{delay} }},
            {{ between = ['first', 'last'], {slow} }},
            {{ between = ['last', 'receiver']{delay} }},
            {{ between = ['neighbour', 'first']{delay} }},
        ]"
    );
    let net = Net::of_topology(trial::topology(&text).unwrap());
    if !dropped.is_empty() {
        let rule = format!("oifname eth1 meta l4proto tcp {dropped} drop");
        let chain = format!("chain c {{ type filter hook forward priority 0; {rule}; }}");
        net.sh("last", &format!("nft 'table inet t {{ {chain}; }}'"));
    }
    net
}

/// `count` destinations, which are the receiver's own address or else `distinct` further ones in turn.
fn addresses(net: &Net, count: usize, distinct: usize) -> Vec<String> {
    let own = net.address("receiver");
    if distinct == 1 {
        return vec![own; count];
    }
    let add = format!("for n in $(seq {distinct}); do echo address add fd00:aa::$n dev lo; done");
    net.sh("receiver", &format!("{add} | ip -batch -"));
    for node in ["sender", "first", "last"] {
        let via = format!("$(ip -6 route get {own} | grep -o 'via [^ ]* dev [^ ]*')");
        let source =
            if node == "sender" { format!("src {}", net.address(node)) } else { String::new() };
        net.sh(node, &format!("ip -6 route add fd00:aa::/64 {via} {source}"));
    }
    (0..count).map(|index| format!("fd00:aa::{}", 1 + index % distinct)).collect()
}

fn seconds(from: u64, to: u64) -> std::ops::Range<Duration> {
    Duration::from_secs(from)..Duration::from_secs(to)
}

pub(crate) fn requests() {
    let cases = [(20, 30_000, 100, 8, 1.05), (1, 300_000, 1000, 14, 0.6)];
    Sheet::fill(|sheet| {
        for (count, size, pause, length, most) in cases {
            let times = at_once(&BOTH, |control| {
                let net = line(control, USUAL, "", "");
                let connections = Connections::open(&net, control, &addresses(&net, count, 1));
                median(connections.requests(size, Duration::from_millis(pause), seconds(2, length)))
            });
            let case = format!("{count} asking for {} kB", size / 1000);
            compare(sheet, &format!("{case}: median"), &BOTH, &times, "ms", Target::AtMost(most));
        }
    });
}

pub(crate) fn sockets() {
    Sheet::fill(|sheet| {
        for (count, distinct) in [(200, 1), (300, 300)] {
            let runs = at_once(&BOTH, |control| {
                let net = line(control, USUAL, "", "");
                let connections =
                    Connections::open(&net, control, &addresses(&net, count, distinct));
                let bulk = connections.bulk(seconds(2, 12));
                (bulk, number(&net.qdisc("first", "eth1", "20:")["drops"]) as f64)
            });
            let case = format!("{count} sockets to {distinct}");
            let (bulks, drops): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
            describe(sheet, &case, &BOTH, &bulks, 0.96);
            compare(sheet, &format!("{case}: drops"), &BOTH, &drops, "", Target::AtMost(1.0));
            sheet.add(format!("{case}: Jain's index"), bulks[0].jain(), "", Target::AtLeast(0.95));
            sheet.add(format!("{case}: starved"), bulks[0].starved(), "", Target::AtMost(0.0));
        }
    });
}

pub(crate) fn light() {
    Sheet::fill(|sheet| {
        let net = line("falcon", "delay = '9800us', rate = '500Mbit'", "", "");
        let connections = Connections::open(&net, "falcon", &addresses(&net, 1000, 500));
        let answers = connections.requests(2000, Duration::from_secs(2), seconds(0, 10)).len();
        let probes = [("first", "eth1"), ("last", "eth0")]
            .map(|(node, interface)| number(&net.qdisc(node, interface, "10:")["bytes"]));
        let percent = 100.0 * probes.iter().sum::<u64>() as f64 / (2000 * answers) as f64;
        sheet.add("probes and replies over payload".to_owned(), percent, "%", Target::AtMost(10.0));
    });
}

pub(crate) fn loss() {
    let run = |controls: &[&str], rule: &str| {
        at_once(controls, |control| {
            let net = line(control, LONG, rule, "");
            Connections::open(&net, control, &addresses(&net, 1, 1)).bulk(seconds(3, 15))
        })
    };
    Sheet::fill(|sheet| {
        let controls = ["falcon", "bbr"];
        describe(sheet, "0.5% loss", &controls, &run(&controls, RANDOM), 0.95);
        let policed = run(&BOTH, "limit rate over 2500 kbytes/second burst 100 kbytes");
        describe(sheet, "policer", &BOTH, &policed, 0.9);
        let lost: Vec<_> = policed.iter().map(|bulk| bulk.retransmitted_percent).collect();
        compare(sheet, "policer: lost", &BOTH, &lost, "%", Target::AtMost(1.0));
    });
}

/// One flow on a link and an incast of 16, in the kernel and in the simulator.
pub(crate) fn simulated_bbr() {
    Sheet::fill(|sheet| {
        for count in [1, 16] {
            let net = line("bbr", USUAL, "", "");
            let real =
                Connections::open(&net, "bbr", &addresses(&net, count, 1)).bulk(seconds(2, 22));
            let text = format!(
                "duration = '22s'
                topology = {{ dumbbell = {{ hosts_per_side = 16, delay = '10ms' }}, rate = '10Gbit', fabric_rate = '100Mbit' }}
                switch = {{ flow_control = 'none', limit = '1250kB' }}
                transport = {{ cc = 'bbr', payload = '1428B', header = '86B', min_timeout = '200ms' }}
                flow = [{{ from = 'h0..h{}', to = 'h16' }}]
                output.measure_from = '2s'",
                count - 1
            );
            let scenario =
                Scenario::parse(&File::new("bbr", &text), ".".as_ref(), &Schemes::default());
            let simulated = scenario.unwrap().run(&mut ()).unwrap();
            let goodput = simulated.window.unwrap().delivered_load * 320e3;
            let rtt = 20.0 + simulated.queuing_delay.unwrap().p50_ns as f64 / 1e6;
            let figures = [
                ("goodput", [goodput, real.goodput() / 1e6], "Mb/s"),
                ("median RTT", [rtt, 20.0 + real.queuing_ms(50)], "ms"),
            ];
            for (what, values, unit) in figures {
                compare(
                    sheet,
                    &format!("{count} flows: {what}"),
                    &["simulated", "kernel"],
                    &values,
                    unit,
                    Target::None,
                );
            }
        }
    });
}

pub(crate) fn lan() {
    Sheet::fill(|sheet| {
        for gigabits in [1, 4, 8] {
            let case = format!("{gigabits} Gb/s");
            let bulks = BOTH.map(|control| {
                let net =
                    line(control, &format!("rate = '{gigabits}Gbit', buffer = '10ms'"), "", "");
                let cpu = || net.page("sender", MANAGER).sum("process_cpu_seconds_total", "");
                let before = (control == "falcon").then(|| (cpu(), Instant::now()));
                let bulk =
                    Connections::open(&net, control, &addresses(&net, 1, 1)).bulk(seconds(1, 4));
                if let Some((used, since)) = before {
                    let percent = 100.0 * (cpu() - used) / since.elapsed().as_secs_f64();
                    sheet.add(
                        format!("{case}: the manager's CPU"),
                        percent,
                        "%",
                        Target::AtMost(10.0),
                    );
                }
                bulk
            });
            describe(sheet, &case, &BOTH, &bulks, 0.97);
        }
    });
}

/// No peer may be probed, so `falcon` has no readings.
pub(crate) fn fallback() {
    const UNPROBED: &str = ", '--probe', '2001:db8::/32'";
    Sheet::fill(|sheet| {
        let net = line("falcon", USUAL, "", UNPROBED);
        let receiver = addresses(&net, 8, 1);
        let bulks = at_once(&[("falcon", 8), ("cubic", 1)], |(control, count)| {
            Connections::open(&net, control, &receiver[..count]).bulk(seconds(30, 60))
        });
        let part = bulks[0].goodput() / (bulks[0].goodput() + bulks[1].goodput());
        sheet.add(
            "eight sockets' part beside one of CUBIC".to_owned(),
            part,
            "",
            Target::AtMost(0.75),
        );
        drop(net);

        if trial::is_available("bbr") {
            let controls = ["falcon", "bbr"];
            let bulks = at_once(&controls, |control| {
                let net = line(control, LONG, RANDOM, &format!("{UNPROBED}, '--fallback', 'bbr'"));
                Connections::open(&net, control, &addresses(&net, 1, 1)).bulk(seconds(3, 12))
            });
            describe(sheet, "--fallback bbr at 0.5% loss", &controls, &bulks, 0.9);
        }
    });
}

fn describe(sheet: &mut Sheet, case: &str, controls: &[&str], bulks: &[Bulk], least: f64) {
    let goodputs: Vec<_> = bulks.iter().map(|bulk| bulk.goodput() / 1e6).collect();
    compare(
        sheet,
        &format!("{case}: goodput"),
        controls,
        &goodputs,
        "Mb/s",
        Target::AtLeast(least),
    );
    let delays: Vec<_> = bulks.iter().map(|bulk| bulk.queuing_ms(99)).collect();
    compare(sheet, &format!("{case}: p99 queuing"), controls, &delays, "ms", Target::None);
}

/// The target is for the first value over the second.
fn compare(
    sheet: &mut Sheet,
    what: &str,
    controls: &[&str],
    values: &[f64],
    unit: &'static str,
    target: Target,
) {
    for (control, &value) in controls.iter().zip(values) {
        sheet.add(format!("{what}, {control}"), value, unit, Target::None);
    }
    sheet.add(format!("{what}, their ratio"), values[0] / values[1], "x", target);
}
