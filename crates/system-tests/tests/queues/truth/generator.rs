//! Draws a case from a seed: the devices, then a tree of queues that suits them, then a load.

mod classifier;
mod leaf;
mod tree;

use std::time::Duration;

use fastrand::Rng;

use self::tree::Tree;
use super::case::Case;
use super::load::{Flow, Traffic};

/// What the shaped device sees of a packet, which decides the classifiers that work there.
#[derive(Clone, Copy, PartialEq, Eq)]
enum View {
    /// Its headers, and what nftables has set.
    All,
    /// The same, behind a VLAN tag.
    Tagged,
    /// On ingress, only its headers.
    Headers,
    /// Under a tunnel, only what nftables has set.
    Metadata,
    /// Under WireGuard.
    Nothing,
}

/// What is drawn before the tree.
struct Site {
    /// The link's, in bits a second.
    rate: u64,
    frame_len: u64,
    view: View,
    /// Whether the shaped device is a veth, with no other over it.
    is_bare_veth: bool,
}

pub(crate) fn case(seed: u64) -> Case {
    let random = &mut Rng::with_seed(seed);
    let (devices, keys, view) = devices(random);
    let rate = 1_000_000 * random.u64(2..=20);
    // A frame takes little more than a millisecond, so that slow links give as many samples.
    let frame_len = (rate / 6600).min(1400);
    let site = Site { rate, frame_len, view, is_bare_veth: keys.is_empty() };
    let mut tree = Tree::draw(random, &site);
    let (load, flows) = load(random, &site, &tree);
    // Only a full queue shows its rate.
    let change = tree.rate_change.take().filter(|_| matches!(load, "overload" | "ect"));
    let changing = if change.is_some() { ", changing" } else { "" };
    let own_len = match flows[0].traffic {
        Traffic::Udp { frame_len, .. } => frame_len,
        Traffic::Tcp(_) => 1514,
    };
    if tree.serializes {
        tree.netem_delay += Duration::from_secs_f64(8.0 * own_len as f64 / rate as f64);
    }
    Case {
        name: format!(
            "seed {seed} ({devices}{}, {} Mb/s{changing}, {load})",
            tree.name,
            rate / 1_000_000
        ),
        tc: tree.tc,
        keys: [keys, tree.keys].concat(),
        flows,
        queues: tree.queues,
        netem_delay: tree.netem_delay,
        rate_change: change,
        starts_idle: random.bool(),
        ..Case::default()
    }
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn devices(random: &mut Rng) -> (String, Vec<String>, View) {
    const STACKS: [&str; 15] = [
        "vlan",
        "bridge",
        "macvlan",
        "bond",
        "vxlan",
        "gretap",
        "gre",
        "ip6tnl",
        "wireguard",
        "tun",
        "pppoe over vlan",
        "vlan over bond",
        "bridge over vxlan",
        "macvlan over vlan",
        "gre over vlan over bridge",
    ];
    let stack = random.bool().then(|| pick(random, &STACKS));
    let has =
        |kinds: &[&str]| stack.is_some_and(|it| it.split(' ').any(|kind| kinds.contains(&kind)));
    let (place, view) = match random.u8(..6) {
        0 => ("ingress", View::Headers),
        1 | 2 => ("interface", View::All),
        _ if stack.is_none() || has(&["tun"]) => ("interface", View::All),
        _ if has(&["wireguard"]) => ("port", View::Nothing),
        _ if has(&["vxlan", "gretap", "gre", "ip6tnl", "pppoe"]) => ("port", View::Metadata),
        _ if has(&["vlan"]) => ("port", View::Tagged),
        _ => ("port", View::All),
    };
    let mut name = String::new();
    let mut keys = Vec::new();
    if place != "interface" {
        name += &format!("{place}, ");
        keys.push(format!("shape_on = '{place}'"));
    }
    if let Some(stack) = stack {
        name += &format!("{stack}, ");
        keys.push(format!("encapsulation = '{stack}'"));
    }
    (name, keys, view)
}

fn load(random: &mut Rng, site: &Site, tree: &Tree) -> (&'static str, Vec<Flow>) {
    let udp = |flow: Flow, capacity: u64, percent: u64| {
        let burst = if percent > 100 { tree.buffer_frames } else { 0 };
        let rate = capacity * percent / 100;
        Flow { traffic: Traffic::Udp { rate, frame_len: site.frame_len, burst }, ..flow }
    };
    let own = tree.own;
    let partial = udp(own, tree.capacity, random.u64(30..=65));
    let light = udp(own, tree.guarantee, 40);
    let full = udp(own, tree.capacity, random.u64(125..=160));
    let tcp = Flow { traffic: Traffic::Tcp("cubic"), ..own };
    let mut loads = vec![
        ("idle", vec![own]),
        ("partial", vec![partial]),
        ("overload", vec![full]),
        ("overload", vec![full]),
        ("ect", vec![Flow { is_ect: true, ..full }]),
        ("tcp", vec![tcp]),
    ];
    // A class of strict priority that was full would starve the monitored one.
    let filling = |other| udp(other, site.rate, if tree.other_goes_first { 55 } else { 130 });
    // Under `mq`, chance would decide whether two flows share a ring.
    if tree.queues.len() == 1 {
        // A filter by port puts any second flow in the other class.
        let is_parted = tree.other.is_some_and(|it| (it.to, it.dscp) == (own.to, own.dscp));
        let flood = if is_parted && tree.other_goes_first { filling(own) } else { full };
        loads.push(("sparse beside a flood", vec![own, flood]));
        loads.push(("flood beside a light flow", vec![full, light]));
    }
    if let Some(other) = tree.other {
        let other_full = filling(other);
        loads.push(("idle, other class full", vec![own, other_full]));
        loads.push(("light, other class full", vec![light, other_full]));
        loads.push(("both classes full", vec![full, other_full]));
        loads.push(("full, other class light", vec![full, udp(other, site.rate, 15)]));
        loads.push(("tcp, other class full", vec![tcp, other_full]));
    }
    loads.swap_remove(random.usize(..loads.len()))
}
