//! One transfer beside UDP at half the link, a second on and a second off.

use falcon_lab::Topology;
use falcon_lab::topology::Family;
use falcon_lab::trial::{self, BUFFER, Bottleneck, Outcome};
use falcon_linux::Stop;
use falcon_report::{Chart, Unit};

use super::connections::Connections;
use super::sheet::{DELAY, GOODPUT, Sheet, delay_line, goodput_line};
use super::{Contender, at_once, milliseconds};
use crate::Target;

pub(crate) fn near() {
    Sheet::fill(|sheet| shorter_queue(sheet, "near", Family::Ipv6, &Contender::all(), 60.0, 97.0));
}

pub(crate) fn ipv4() {
    Sheet::fill(|sheet| shorter_queue(sheet, "ipv4", Family::Ipv4, &Contender::all(), 60.0, 97.0));
}

pub(crate) fn quic() {
    let both = [Contender::QuicFalcon, Contender::QuicCubic];
    Sheet::fill(|sheet| shorter_queue(sheet, "quic", Family::Ipv6, &both, 10.0, 90.0));
}

pub(crate) fn far() {
    Sheet::fill(|sheet| no_worse(sheet, "far", Bottleneck::Last));
}

pub(crate) fn plain() {
    Sheet::fill(|sheet| no_worse(sheet, "plain", Bottleneck::Unobserved));
}

/// Needs a kernel with fq_codel, CAKE, BBR and DCTCP. The first two hold several queues, so the delay is the sender's RTT
/// less its least.
pub(crate) fn under_aqm() {
    let htb = "qdisc root handle 1: htb default 1\nclass parent 1: classid 1:1 htb rate 50mbit";
    let fq_codel = format!("{htb}\nqdisc parent 1:1 fq_codel");
    let dctcp = format!("{htb}\nqdisc parent 1:1 fq_codel ce_threshold 1ms");
    let fifo = format!("{htb}\nqdisc parent 1:1 bfifo limit 750000");
    let cases = [
        ("FIFO", fifo.as_str(), ["falcon", "bbr", "cubic"].as_slice()),
        ("fq_codel", &fq_codel, &["falcon", "cubic"]),
        ("CAKE", "qdisc root cake bandwidth 50mbit", &["falcon", "cubic"]),
        ("marking at 1 ms", &dctcp, &["dctcp"]),
    ];
    Sheet::fill(|sheet| {
        let mut points = Vec::new();
        for (queue, tc, controls) in cases {
            for &control in controls.iter().filter(|&&it| it == "falcon" || trial::is_available(it))
            {
                let (used, p99) = beside_wave(tc, control);
                points.push((format!("{control}, {queue}"), vec![(used, 1e6 * p99)]));
                let target = if control == "falcon" { Target::AtLeast(95.0) } else { Target::None };
                sheet.add(format!("{queue}, {control}: free capacity used"), used, "%", target);
                sheet.add(
                    format!("{queue}, {control}: queuing delay, p99"),
                    p99,
                    "ms",
                    Target::None,
                );
            }
        }
        let axes =
            [("Free capacity used, %", Unit::Number), ("p99 queuing delay", Unit::Nanoseconds)];
        let mut chart = Chart::new("Delay against utilization", axes, points);
        chart.y.is_log = true;
        sheet.save("delay-utilization", &chart);
    });
}

fn beside_wave(tc: &str, control: &str) -> (f64, f64) {
    let slow = format!("delay = '29800us', shaped_from = ['first'], tc = {tc:?}");
    let net = super::loads::line(control, &slow, "", "");
    let length = trial::WARM_UP + 6 * trial::PHASE;
    let load = net.sender("neighbour", "receiver", 0);
    let connections = Connections::open(&net, control, &[net.address("receiver")]);
    let _load = load.start_square_wave(trial::RATE / 2, trial::PHASE, length).unwrap();
    let bulk = connections.bulk(trial::WARM_UP..length);
    let frames = bulk.goodput() * 1514.0 / 1428.0;
    (100.0 * frames / (0.75 * trial::RATE as f64), bulk.queuing_ms(99))
}

