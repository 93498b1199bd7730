//! The topology and flow files of the HPCC ns-3 simulator, and of those that descend from it.

use std::collections::{HashMap, HashSet};

use falcon_config::{Error, File, Rate, Span};

use super::{Line, lines, shown};
use crate::limits;
use crate::network::{Link, Network};
use crate::traffic::{FIRST_PORT, Flow};

/// Nodes are named by their numbers.
pub(crate) fn topology(file: &File, notes: &mut Vec<String>) -> Result<Network, Error> {
    let mut lines = lines(file);
    let header = lines.next().ok_or_else(|| file.error("is empty"))?;
    let [nodes, switches, links] = counts(&header, notes)?;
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
    for line in list(lines, links, "links", notes) {
        let [a, b, rate, delay, loss] =
            line.fields(["node", "node", "rate", "delay", "error_rate"])?;
        let ends = [ids[node(&line, a)? as usize], ids[node(&line, b)? as usize]];
        // ns-3 takes a bare number for bits a second. A small one has lost its unit.
        let rate = match rate.parse::<f64>() {
            Ok(bps) if bps >= limits::MIN_RATE.bps() as f64 => {
                Rate(line.whole(rate, "a rate in bits a second", 1..=u64::MAX)?)
            }
            _ => rate.parse::<Rate>().map_err(|error| line.error(error))?,
        };
        let delay = delay.parse::<Span>().map_err(|error| line.error(error))?;
        let mut link = Link::new(falcon_proto::Rate::from_bps(rate.0), delay.nanos(), line.place());
        link.loss = line.parse(loss, "an error rate")?;
        network.add_link(ends, link)?;
    }
    header.check_count("links", links, network.links.len())?;
    Ok(network)
}

/// Those of the nodes, the switches and the links.
fn counts(header: &Line<'_>, notes: &mut Vec<String>) -> Result<[u64; 3], Error> {
    let count = |word| header.whole(word, "a count", 0..=u32::MAX.into());
    let is_number = |word: &str| word.parse::<f64>().is_ok();
    match header.words().collect::<Vec<_>>()[..] {
        // SimAI, whose NVSwitches are listed with the others.
        [nodes, _, in_servers, switches, links, gpu] if !is_number(gpu) => {
            notes.push(format!(
                "{}: NVSwitches are switches like the others, which no flow prefers to an equally short path",
                header.file.name()
            ));
            Ok([count(nodes)?, count(in_servers)? + count(switches)?, count(links)?])
        }
        // ns3-datacenter counts the top-of-rack switches too, and may repeat the links' rates.
        [nodes, switches, racks, links] | [nodes, switches, racks, links, _, _] => {
            header.require(
                count(racks)? <= count(switches)?,
                "expected `nodes switches links`, or `nodes switches racks links`",
            )?;
            Ok([count(nodes)?, count(switches)?, count(links)?])
        }
        _ => {
            let [nodes, switches, links] = header.fields(["nodes", "switches", "links"])?;
            Ok([count(nodes)?, count(switches)?, count(links)?])
        }
    }
}

/// Each flow with its start, and with the file's own number as its class.
pub(crate) fn flows(
    file: &File,
    network: &Network,
    notes: &mut Vec<String>,
) -> Result<Vec<(u64, Flow)>, Error> {
    let mut lines = lines(file);
    let header = lines.next().ok_or_else(|| file.error("is empty"))?;
    let count =
        header.whole(header.fields(["flows"])?[0], "a count of flows", 0..=limits::LISTED_FLOWS)?;
    let hosts: HashMap<u64, u16> = (network.nodes[..network.hosts].iter().zip(0..))
        .map(|(host, id)| (host.number.into(), id))
        .collect();
    let mut flows = Vec::new();
    let lines = list(lines, count, "flows", notes);
    if let Some(first) = lines.first().filter(|_| lines.iter().all(has_start_and_stop)) {
        return Err(first.error(
            "these flows end with `packets start stop`, as in ns3-rdma, and no flow here stops at a time; write `source destination class port size_bytes start_seconds`",
        ));
    }
    let has_ports = lines.iter().any(|line| line.values().count() != 5);
    if !has_ports && !lines.is_empty() {
        notes.push(format!(
            "{}: read as ConWeave's form, `source destination class size_bytes start_seconds`",
            file.name()
        ));
    }
    for line in lines {
        let [from, to, class, port, size, start] = if has_ports {
            line.fields(["source", "destination", "class", "port", "size_bytes", "start_seconds"])?
        } else {
            let [from, to, class, size, start] = line.fields([""; 5])?;
            [from, to, class, USUAL_PORT, size, start]
        };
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

/// A size below a start in seconds is a start before a stop, unless the rest is just as HPCC's scripts write it.
fn has_start_and_stop(line: &Line<'_>) -> bool {
    let Ok([.., port, size, start]) = line.fields([""; 6]) else { return false };
    let is_usual = port == USUAL_PORT && !size.contains('.');
    matches!([size, start].map(str::parse::<f64>), [Ok(start), Ok(stop)] if start < stop && !is_usual)
}

/// The counted lines. The simulators read no further, and their own samples have more entries and prose below.
fn list<'a>(
    mut lines: impl Iterator<Item = Line<'a>>,
    count: u64,
    what: &str,
    notes: &mut Vec<String>,
) -> Vec<Line<'a>> {
    let counted = lines.by_ref().take(count as usize).collect();
    let mut surplus =
        lines.take_while(|line| line.text.starts_with(|first: char| first.is_ascii_digit()));
    if let Some(first) = surplus.next() {
        let (place, left_out) = (first.place(), 1 + surplus.count());
        notes.push(format!("{place}: the first line counts {count} {what}, so {left_out} more from here on were left out"));
    }
    counted
}

const USUAL_PORT: &str = "100";

/// The floor of the double's exact value, as in ns-3, so that `2.001` starts a nanosecond early.
pub(crate) fn truncated_nanos(seconds: f64) -> Option<u64> {
    let fixed_point =
        (0.0..=86_400.0).contains(&seconds).then(|| (seconds * 2f64.powi(64)) as u128)?;
    Some(((fixed_point * 1_000_000_000) >> 64) as u64)
}
