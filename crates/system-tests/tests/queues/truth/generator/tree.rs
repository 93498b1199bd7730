//! Trees of qdiscs, and what their settings say of the monitored flow's queue.

use std::time::Duration;

use fastrand::Rng;

use super::super::case::{Queue, RateChange};
use super::super::load::Flow;
use super::{Site, View, classifier, leaf, pick};

pub(super) struct Tree {
    pub(super) name: String,
    pub(super) tc: Vec<String>,
    pub(super) keys: Vec<String>,
    pub(super) queues: Vec<Queue>,
    pub(super) netem_delay: Duration,
    /// Whether netem has the rate, and so also delays each frame by its own length.
    pub(super) serializes: bool,
    pub(super) rate_change: Option<RateChange>,
    /// A sparse flow of the monitored class, and one of another class.
    pub(super) own: Flow,
    pub(super) other: Option<Flow>,
    pub(super) other_goes_first: bool,
    /// The most that the monitored class may send, and what it gets whatever the other does.
    pub(super) capacity: u64,
    pub(super) guarantee: u64,
    pub(super) buffer_frames: u64,
}

/// Enough for a late timer to cost no throughput.
const BURSTS: &str = "burst 4000 cburst 4000 quantum 1514";

impl Tree {
    pub(super) fn draw(random: &mut Rng, site: &Site) -> Self {
        let buffer_frames = site.rate / 8 * random.u64(25..=100) / 1000 / site.frame_len;
        let mut tree = Self {
            name: String::new(),
            tc: Vec::new(),
            keys: Vec::new(),
            queues: Vec::new(),
            netem_delay: Duration::ZERO,
            serializes: false,
            rate_change: None,
            own: Flow::sparse(),
            other: None,
            other_goes_first: false,
            capacity: site.rate,
            guarantee: site.rate / 2,
            buffer_frames,
        };
        match random.u8(..20) {
            0..=2 => tree.cake(random, site),
            3 => tree.netem(random, site),
            4..=6 if site.is_bare_veth => tree.rings(random, site),
            4..=9 => tree.one_class(random, site),
            _ if site.view == View::Nothing => tree.one_class(random, site),
            _ => tree.classes(random, site),
        }
        tree
    }

    /// Adds the `tc` line that sets the link's rate. It may later change the rate too.
    fn shaper(&mut self, random: &mut Rng, rate: u64, line: impl Fn(u64) -> String) {
        self.tc.push(line(rate));
        let percent = random.u64(50..=75);
        let commands = [line(rate * percent / 100), line(rate)];
        self.rate_change =
            random.bool().then_some(RateChange { commands, factor: percent as f64 / 100.0 });
    }

    fn leaf(&mut self, random: &mut Rng, site: &Site, needs_prompt: bool) -> String {
        let leaf = leaf::draw(random, self.buffer_frames, site.frame_len, needs_prompt);
        self.name += &format!(" over {}", leaf.kind);
        self.netem_delay = leaf.netem_delay;
        leaf.qdisc
    }

    fn cake(&mut self, random: &mut Rng, site: &Site) {
        let tins = pick(random, &["besteffort", "diffserv3", "diffserv4"]);
        let flows = pick(random, &["triple-isolate", "flows", "dual-dsthost", "flowblind"]);
        self.name = format!("cake {tins} {flows}");
        // A packet takes about 2 kB of memory, whatever its length.
        let mut options = format!("{tins} {flows} memlimit {}", 2300 * self.buffer_frames);
        let mut queue = Queue::new("root", &[("root", site.rate)]);
        if site.is_bare_veth && random.bool() {
            let overhead = random.u64(18..=64);
            options += &format!(" overhead {overhead}");
            // It is added to the IP packet, and `tc -s` counts the Ethernet header already.
            queue.limits[0].overhead = overhead - 14;
        }
        self.shaper(random, site.rate, |rate| {
            format!("qdisc root handle 1: cake bandwidth {rate}bit {options}")
        });
        self.queues.push(queue);
        if tins != "besteffort" && site.view != View::Nothing {
            // Of the tins for best effort and for voice.
            let voice = Flow { dscp: 46, ..self.own };
            self.other =
                Some(if random.bool() { voice } else { std::mem::replace(&mut self.own, voice) });
            self.guarantee = site.rate / 4;
        }
    }

    fn netem(&mut self, random: &mut Rng, site: &Site) {
        self.name = "netem rate".to_owned();
        self.serializes = true;
        let milliseconds = pick(random, &[0, 10, 30]);
        self.netem_delay = Duration::from_millis(milliseconds);
        let limit = self.buffer_frames + 2 * milliseconds;
        self.shaper(random, site.rate, |rate| {
            format!(
                "qdisc root handle 1: netem rate {rate}bit delay {milliseconds}ms limit {limit}"
            )
        });
        self.queues.push(Queue::new("root", &[("root", site.rate)]));
    }

    fn rings(&mut self, random: &mut Rng, site: &Site) {
        let shaper = pick(random, &["tbf", "htb"]);
        self.name = format!("mq over {shaper}");
        let leaf = self.leaf(random, site, false);
        let rings = random.u32(2..=4);
        let rate = site.rate;
        self.keys.push(format!("rings = {rings}"));
        self.tc.push("qdisc root handle 9: mq".to_owned());
        for ring in 1..=rings {
            let qdisc = format!("qdisc parent 9:{ring} handle {ring}: {shaper}");
            if shaper == "tbf" {
                self.tc.push(format!("{qdisc} rate {rate}bit burst 4000 limit 100000"));
            } else {
                self.tc.push(format!("{qdisc} default 1"));
                self.tc.push(format!(
                    "class parent {ring}: classid {ring}:1 htb rate {rate}bit {BURSTS}"
                ));
            }
            let class = format!("{ring}:1");
            self.tc.push(format!("qdisc parent {class} {leaf}"));
            self.queues.push(Queue::new(&class, &[(&class, rate)]));
        }
    }

