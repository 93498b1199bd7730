//! The topology files of htsim, which describe a fat tree tier by tier.

use falcon_config::{Error, File, suggest};
use falcon_proto::Rate;

use super::{Line, lines, shown};
use crate::network::{Link, Network};

/// The keys of the whole tree or of one tier, with their lines.
struct Section<'a> {
    start: Line<'a>,
    values: Vec<(&'static str, u64, Line<'a>)>,
}

/// Whether a topology file is one of htsim's.
pub(crate) fn is_one(file: &File) -> bool {
    let word = lines(file).next().and_then(|line| line.words().next());
    word.is_some_and(|word| HEAD_KEYS.iter().any(|key| key.eq_ignore_ascii_case(word)))
}

/// Its nodes have the names of those of a scenario's `fat_tree`.
pub(crate) fn topology(file: &File, notes: &mut Vec<String>) -> Result<Network, Error> {
    let sections = sections(file)?;
    let (head, tiers) = sections.split_first().ok_or_else(|| file.error("is empty"))?;
    let count = head.get("Tiers")?;
    head.start.require((2..=3).contains(&count), "`Tiers` is 2 or 3")?;
    head.start.check_count("tiers", count, tiers.len())?;
    let queue = tiers.iter().flat_map(|tier| &tier.values).find(|it| it.0.starts_with("Queue"));
    notes.extend(queue.map(|(.., line)| {
        format!("{}: queue sizes were left out; set `switch.limit`", line.place())
    }));

    let hosts = head.get("Nodes")?;
    let pods = head.quotient(hosts, "Podsize")?;
    let edges_per_pod = tiers[0].quotient(hosts / pods, "Radix_Down")?;
    // Each switch has a bundle of links to each of so many in the tier above.
    let fan_out = |tier: usize| tiers[tier + 1].quotient(tiers[tier].get("Radix_Up")?, "Bundle");
    let aggs_per_pod = fan_out(0)?;
    let cores = if count == 3 { aggs_per_pod * fan_out(1)? } else { 0 };
    head.start.require(count == 3 || pods == 1, "with two tiers, `Podsize` must be `Nodes`")?;
    for (tier, below) in tiers[1..].iter().zip([edges_per_pod, pods]) {
        let needed = below * tier.get("Bundle")?;
        let rule = format!("the tiers below need a `Radix_Down` of {needed} here");
        tier.start.require(tier.get("Radix_Down")? == needed, rule)?;
    }
    let sizes = [hosts, pods * edges_per_pod, pods * aggs_per_pod, cores];
    let links = tiers
        .iter()
        .zip(&sizes[1..])
        .map(|(tier, switches)| Ok(switches.saturating_mul(tier.get("Radix_Down")?)));
    let links = links.collect::<Result<Vec<_>, Error>>()?.into_iter().fold(0, u64::saturating_add);
    let place = head.start.place();
    Network::check_size([hosts, sizes[1..].iter().sum(), links], &place)?;

    let mut network = Network::default();
    let mut layers = Vec::new();
    for (name, size) in ["h", "edge", "agg", "core"].into_iter().zip(sizes) {
        let add = |number| network.add_node(format!("{name}{number}"), name == "h", &place);
        layers.push((0..size).map(add).collect::<Result<Vec<_>, _>>()?);
    }
    for (index, tier) in tiers.iter().enumerate() {
        // A path pays a switch's latency once, and has two of its links.
        let below = index.checked_sub(1).map_or(Ok(0), |it| tiers[it].get("Switch_Latency_ns"))?;
        let delay = tier.get("Downlink_Latency_ns")? + (below + tier.get("Switch_Latency_ns")?) / 2;
        let link = Link::new(
            Rate::from_mbps(1000 * tier.get("Downlink_speed_Gbps")?),
            delay,
            tier.start.place(),
        );
        let are_linked = |lower: u64, upper: u64| match index {
            0 => lower / (hosts / sizes[1]) == upper,
            1 => lower / edges_per_pod == upper / aggs_per_pod,
            _ => lower % aggs_per_pod == upper % aggs_per_pod,
        };
        let bundle = if index == 0 { 1 } else { tier.get("Bundle")? };
        for (&lower, number) in layers[index].iter().zip(0..) {
            for (&upper, _) in
                layers[index + 1].iter().zip(0..).filter(|it| are_linked(number, it.1))
            {
                (0..bundle).try_for_each(|_| network.add_link([lower, upper], link.clone()))?;
            }
        }
    }
    Ok(network)
}

fn sections(file: &File) -> Result<Vec<Section<'_>>, Error> {
    let mut sections =
        Vec::from_iter(lines(file).next().map(|start| Section { start, values: Vec::new() }));
    for line in lines(file) {
        let [key, value] = line.fields(["key", "number"])?;
        let value = line.whole(value, "a number", 0..=1 << 28)?;
        if key.eq_ignore_ascii_case("Tier") {
            line.require(value + 1 == sections.len() as u64, "tiers count from 0, in order")?;
            sections.push(Section { start: line, values: Vec::new() });
            continue;
        }
        let keys: &[_] = if sections.len() == 1 { &HEAD_KEYS } else { &TIER_KEYS };
        let key = keys.iter().find(|known| known.eq_ignore_ascii_case(key)).ok_or_else(|| {
            let fix = suggest(
                key,
                keys.iter().copied(),
                format!("the keys here are {}", keys.join(", ")),
            );
            line.error(format!("`{}` is unknown; {fix}", shown(key)))
        })?;
        let Some(section) = sections.last_mut() else { break };
        line.require(
            section.values.iter().all(|it| it.0 != *key),
            format_args!("`{key}` is given twice"),
        )?;
        section.values.push((key, value, line));
    }
    Ok(sections)
}

impl Section<'_> {
    fn get(&self, key: &str) -> Result<u64, Error> {
        match (self.values.iter().find(|it| it.0 == key), key) {
            (Some(&(_, value, line)), _) => line
                .require(value > 0 || key.ends_with("_ns"), format_args!("`{key}` cannot be 0"))
                .map(|()| value),
            (None, "Bundle") => Ok(1),
            (None, "Switch_Latency_ns") => Ok(0),
            (None, _) => Err(self.start.error(format!("`{key}` is missing"))),
        }
    }

    fn quotient(&self, whole: u64, key: &str) -> Result<u64, Error> {
        let part = self.get(key)?;
        let rule = format!("`{key}` is {part}, which does not divide {whole}");
        self.start.require(whole.is_multiple_of(part), rule).map(|()| whole / part)
    }
}

const HEAD_KEYS: [&str; 3] = ["Nodes", "Tiers", "Podsize"];
/// The radixes and speeds already say how far a tier is oversubscribed.
const TIER_KEYS: [&str; 9] = [
    "Downlink_speed_Gbps",
    "Radix_Down",
    "Radix_Up",
    "Bundle",
    "Downlink_Latency_ns",
    "Switch_Latency_ns",
    "Oversubscribed",
    "Queue_Down",
    "Queue_Up",
];
