//! `falcon doctor` on whether probes have priority, with the kernel as the judge of each fix.

use std::thread;
use std::time::{Duration, Instant};

use falcon_linux::netlink::Netlink;
use falcon_testkit::{eventually, holds, require_root};

use crate::doctor::{Patient, fix_and_undo};
use crate::net::{FALCON, Net, number};

/// What each shaper below lets through to `d`, in bits a second.
const RATE: u64 = 2_000_000;

const ONE_CLASS: &str = "qdisc add dev eth1 root handle 1: htb default 1
    class add dev eth1 parent 1: classid 1:1 htb rate 2mbit burst 6000 cburst 6000";
const TREE: &str = "qdisc add dev eth1 root handle 1: htb default 20
    class add dev eth1 parent 1: classid 1:1 htb rate 2mbit burst 6000 cburst 6000
    class add dev eth1 parent 1:1 classid 1:20 htb rate 1mbit ceil 2mbit cburst 6000 prio 1";
const TBF: &str = "qdisc add dev eth1 root handle 1: tbf rate 2mbit burst 6000 limit 150000";
const FILTER: &str = "filter add dev eth1 parent 1: protocol";

/// How exactly an undo must bring the first state back.
#[derive(Clone, Copy, PartialEq)]
enum Undo {
    Exact,
    /// A queue that the kernel made comes back with a handle.
    ButForHandles,
}

struct Router(Net);

impl Router {
    fn new() -> Self {
        Self(Net::up("s:host:responder=false a:plain d:host:responder=false", &["s a", "a d"]))
    }

    fn set_up(&self, commands: &str) {
        let commands = commands.replace("SINK", &self.0.address("d"));
        self.0
            .sh("a", &format!("tc qdisc del dev eth1 root || :; echo '{commands}' | tc -batch -"));
    }

    fn patient<'a>(&'a self, flags: &'a str) -> Patient<'a> {
        Patient { net: &self.0, node: "a", flags }
    }

    /// As a node, each run of the doctor would load the data plane, which is slow in the guest.
    fn priority_with(&self, flags: &str) -> serde_json::Value {
        self.patient(&format!("--role router {flags}")).check("priority")
    }

    fn priority(&self) -> serde_json::Value {
        self.priority_with("--interface eth0,eth1")
    }

