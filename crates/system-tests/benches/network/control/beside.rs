//! One transfer beside one kernel CUBIC flow with the same round trip, which later leaves.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use falcon_lab::trial::{self, Bottleneck, Cargo, Gauge, RATE, RTT};
use falcon_report::{Chart, Unit};

use super::sheet::{DELAY, Sheet, delay_line, line};
use super::{Contender, at_once, milliseconds};
use crate::Target;

/// In bandwidth-delay products.
const BUFFERS: [f64; 4] = [0.5, 1.0, 2.0, 4.0];
const SETTLING: Duration = Duration::from_secs(5);
const TOGETHER: Duration = Duration::from_secs(30);
const ALONE: Duration = Duration::from_secs(4);

struct Contest {
    began: Instant,
    cargo: Cargo,
    gauge: Gauge,
}

pub(crate) fn run() {
    let all = Contender::all();
    Sheet::fill(|sheet| {
        let contests = BUFFERS.map(|buffer| at_once(&all, |who| Contest::run(who, buffer)));
        for (buffer, contests) in BUFFERS.iter().zip(&contests) {
            for (who, contest) in all.iter().zip(contests) {
                let target =
                    if who.is_falcon() { Target::Within(30.0, 75.0) } else { Target::None };
                let what = format!("{buffer} BDP: link taken by {}", who.name());
                sheet.add(what, contest.share(&contest.measured()), "%", target);
            }
            let (falcon, end) = (&contests[0], contests[0].whole().end);
            let delay = falcon.gauge.delay(&(end - Duration::from_secs(1)..end), 99);
            let what = format!("{buffer} BDP: FALCON's p99 delay 3 s after CUBIC has left");
            sheet.add(what, milliseconds(delay), "ms", Target::None);
            sheet.add_probes(&format!("{buffer} BDP"), &falcon.gauge, &falcon.measured());
        }
        plot(sheet, &all, &contests);
    });
}

fn plot(sheet: &Sheet, all: &[Contender], contests: &[Vec<Contest>]) {
    const SHARE: (&str, Unit) = ("Percent of the link", Unit::Number);
    let shares = all.iter().enumerate().map(|(index, who)| {
        let shares = contests.iter().map(|each| each[index].share(&each[index].measured()));
        (who.name().to_owned(), BUFFERS.into_iter().zip(shares).collect())
    });
    let axes = [("Buffer in bandwidth-delay products", Unit::Number), SHARE];
    sheet.save("beside", &Chart::new("Beside one CUBIC flow", axes, shares));

    let falcons =
        || BUFFERS.iter().zip(contests).map(|(size, all)| (format!("{size} BDP"), &all[0]));
    let title = "FALCON beside a CUBIC flow that leaves";
    let step = Duration::from_millis(500);
    let shares =
        falcons().map(|(name, own)| line(&name, &own.whole(), step, |part| own.share(part)));
    sheet.plot("beside-share", title, SHARE, shares);
    let delays = falcons().map(|(name, own)| delay_line(&name, &own.gauge, &own.whole()));
    sheet.plot("beside-delay", title, DELAY, delays);
}

impl Contest {
    fn run(contender: Contender, buffer: f64) -> Self {
        let lab =
            contender.lab(trial::long_path(Bottleneck::First, RTT.mul_f64(buffer)), &["sender"]);
        let gauge = Gauge::start(&lab).unwrap();
        let cubic = Contender::Cubic.start(&lab, ["neighbour", "receiver"], TOGETHER).unwrap();
        let own = contender.start(&lab, ["sender", "receiver"], TOGETHER + ALONE).unwrap();
        let began = Instant::now();
        sleep(TOGETHER);
        cubic.abandon().unwrap();
        sleep(ALONE);
        Self { began, cargo: own.abandon().unwrap(), gauge: gauge.stop().unwrap() }
    }

    fn whole(&self) -> Range<Instant> {
        self.began..self.began + TOGETHER + ALONE
    }

    fn measured(&self) -> Range<Instant> {
        self.began + SETTLING..self.began + TOGETHER
    }

    fn share(&self, span: &Range<Instant>) -> f64 {
        100.0 * self.cargo.frame_rate(span) / RATE as f64
    }
}
