//! The topology and flow files of the HPCC ns-3 simulator.

use std::collections::{HashMap, HashSet};

use falcon_config::{Error, File, Rate, Span};

use super::{Line, lines, shown};
use crate::limits;
use crate::network::{Link, Network};
use crate::traffic::{FIRST_PORT, Flow};

/// Nodes are named by their numbers.
pub(crate) fn topology(file: &File) -> Result<Network, Error> {
    let mut lines = lines(file);
    let header = lines.next().ok_or_else(|| file.error("is empty"))?;
    let [nodes, switches, links] = header.fields(["nodes", "switches", "links"])?;
    let count = |word| header.whole(word, "a count", 0..=u32::MAX.into());
    let [nodes, switches, links] = [count(nodes)?, count(switches)?, count(links)?];
    let place = header.place();
    header
        .require(nodes >= switches + 2, "there must be at least two nodes that are not switches")?;
    Network::check_size([nodes - switches, switches, links], &place)?;
    let node = |line: &Line<'_>, word| line.whole(word, "a node", 0..=nodes - 1);

    let mut is_switch = HashSet::new();
    // A long list may be broken over lines, and only a link has a unit.
    let has_no_unit = |line: &Line<'_>| !line.text.contains(char::is_alphabetic);
    while let Some(line) = lines.clone().next().filter(|line| {
        is_switch.is_empty() && switches > 0 && line.words().count() != 5 || has_no_unit(line)
    }) {
        for word in line.words() {
            let is_new = is_switch.insert(node(&line, word)?);
            line.require(is_new, format_args!("switch {word} is listed twice"))?;
        }
        lines.next();
        if is_switch.len() as u64 >= switches {
            break;
        }
    }
    header.check_count("switches", switches, is_switch.len())?;

    let mut network = Network::default();
    let mut ids = vec![0; nodes as usize];
    for is_host in [true, false] {
        for number in (0..nodes).filter(|number| is_switch.contains(number) != is_host) {
            let id = network.add_node(number.to_string(), is_host, &place)?;
            network.nodes[usize::from(id)].number = number as u32;
            ids[number as usize] = id;
        }
    }
    for line in list(lines, links) {
        let [a, b, rate, delay, loss] =
            line.fields(["node", "node", "rate", "delay", "error_rate"])?;
        let ends = [ids[node(&line, a)? as usize], ids[node(&line, b)? as usize]];
        let rate = rate.parse::<Rate>().map_err(|error| line.error(error))?;
        let delay = delay.parse::<Span>().map_err(|error| line.error(error))?;
        let mut link = Link::new(falcon_proto::Rate::from_bps(rate.0), delay.nanos(), line.place());
        link.loss = line.parse(loss, "an error rate")?;
        network.add_link(ends, link)?;
    }
    header.check_count("links", links, network.links.len())?;
    Ok(network)
}

/// Each flow with its start, and with the file's own number as its class.
pub(crate) fn flows(file: &File, network: &Network) -> Result<Vec<(u64, Flow)>, Error> {
    let mut lines = lines(file);
    let header = lines.next().ok_or_else(|| file.error("is empty"))?;
    let count =
        header.whole(header.fields(["flows"])?[0], "a count of flows", 0..=limits::LISTED_FLOWS)?;
    let hosts: HashMap<u64, u16> = (network.nodes[..network.hosts].iter().zip(0..))
        .map(|(host, id)| (host.number.into(), id))
        .collect();
    let mut flows = Vec::new();
    for line in list(lines, count) {
        let [from, to, class, port, size, start] =
            line.fields(["source", "destination", "class", "port", "size_bytes", "start_seconds"])?;
        let host = |word| {
            let number = line.whole(word, "a node", 0..=u16::MAX.into())?;
            let missing = || line.error(format!("node {number} is not a host"));
            hosts.get(&number).copied().ok_or_else(missing)
        };
        let size = line.flow_size(size)?;
        let mut flow = Flow { from: host(from)?, to: host(to)?, size, ..Flow::default() };
        line.require(
            flow.from != flow.to,
            format_args!("this flow goes from host {from} to itself"),
        )?;
        flow.class = line.whole(class, "a class", 1..=7)? as u8;
        flow.destination_port = line.whole(port, "a port", 0..=u16::MAX.into())? as u16;
        let nanos = start.parse().ok().and_then(truncated_nanos).ok_or_else(|| {
            line.error(format!("`{}` is not a start: write seconds from 0 to 86400", shown(start)))
        })?;
        flows.push((nanos, flow));
    }
    header.check_count("flows", count, flows.len())?;
    flows.sort_by_key(|&(start, _)| start);
    let mut earlier = HashMap::new();
    for (_, flow) in &mut flows {
        let port = earlier.entry((flow.from, flow.to)).or_insert(FIRST_PORT);
        flow.source_port = Some(std::mem::replace(port, port.wrapping_add(1)));
    }
    Ok(flows)
}

/// The simulator's own sample files explain their format in prose below a list that is complete.
fn list<'a>(lines: impl Iterator<Item = Line<'a>>, count: u64) -> impl Iterator<Item = Line<'a>> {
    let is_entry = |line: &Line<'_>| line.text.starts_with(|first: char| first.is_ascii_digit());
    (lines.zip(0..).take_while(move |(line, index)| *index < count || is_entry(line)))
        .map(|(line, _)| line)
}

/// The floor of the double's exact value, as in ns-3, so that `2.001` starts a nanosecond early.
pub(crate) fn truncated_nanos(seconds: f64) -> Option<u64> {
    let fixed_point =
        (0.0..=86_400.0).contains(&seconds).then(|| (seconds * 2f64.powi(64)) as u128)?;
    Some(((fixed_point * 1_000_000_000) >> 64) as u64)
}