    /// All that `tc` shows of a device but counters, in sorted lines.
    fn state(&self, device: &str, undo: Undo) -> Vec<String> {
        let script = format!(
            "tc -d qdisc show dev {device} invisible; tc -d class show dev {device}
            tc filter show dev {device}"
        );
        let is_automatic =
            |word: &str| word == "0:" || word.len() == 5 && word.ends_with(':') && word >= "8000";
        let without_counters = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            let is_kept = |&at: &usize| {
                let is_count = at > 0 && ["refcnt", "direct_packets_stat"].contains(&words[at - 1]);
                let is_handle = is_automatic(words[at]) || words[at] == "leaf";
                !(is_count || is_handle && undo == Undo::ButForHandles)
            };
            (0..words.len()).filter(is_kept).map(|at| words[at]).collect::<Vec<_>>().join(" ")
        };
        let mut lines: Vec<_> = self.0.sh("a", &script).lines().map(without_counters).collect();
        lines.sort();
        lines
    }

    /// Applies the one fix, and runs `check` before undoing it.
    #[track_caller]
    fn fix_and_restore(
        &self,
        device: &str,
        flags: &str,
        says: &str,
        undo: Undo,
        check: impl FnOnce(&str),
    ) {
        let before = self.state(device, undo);
        let [fix, restore] = fix_and_undo(&self.priority_with(flags), says);
        self.0.sh("a", &fix);
        let after = self.priority_with(flags);
        assert_eq!(after["status"], "ok", "{after} after {fix}");
        check(&fix);
        self.0.sh("a", &restore);
        assert_eq!(self.state(device, undo), before, "after {restore}");
    }

    /// After the fix, the shaper has its rate under either class and both, and DSCP 48 does not wait.
    #[track_caller]
    fn cure(&self, device: &str, commands: &str, undo: Undo) {
        self.set_up(commands);
        let before = self.state(device, Undo::ButForHandles);
        self.fix_and_restore(
            device,
            "--interface eth0,eth1",
            "with all other traffic",
            undo,
            |fix| {
                // A leaf has moved, so it is known by its parameters.
                let after = self.state(device, Undo::ButForHandles).join("\n");
                for line in before.iter().filter(|line| !line.starts_with("class")) {
                    let kept = line.split_once(" limit ").map_or(line.as_str(), |(_, rest)| rest);
                    assert!(after.contains(kept), "{line} is gone from\n{after}");
                }
                for classes in [&[48][..], &[0, 48], &[0]] {
                    let start =
                        |&class| self.0.sender("s", "d", class).start(3 * RATE / 2, LONGEST_LOAD);
                    let _load: Vec<_> = classes.iter().map(|class| start(class).unwrap()).collect();
                    eventually(|| {
                        let share = self.measure_rate() / RATE as f64;
                        holds((0.93..1.07).contains(&share), (share, classes, fix))
                    });
                    if classes == [0] {
                        eventually(|| holds(self.is_answered_at_once(), fix));
                    }
                }
            },
        );
    }

    /// The bits a second that leave for `d`, over half a second.
    fn measure_rate(&self) -> f64 {
        let mut netlink = self.0.namespace("a").run(Netlink::open).unwrap().unwrap();
        let mut sample = || (netlink.link_named("eth1").unwrap().unwrap().sent, Instant::now());
        let (first, start) = sample();
        thread::sleep(Duration::from_millis(500));
        let (last, end) = sample();
        8.0 * (last - first) as f64 / (end - start).as_secs_f64()
    }

    /// Of a ping in DSCP 48. The load keeps over 200 ms in the ordinary queue.
    fn is_answered_at_once(&self) -> bool {
        let mut ping = self.0.namespace("s").command("ping");
        ping.args(["-c1", "-W0.1", "-Q0xc0", &self.0.address("d")])
            .output()
            .unwrap()
            .status
            .success()
    }

    #[track_caller]
    fn assert_no_fix(&self, commands: &str, says: &str) {
        self.set_up(commands);
        assert_eq!(fix_and_undo(&self.priority(), says), ["", ""]);
    }

    #[track_caller]
    fn assert_status(&self, commands: &str, status: &str) {
        self.set_up(commands);
        assert_eq!(self.priority()["status"], status, "{commands}: {}", self.priority());
    }
}

const LONGEST_LOAD: Duration = Duration::from_secs(120);

#[test]
fn after_the_fix_probes_pass_a_full_queue_that_is_still_shaped_and_read() {
    require_root!();
    let link = "a d; rate = '1Mbit', buffer = '1s', priority = false";
    let net = Net::up("s:host a:falcon d:host", &["s a", link]);
    let _load = net.sender("s", "d", 0).start(2_000_000, LONGEST_LOAD).unwrap();
    let is_full = |line: &serde_json::Value| line["path_queue_delay_us"].as_u64() > Some(800_000);
    net.answer_where("", |line| is_full(line) && number(&line["rtt_us"]) > 400_000);
    Patient { net: &net, node: "a", flags: "" }
        .cure("priority", "eth1 queues DSCP 48 with all other");
    let line = net.answer_where("", |line| is_full(line) && number(&line["rtt_us"]) < 100_000);
    assert_eq!(line["hops"][0]["capacity_bps"], 1_000_000);
}

#[test]
fn a_fix_keeps_the_rate_of_an_htb() {
    require_root!();
    let router = Router::new();
    router.cure("eth1", ONE_CLASS, Undo::Exact);
    router.cure("eth1", TREE, Undo::Exact);
    let named_leaf = format!("{TREE}\nqdisc add dev eth1 parent 1:20 handle 20: bfifo limit 99999");
    router.cure("eth1", &named_leaf, Undo::Exact);
}

#[test]
fn a_fix_keeps_each_subscriber_to_its_rate_with_or_without_a_default_class() {
    require_root!();
    let router = Router::new();
    for default in ["", "default 30"] {
        let tree = format!(
            "qdisc add dev eth1 root handle 1: htb {default}
            class add dev eth1 parent 1: classid 1:1 htb rate 20mbit
            class add dev eth1 parent 1:1 classid 1:10 htb rate 5mbit
            class add dev eth1 parent 1:1 classid 1:20 htb rate 2mbit burst 6000 cburst 6000
            class add dev eth1 parent 1:1 classid 1:30 htb rate 1mbit
            qdisc add dev eth1 parent 1:10 handle 2: pfifo limit 77
            {FILTER} ipv6 u32 match ip6 dst 2001:db8::/48 flowid 1:10
            {FILTER} ipv6 u32 match ip6 dst SINK flowid 1:20"
        );
        router.cure("eth1", &tree, Undo::ButForHandles);
    }
}