    fn one_class(&mut self, random: &mut Rng, site: &Site) {
        let rate = site.rate;
        let shaper = pick(
            random,
            &["tbf", "htb", "htb with an idle ceiling", "htb above its parent", "hfsc"],
        );
        self.name = shaper.to_owned();
        let leaf = self.leaf(random, site, shaper == "hfsc");
        match shaper {
            "tbf" => self.tbf(random, rate),
            "hfsc" => {
                self.tc.push("qdisc root handle 1: hfsc default 1".to_owned());
                self.shaper(random, rate, |rate| {
                    format!("class parent 1: classid 1:1 hfsc sc rate {rate}bit ul rate {rate}bit")
                });
            }
            _ => {
                self.tc.push("qdisc root handle 1: htb default 1".to_owned());
                let mut parent = "1:";
                if shaper == "htb above its parent" {
                    self.tc.push(format!(
                        "class parent 1: classid 1:9 htb rate {}bit {BURSTS}",
                        rate / 3
                    ));
                    parent = "1:9";
                }
                let ceiling =
                    if shaper == "htb with an idle ceiling" { "ceil 100mbit" } else { "" };
                self.shaper(random, rate, |rate| {
                    format!(
                        "class parent {parent} classid 1:1 htb rate {rate}bit {ceiling} {BURSTS}"
                    )
                });
            }
        }
        self.tc.push(format!("qdisc parent 1:1 {leaf}"));
        self.queues.push(Queue::new("1:1", &[("root", rate)]));
        // Changing a TBF also resets the limit of a FIFO under it.
        self.rate_change.take_if(|_| shaper == "tbf" && leaf.contains("fifo"));
    }

    fn tbf(&mut self, random: &mut Rng, rate: u64) {
        self.shaper(random, rate, |rate| {
            format!("qdisc root handle 1: tbf rate {rate}bit burst 4000 limit 100000")
        });
    }

    /// Up to four classes of the qdisc `2:`.
    fn classes(&mut self, random: &mut Rng, site: &Site) {
        let rate = site.rate;
        let scheduler = pick(random, &["htb", "htb", "htb", "hfsc", "prio", "drr", "ets"]);
        let count = random.u32(2..=4);
        let own = random.u32(1..=count);
        let other = (own + random.u32(..count - 1)) % count + 1;
        let mut queue = Queue::new(&format!("2:{own}"), &[("root", rate)]);
        let priomap: Vec<_> =
            (0..16).map(|band| if band < count { band } else { 0 }.to_string()).collect();
        let priomap = priomap.join(" ");
        let share = rate / u64::from(count);
        self.guarantee = rate / 4;
        match scheduler {
            "htb" => {
                self.capacity = pick(random, &[rate, rate, rate * 3 / 4, share]);
                self.tc.push("qdisc root handle 2: htb default 1".to_owned());
                self.tc.push(format!("class parent 2: classid 2:9 htb rate {rate}bit {BURSTS}"));
                for class in 1..=count {
                    let ceiling = if class == own {
                        self.capacity
                    } else {
                        pick(random, &[rate, rate * 3 / 4])
                    };
                    self.tc.push(format!(
                        "class parent 2:9 classid 2:{class} htb rate {share}bit ceil {ceiling}bit prio {} {BURSTS}",
                        random.u8(..2)
                    ));
                }
                queue = Queue::new(&queue.qdisc, &[("root", rate), (&queue.qdisc, self.capacity)]);
            }
            "hfsc" => {
                self.tc.push("qdisc root handle 2: hfsc default 1".to_owned());
                self.shaper(random, rate, |rate| {
                    format!("class parent 2: classid 2:9 hfsc ls rate {rate}bit ul rate {rate}bit")
                });
                for class in 1..=count {
                    let share = share * random.u64(1..=2) / 2;
                    self.tc.push(format!(
                        "class parent 2:9 classid 2:{class} hfsc ls rate {share}bit"
                    ));
                }
            }
            _ => {
                self.tbf(random, rate);
                let options = match scheduler {
                    "prio" => format!("bands {count} priomap {priomap}"),
                    "ets" => {
                        let quanta = [" 1600", " 3200", " 2400"][..count as usize - 1].concat();
                        format!("strict 1 quanta{quanta} priomap {priomap}")
                    }
                    _ => String::new(),
                };
                self.tc.push(format!("qdisc parent 1:1 handle 2: {scheduler} {options}"));
                self.other_goes_first =
                    scheduler == "prio" && other < own || scheduler == "ets" && other == 1;
            }
        }
        if scheduler == "drr" {
            for class in 1..=count {
                self.tc.push(format!(
                    "class parent 2: classid 2:{class} drr quantum {}",
                    random.u32(1600..=3200)
                ));
            }
            self.tc.push(
                "filter parent 2: prio 9 protocol all u32 match u32 0 0 classid 2:1".to_owned(),
            );
        }
        self.name = scheduler.to_owned();
        let leaf = self.leaf(random, site, scheduler != "htb");
        self.tc.extend((1..=count).map(|class| format!("qdisc parent 2:{class} {leaf}")));
        self.queues.push(queue);

        let classifier =
            classifier::draw(random, site.view, [own, other], matches!(scheduler, "prio" | "ets"));
        self.name += &format!(", {}", classifier.name);
        self.tc.extend(classifier.filters);
        if !classifier.rules.is_empty() {
            self.keys.push(format!("nft = '''\n{}\n'''", classifier.rules.join("\n")));
        }
        self.own = classifier.flows[0];
        self.other = Some(classifier.flows[1]);
    }
}
