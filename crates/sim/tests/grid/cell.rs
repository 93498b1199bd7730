//! One set-up of the grid, drawn from a seed.

use std::fmt::{self, Write};

use fastrand::Rng;

/// The bytes of a data frame, and of its payload.
pub(crate) const FRAME: f64 = 1500.0;
const PAYLOAD: f64 = 1446.0;

/// Senders `a0`... reach `b0`... over `s0`, `s1` and `s2`. The link from `s0` to `s1` is the slow one.
#[derive(Debug, Clone)]
pub(crate) struct Cell {
    pub(crate) seed: u64,
    pub(crate) senders: usize,
    pub(crate) bps: f64,
    /// The mean, in seconds. Each sender's is 0.5 to 1.5 times that.
    pub(crate) rtt: f64,
    /// The part of the RTT that lies before the bottleneck.
    pub(crate) position: f64,
    pub(crate) buffer_bdp: f64,
    pub(crate) load: Load,
    pub(crate) beside: Beside,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Load {
    Bulk,
    /// Transfers of 3 to 300 kB at random times, for 60% of the link.
    Requests,
    /// Thirty frames a second from each sender, for 70% of the link.
    Video,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Beside {
    Nothing,
    /// Uncontrolled traffic takes this part of the link, by turns.
    CrossTraffic(f64),
    /// A class of higher priority does.
    ChangingCapacity(f64),
    RandomLoss(f64),
    /// Other senders use only the first link, and twice as many only the second, which is as slow.
    SecondBottleneck,
    Rivals(usize, &'static str),
}

impl Cell {
    pub(crate) fn draw(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        loop {
            let mut between = |low: f64, high: f64| low * (high / low).powf(random.f64());
            let senders = between(1.0, 1001.0) as usize;
            let bps = between(2e6, 400e9);
            let rtt = between(10e-6, 0.3);
            let buffer_bdp = between(0.1, 4.0);
            let part = between(0.2, 0.7);
            let beside = match random.u8(..10) {
                0..=2 => Beside::Nothing,
                3 | 4 => Beside::CrossTraffic(part),
                5 => Beside::ChangingCapacity(part),
                6 => Beside::RandomLoss(part / 70.0),
                7 => Beside::SecondBottleneck,
                8 => Beside::Rivals(random.usize(1..=8), "cubic"),
                _ => Beside::Rivals(random.usize(1..=8), "bbr"),
            };
            let load = match (random.u8(..6), beside) {
                (0, Beside::Nothing | Beside::RandomLoss(_)) => Load::Requests,
                (1, Beside::Nothing | Beside::RandomLoss(_)) => Load::Video,
                _ => Load::Bulk,
            };
            let position = [0.01, 0.5, 0.99][random.usize(..3)];
            let cell = Self { seed, senders, bps, rtt, position, buffer_bdp, load, beside };
            if cell.is_practical() {
                return cell;
            }
        }
    }

    /// Leaves out buffers too short for a burst, shares too thin for TCP, and runs too long to wait for.
    fn is_practical(&self) -> bool {
        let most_senders = match self.beside {
            Beside::Rivals(..) => 16,
            Beside::SecondBottleneck => 250,
            _ => 1000,
        };
        self.senders <= most_senders
            && self.buffer() >= 8.0 * FRAME
            && self.bps / self.senders as f64 >= 100e3
            && self.bps * self.seconds() / 8.0 / FRAME <= MAX_PACKETS
    }

    pub(crate) fn buffer(&self) -> f64 {
        (self.buffer_bdp * self.bps * self.rtt / 8.0).floor()
    }

    /// The run's length. Its first third is the warm-up.
    pub(crate) fn seconds(&self) -> f64 {
        let packets = (600.0 * self.senders as f64).max(30_000.0);
        let least = match (self.load, self.beside) {
            (_, Beside::Rivals(..)) => 20.0,
            (Load::Video, _) => 1.0,
            _ => 0.03,
        };
        (100.0 * self.rtt * (1.0 + self.buffer_bdp))
            .max(packets * 8.0 * FRAME / self.bps)
            .max(least)
    }

    /// The scenario. At `s0`, port 0 is the bottleneck, and the senders' follow.
    pub(crate) fn scenario(&self, cc: &str) -> String {
        let Self { senders, bps, rtt, position, seed, .. } = *self;
        let random = &mut Rng::with_seed(seed);
        let seconds = self.seconds();
        let nanos = |seconds: f64| format!("'{}ns'", (seconds * 1e9).max(1.0) as u64);
        let rate = |bps: f64| format!("'{}kbit'", (bps / 1e3) as u64);
        let slow = format!("rate = {}, delay = '1ns'", rate(bps));
        let (first, second) = match self.beside {
            Beside::RandomLoss(loss) => (slow, format!("loss = {loss}")),
            Beside::SecondBottleneck => (slow.clone(), slow),
            _ => (slow, "delay = '1ns'".to_owned()),
        };
        let mut links = format!(
            "{{ between = ['s0', 's1'], {first} }}, {{ between = ['s1', 's2'], {second} }}"
        );
        let mut hosts = Vec::new();
        let mut add_pair = |ends: [&str; 2], random: &mut Rng| {
            let one_way = rtt / 2.0 * if senders > 1 { 0.5 + random.f64() } else { 1.0 };
            let names = ["a", "b"].map(|side| format!("{side}{}", hosts.len() / 2));
            for ((name, switch), part) in names.iter().zip(ends).zip([position, 1.0 - position]) {
                let delay = nanos(one_way * part);
                write!(links, ", {{ between = ['{name}', '{switch}'], delay = {delay} }}").unwrap();
            }
            let pair = format!("from = '{}'\nto = '{}'", names[0], names[1]);
            hosts.extend(names);
            pair
        };
        let start = |random: &mut Rng| format!("start = {}", nanos(random.f64() * seconds / 12.0));

        let mut traffic = String::new();
        let mut add = |table: String| traffic += &(table + "\n");
        let each = bps / senders as f64;
        for _ in 0..senders {
            let pair = add_pair(["s0", "s2"], random);
            add(match self.load {
                Load::Bulk => format!("[[flow]]\n{pair}\n{}", start(random)),
                Load::Requests => format!(
                    "[[poisson]]\n{pair}\nload = {}\nsizes = [['3KB', 0], ['30KB', 80], ['300KB', 100]]",
                    0.6 / senders as f64 / EDGE_SPEEDUP
                ),
                Load::Video => format!(
                    "[[incast]]\n{pair}\nsize = '{}B'\nevery = '33333us'\nstart = {}",
                    (0.7 * each / 8.0 / 30.0) as u64,
                    nanos(random.f64() / 30.0)
                ),
            });
        }
        let mut classes = "";
        match self.beside {
            Beside::CrossTraffic(part) | Beside::ChangingCapacity(part) => {
                let span = nanos(seconds / 6.0);
                let pair = add_pair(["s0", "s2"], random);
                add(format!(
                    "[[on_off]]\n{pair}\nrate = {}\non = {span}\noff = {span}",
                    rate(part * bps)
                ));
                if matches!(self.beside, Beside::ChangingCapacity(_)) {
                    classes = "class = [{ name = 'data' }, { name = 'first', priority = 1 }]";
                    add("class = 'first'".to_owned());
                }
            }
            Beside::SecondBottleneck => {
                for ends in [["s0", "s1"], ["s1", "s2"], ["s1", "s2"]].repeat(senders) {
                    add(format!("[[flow]]\n{}\n{}", add_pair(ends, random), start(random)));
                }
            }
            Beside::Rivals(count, cc) => {
                for _ in 0..count {
                    let pair = add_pair(["s0", "s2"], random);
                    add(format!("[[flow]]\n{pair}\n{}\nrival = '{cc}'", start(random)));
                }
            }
            Beside::Nothing | Beside::RandomLoss(_) => {}
        }
        format!(
            "duration = {}\nseed = {seed}\n{classes}
            topology = {{ hosts = {hosts:?}, switches = ['s0', 's1', 's2'], rate = {}, link = [{links}] }}
            switch = {{ flow_control = 'none', limit = '{}B' }}
            transport = {{ cc = '{cc}', payload = '{PAYLOAD}B', header = '{}B', min_timeout = {} }}
            {traffic}",
            nanos(seconds),
            rate(EDGE_SPEEDUP * bps),
            self.buffer(),
            FRAME - PAYLOAD,
            nanos((50.0 * rtt).clamp(1e-3, 0.2)),
        )
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, senders, buffer_bdp, load, .. } = self;
        let position = ["near", "midway", "far"][(self.position * 3.0) as usize];
        write!(
            f,
            "{seed}: {senders} × {load:?}, {:.0} Mb/s, {:.3} ms, {position}, {buffer_bdp:.1} BDP ({:.0} frames), {:.3?}",
            self.bps / 1e6,
            self.rtt * 1e3,
            self.buffer() / FRAME,
            self.beside,
        )
    }
}

const MAX_PACKETS: f64 = 1_100_000.0;
/// Of all other links over the bottleneck.
const EDGE_SPEEDUP: f64 = 4.0;