#[test]
fn a_fix_keeps_the_rate_of_a_tbf_and_of_a_shaper_behind_an_ifb() {
    require_root!();
    let router = Router::new();
    router.cure("eth1", TBF, Undo::Exact);
    router.cure("eth1", &format!("{TBF} overhead 4"), Undo::ButForHandles);
    router.0.sh("a", "ip link add name shaper up type ifb");
    let ingress = "qdisc add dev eth0 ingress
        filter add dev eth0 ingress u32 match u32 0 0 action mirred egress redirect dev shaper";
    router.cure(
        "shaper",
        &format!("{}\n{ingress}", ONE_CLASS.replace("eth1", "shaper")),
        Undo::Exact,
    );
}

#[test]
fn a_class_of_their_own_is_put_first_but_given_no_more_of_the_link() {
    require_root!();
    let router = Router::new();
    let with_class = |parameters: &str| {
        format!(
            "{TREE}\nclass add dev eth1 parent 1:1 classid 1:10 htb {parameters}
            {FILTER} ipv6 u32 match ip6 priority 0xc0 0xfc flowid 1:10"
        )
    };
    router.assert_status(&with_class("rate 1mbit prio 0"), "ok");
    for (parameters, says) in [
        ("rate 1mbit burst 5000 prio 3", "prio of 3"),
        ("rate 100kbit ceil 2mbit prio 1", "sure of 100 kb/s"),
    ] {
        router.set_up(&with_class(parameters));
        let before = router.state("eth1", Undo::Exact).join("\n");
        router.fix_and_restore("eth1", "--interface eth1", says, Undo::Exact, |_| {
            let priority = &parameters[parameters.len() - "prio N".len()..];
            let expected =
                before.replace(&format!("1:10 parent 1:1 {priority}"), "1:10 parent 1:1 prio 0");
            assert_eq!(router.state("eth1", Undo::Exact).join("\n"), expected);
        });
    }
    router.assert_no_fix(&with_class("rate 8kbit prio 3"), "sure of 8 kb/s");
    let text = router.0.sh("a", &format!("'{FALCON}' doctor --interface eth1 || :"));
    assert!(text.contains("No command mends this") && !text.contains("fix:"), "{text}");

    router.set_up(&with_class("rate 1mbit prio 0"));
    let flags = "--interface eth1 --return-dscp 48,EF";
    let text = router.0.sh("a", &format!("'{FALCON}' doctor {flags} || :"));
    assert!(text.contains("\n    fix: tc ") && text.contains("\n   undo: tc "), "{text}");
    router.fix_and_restore("eth1", flags, "queues DSCP 46 with", Undo::Exact, |_| {});
}

#[test]
fn what_cannot_be_followed_or_mended_gets_no_command() {
    require_root!();
    let router = Router::new();
    router.assert_status("qdisc add dev eth1 root handle 1: htb", "ok");
    router.assert_no_fix(&format!("{TBF}\nqdisc add dev eth1 parent 1:1 htb"), "a default class");
    router.assert_no_fix("qdisc add dev eth1 root stab overhead 9 pfifo", "cannot be carried over");
    let hashed = format!(
        "{TREE}\n{FILTER} ipv6 prio 1 handle 2: u32 divisor 1
        {FILTER} ipv6 prio 1 u32 ht 2: match u32 0 0 flowid 1:20
        {FILTER} ipv6 prio 1 u32 match ip6 dst fd00::/16 link 2:"
    );
    router.assert_status(&hashed, "skipped");
    let subscribers = (0x100..0x100 + 513).map(|id| {
        format!(
            "\nclass add dev eth1 parent 1:1 classid 1:{id:x} htb rate 1mbit
            {FILTER} ipv6 prio 1 u32 match ip6 dst fd00:{id:x}::/32 flowid 1:{id:x}"
        )
    });
    router.assert_no_fix(&(TREE.to_owned() + &subscribers.collect::<String>()), "514 queues");
}

