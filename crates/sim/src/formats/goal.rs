//! Schedules in GOAL's text form (Hoefler et al., 2009), as LogGOPSim and ATLAHS take them.

use std::collections::{BTreeMap, HashMap, VecDeque};

use falcon_config::{Error, File};

use super::{Line, lines, shown};
use crate::limits;
use crate::traffic::{Graph, Op, Schedule};

/// A message's sender, receiver and tag.
type Channel = ([u16; 2], u64);

#[derive(Default)]
struct Reader<'a> {
    graph: Graph,
    ranks: u64,
    class: u8,
    /// Of the rank that is being read.
    labels: HashMap<&'a str, Op>,
    cpus: HashMap<(u16, u64), usize>,
    /// The arrivals of each channel's sends, and its receives.
    channels: BTreeMap<Channel, [VecDeque<(Op, Line<'a>)>; 2]>,
    lines: Vec<(Op, Line<'a>)>,
}

pub(crate) fn is_one(file: &File) -> bool {
    code(file).next().is_some_and(|line| line.text.starts_with("num_ranks"))
}

/// Rank *n* is host *n*. The whole schedule counts as one collective.
pub(crate) fn schedule(file: &File, hosts: usize, class: u8) -> Result<Schedule, Error> {
    let mut lines = code(file);
    let header = lines.next().ok_or_else(|| file.error("is empty"))?;
    let ranks = header.whole(
        header.fields(["num_ranks", "count"])?[1],
        "a count of ranks",
        2..=limits::HOSTS,
    )?;
    header.require(
        ranks <= hosts as u64,
        format!("this counts {ranks} ranks, but the topology has {hosts} hosts"),
    )?;
    let mut reader = Reader { ranks, class, ..Reader::default() };
    reader.graph.add_collective("schedule".to_owned(), ranks as usize, 1);
    let start = reader.graph.compute(0, None);
    let marks = reader.graph.add_round(ranks as usize);
    marks.iter().for_each(|&[begin, _]| reader.graph.after(begin, start));
    while let Some(opening) = lines.next() {
        let rank = opening.text.strip_prefix("rank").and_then(|rest| rest.strip_suffix('{'));
        let rank = reader
            .rank(&opening, rank.ok_or_else(|| opening.error("expected `rank N {`"))?.trim())?;
        let mut orders = Vec::new();
        reader.labels.clear();
        loop {
            let line = lines.next().ok_or_else(|| opening.error("this rank has no `}`"))?;
            match line.words().collect::<Vec<_>>()[..] {
                ["}"] => break,
                [op, kind @ ("requires" | "irequires"), earlier] => {
                    orders.push((line, [op, earlier], kind == "requires"))
                }
                _ => reader.operation(line, rank, marks[usize::from(rank)])?,
            }
        }
        for (line, labels, awaits_end) in orders {
            let [op, earlier] = labels.map(|label| {
                reader
                    .labels
                    .get(label)
                    .copied()
                    .ok_or_else(|| line.error(format!("this rank has no `{}`", shown(label))))
            });
            reader.graph.order(op?, earlier?, awaits_end);
        }
    }
    reader.finish(start)
}

fn code(file: &File) -> impl Iterator<Item = Line<'_>> {
    let mut is_in_comment = false;
    let uncommented = lines(file).map(move |line| {
        let mut text = line.text;
        if is_in_comment || text.starts_with("/*") {
            let rest = text.split_once("*/");
            is_in_comment = rest.is_none();
            text = rest.map_or("", |(_, rest)| rest);
        }
        text = text.split("//").next().unwrap_or_default();
        if let Some((code, comment)) = text.split_once("/*")
            && comment.split_once("*/").is_none_or(|(_, rest)| rest.trim().is_empty())
        {
            is_in_comment = !comment.contains("*/");
            text = code;
        }
        Line { text: text.trim(), ..line }
    });
    uncommented.filter(|line| !line.text.is_empty())
}

impl<'a> Reader<'a> {
    fn rank(&self, line: &Line<'_>, word: &str) -> Result<u16, Error> {
        Ok(line.whole(word, "a rank", 0..=self.ranks - 1)? as u16)
    }

    fn operation(&mut self, line: Line<'a>, rank: u16, [begin, end]: [Op; 2]) -> Result<(), Error> {
        let limit = limits::OPERATIONS;
        line.require(
            (self.graph.len() as u64) < limit,
            format_args!("a schedule may have {limit} operations"),
        )?;
        let (label, text) = line
            .text
            .split_once(':')
            .map_or((None, line.text), |(label, text)| (Some(label.trim()), text));
        let words: Vec<_> = text.split_whitespace().collect();
        let (kind, amount, peer, options) = match words[..] {
            [kind @ "send", size, "to", peer, ref options @ ..] | [kind @ "recv", size, "from", peer, ref options @ ..] => {
                line.require(peer != "-1", "a receive from any rank is not modelled; name its sender")?;
                (kind, size.trim_end_matches('b'), self.rank(&line, peer)?, options)
            }
            ["calc", span, ref options @ ..] => ("calc", span, rank, options),
            _ => return Err(line.error("expected `send 8b to N`, `recv 8b from N`, `calc NANOSECONDS`, `A requires B` or `}`")),
        };
        let (mut tag, mut cpu) = (0, 0);
        for option in options.chunks(2) {
            match *option {
                ["tag", "-1"] => {
                    return Err(line.error("a receive of any tag is not modelled; name its tag"));
                }
                ["tag", value] => tag = line.whole(value, "a tag", 0..=u64::MAX)?,
                ["cpu", value] => cpu = line.whole(value, "a CPU", 0..=u32::MAX.into())?,
                ["nic", value] => drop(line.whole(value, "a NIC", 0..=u32::MAX.into())?),
                _ => {
                    return Err(line.error(format!(
                        "`{}` is not `tag`, `cpu` or `nic` with a number",
                        shown(option[0])
                    )));
                }
            }
        }
        line.require(kind == "calc" || peer != rank, "a rank cannot send to itself")?;
        let op = if kind == "calc" {
            let next = self.cpus.len();
            let cpu = *self.cpus.entry((rank, cpu)).or_insert(next);
            self.graph.compute(
                line.whole(amount, "a time in nanoseconds", 0..=limits::TIME_NS)?,
                Some(cpu),
            )
        } else {
            let size = line.whole(amount, "a size in bytes", 0..=limits::FLOW_BYTES)?;
            if kind == "send" {
                // An empty message still takes a packet.
                let [send, arrival] = self.graph.send([rank, peer], size.max(1), self.class);
                self.channels.entry(([rank, peer], tag)).or_default()[0].push_back((arrival, line));
                send
            } else {
                let receive = self.graph.receive();
                self.channels.entry(([peer, rank], tag)).or_default()[1].push_back((receive, line));
                receive
            }
        };
        self.graph.after(op, begin);
        self.graph.after(end, op);
        self.lines.push((op, line));
        let is_new = label.is_none_or(|label| self.labels.insert(label, op).is_none());
        line.require(is_new, "this rank has this label twice")
    }

    /// The receives of a channel take its sends in the file's order.
    fn finish(mut self, start: Op) -> Result<Schedule, Error> {
        for [sends, receives] in self.channels.into_values() {
            if let Some((_, line)) = receives.get(sends.len()) {
                return Err(
                    line.error("nothing is sent for this receive, from its rank and with its tag")
                );
            }
            receives
                .iter()
                .zip(&sends)
                .for_each(|(receive, arrival)| self.graph.deliver(receive.0, arrival.0));
        }
        let stuck = self.graph.stuck();
        match self.lines.iter().find(|(op, _)| stuck.contains(op)) {
            Some((_, line)) => {
                Err(line
                    .error("this can never start, since operations wait for each other in a cycle"))
            }
            None => Ok(Schedule::new(self.graph, &[(0, start)])),
        }
    }
}