fn shorter_queue(
    sheet: &mut Sheet,
    name: &str,
    family: Family,
    all: &[Contender],
    times: f64,
    percent: f64,
) {
    let run = |contender| run(contender, family, Bottleneck::First, 6);
    // FALCON has the machine to itself, since a millisecond shows in its queue.
    let outcomes: Vec<_> = [run(all[0])].into_iter().chain(at_once(&all[1..], run)).collect();
    describe(sheet, name, Bottleneck::First, all, &outcomes, Target::AtLeast(percent));
    let best = outcomes[1..].iter().map(|outcome| outcome.delay(99)).min().unwrap();
    let ratio = best.div_duration_f64(outcomes[0].delay(99));
    sheet.add("the best other p99 over FALCON's".to_owned(), ratio, "x", Target::AtLeast(times));
}

/// Longer, since CUBIC's goodput swings from one cycle to the next.
fn no_worse(sheet: &mut Sheet, name: &str, bottleneck: Bottleneck) {
    let all = Contender::all();
    let outcomes = at_once(&all, |contender| run(contender, Family::Ipv6, bottleneck, 14));
    describe(sheet, name, bottleneck, &all, &outcomes, Target::None);
    let [falcon, .., cubic] = &outcomes[..] else { unreachable!() };
    let goodput = falcon.goodput() / cubic.goodput();
    sheet.add("FALCON's goodput over CUBIC's".to_owned(), goodput, "x", Target::AtLeast(0.95));
    let delay = falcon.delay(99).div_duration_f64(cubic.delay(99));
    sheet.add("FALCON's p99 over CUBIC's".to_owned(), delay, "x", Target::AtMost(1.1));
}

fn run(contender: Contender, family: Family, bottleneck: Bottleneck, cycles: u32) -> Outcome {
    let lab =
        contender.lab(Topology { family, ..trial::long_path(bottleneck, BUFFER) }, &["sender"]);
    let start = |length| contender.start(&lab, ["sender", "receiver"], length);
    Outcome::beside_square_wave(&lab, cycles, &Stop::new().unwrap(), start).unwrap()
}

fn describe(
    sheet: &mut Sheet,
    name: &str,
    bottleneck: Bottleneck,
    all: &[Contender],
    outcomes: &[Outcome],
    least_use: Target,
) {
    let each = || all.iter().map(|contender| contender.name()).zip(outcomes);
    for (index, (who, outcome)) in each().enumerate() {
        let warm_up = outcome.span.start..outcome.measured().start;
        let delays = [
            ("queuing delay, median", outcome.delay(50)),
            ("queuing delay, p99", outcome.delay(99)),
            ("queuing delay in the warm-up, worst", outcome.gauge.delay(&warm_up, 100)),
        ];
        for (what, delay) in delays {
            sheet.add(format!("{who}: {what}"), milliseconds(delay), "ms", Target::None);
        }
        sheet.add(format!("{who}: goodput"), outcome.goodput() / 1e6, "Mb/s", Target::None);
        let used = 100.0 * outcome.use_of_free_capacity();
        let target = if index == 0 { least_use } else { Target::None };
        sheet.add(format!("{who}: free capacity used"), used, "%", target);
    }
    sheet.add_probes(all[0].name(), &outcomes[0].gauge, &outcomes[0].measured());

    let title = match bottleneck {
        Bottleneck::First => "Bottleneck at the first router",
        Bottleneck::Last => "Bottleneck at the last router",
        Bottleneck::Unobserved => "No FALCON routers",
    };
    let delays = each().map(|(who, outcome)| delay_line(who, &outcome.gauge, &outcome.span));
    sheet.plot(&format!("{name}-delay"), title, DELAY, delays);
    let rates = each().map(|(who, outcome)| goodput_line(who, &outcome.cargo, &outcome.span));
    sheet.plot(&format!("{name}-goodput"), title, GOODPUT, rates);
}