#[test]
fn a_root_fifo_and_each_transmit_ring_are_split() {
    require_root!();
    let router = Router::new();
    router.set_up("qdisc add dev eth1 root bfifo limit 12345");
    router.fix_and_restore("eth1", "--interface eth1", "in a bfifo", Undo::Exact, |_| {});
    router.0.sh(
        "a",
        "ip link add name many up numtxqueues 17 type veth; tc qdisc add dev many root handle 1: mq
        for ring in $(seq 17); do tc qdisc add dev many parent 1:$(printf %x $ring) pfifo limit $ring; done",
    );
    router.fix_and_restore("many", "--interface many", "in 17 queues", Undo::Exact, |_| {
        let qdiscs = router.0.sh("a", "tc qdisc show dev many");
        assert!((1..=17).all(|ring| qdiscs.contains(&format!("limit {ring}p"))), "{qdiscs}");
    });
}

/// The doctor knows of `prio` by its module, and the guest has no list of those.
fn stock_router() -> Router {
    let router = Router::new();
    router.set_up("qdisc add dev eth1 root prio");
    router
}

#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn a_fix_keeps_the_rate_and_the_aqm_of_other_schedulers() {
    require_root!();
    let router = stock_router();
    let under_tbf = format!("{TBF}\nqdisc add dev eth1 parent 1:1 handle 2:");
    let hfsc = "qdisc add dev eth1 root handle 1: hfsc default 1
        class add dev eth1 parent 1: classid 1:1 hfsc ls rate 2mbit ul rate 2mbit";
    let drr = format!(
        "{under_tbf} drr\nclass add dev eth1 parent 2: classid 2:1 drr
        filter add dev eth1 parent 2: protocol all u32 match u32 0 0 flowid 2:1"
    );
    let leaf = format!("{ONE_CLASS}\nqdisc add dev eth1 parent 1:1 handle 5:");
    for (commands, undo) in [
        (ONE_CLASS, Undo::Exact),
        (&format!("{under_tbf} prio"), Undo::Exact),
        (hfsc, Undo::ButForHandles),
        (&drr, Undo::ButForHandles),
        (
            &format!("{leaf} codel limit 300 target 700ms interval 3s ecn ce_threshold 77us"),
            Undo::Exact,
        ),
        (&format!("{leaf} pie limit 300 target 700ms alpha 3 bytemode"), Undo::Exact),
    ] {
        router.cure("eth1", commands, undo);
    }
}

#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn flow_queuing_needs_no_fix_and_netem_has_none() {
    require_root!();
    let router = stock_router();
    for qdisc in ["fq_codel", "fq", "sfq", "cake bandwidth 2mbit", "netem delay 1ms"] {
        router.assert_status(&format!("qdisc add dev eth1 root {qdisc}"), "ok");
    }
    let leaf = format!("{TREE}\nqdisc add dev eth1 parent 1:20");
    router.assert_status(&format!("{leaf} fq_codel"), "ok");
    router.assert_status(&format!("{leaf} fq_codel\n{FILTER} all handle 1 fw flowid 1:20"), "ok");
    router.assert_no_fix("qdisc add dev eth1 root netem rate 2mbit", "in a netem");
    router.assert_no_fix(&format!("{leaf} netem delay 40ms"), "in a netem");
    router.assert_no_fix(&format!("{leaf} red limit 99999 avpkt 1000 bandwidth 2mbit"), "in a red");

    router.0.sh("a", "ip link add link eth1 name tagged up type vlan id 7");
    let misled = router.patient("--interface tagged --boundary eth1").check("interfaces");
    assert_eq!(fix_and_undo(&misled, "Take it out of"), ["", ""]);
}

#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn a_pfifo_fast_keeps_its_bands() {
    require_root!();
    let router = stock_router();
    router.set_up("qdisc add dev eth1 root handle 7: pfifo_fast");
    router.fix_and_restore("eth1", "--interface eth1", "a pfifo_fast", Undo::Exact, |_| {
        let qdiscs = router.0.sh("a", "tc qdisc show dev eth1");
        assert!(qdiscs.contains("bands 3 priomap 1 2 2 2 1 2 0 0 1 1"), "{qdiscs}");
    });

    // The kernel's own root has no handle, and its rings have the machine's default qdisc.
    router.0.sh("a", "ip link add name nic numtxqueues 3 up type ifb");
    if router.0.sh("a", "tc qdisc show dev nic").contains("pfifo_fast") {
        router.fix_and_restore("nic", "--interface nic", "in 3 queues", Undo::Exact, |_| {});
    } else {
        assert_eq!(router.priority_with("--interface nic")["status"], "ok");
    }
}
