//! The connection matrices of htsim.

use std::collections::BTreeMap;

use falcon_config::{Error, File, Place, closest, suggest};

use super::{Line, lines, shown};
use crate::limits;
use crate::traffic::{ENDLESS, Flow, List, Trigger};

/// Of a flow's `start`: picoseconds in Broadcom's htsim, and microseconds in Ultra Ethernet's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
pub(crate) enum StartUnit {
    #[serde(rename = "ps")]
    Picoseconds,
    #[serde(rename = "us")]
    Microseconds,
}

/// The name of a switch in a fat tree, and which of its links to the next tier is down.
pub(crate) struct Failure {
    pub(crate) name: String,
    pub(crate) nth: usize,
    pub(crate) place: Place,
}

/// The hosts that a matrix is for, and the line that says so; or `None` if the file is no matrix.
pub(crate) fn nodes(file: &File) -> Result<Option<(u64, Place)>, Error> {
    let is_flow = |line: &Line<'_>| line.text.contains("->");
    if !lines(file).next().is_some_and(|line| is_flow(&line) || line.keyword().is_some()) {
        return Ok(None);
    }
    let mut header = lines(file).take_while(|line| !is_flow(line));
    let line = header.find(|line| line.keyword() == Some("Nodes"));
    let line = line.ok_or_else(|| file.error("has no `Nodes` line before its connections"))?;
    let count =
        line.whole(line.fields(["Nodes", "count"])?[1], "a count of hosts", 2..=limits::HOSTS)?;
    Ok(Some((count, line.place())))
}

/// Flows name hosts by their index, from 0.
pub(crate) fn matrix(
    file: &File,
    nodes: u64,
    unit: Option<StartUnit>,
    notes: &mut Vec<String>,
) -> Result<(List, Vec<Failure>), Error> {
    let mut reader = Reader { nodes, ..Reader::default() };
    let mut counts = [None; 4];
    let mut failures = Vec::new();
    let mut defined = 0;
    for line in lines(file) {
        let first = line.words().next().unwrap_or("");
        if let Some(index) = HEADERS.iter().position(|&name| name == first) {
            let count = line.fields([first, "count"])?[1];
            let count = line.whole(count, "a count", 0..=limits::LISTED_FLOWS)?;
            if counts[index].replace((line, count)).is_some_and(|(_, earlier)| earlier != count) {
                return Err(line.error(format!("an earlier `{first}` line differs; keep one")));
            }
        } else if first == "trigger" {
            reader.trigger(line)?;
            defined += 1;
        } else if first == "failure" {
            failures.push(failure(&line)?);
        } else if let Some(fix) = (!first.contains("->")).then(|| line.keyword()).flatten() {
            return Err(line.error(format!("`{}` is unknown; did you mean `{fix}`?", shown(first))));
        } else {
            reader.flow(line)?;
        }
    }
    let listed = [reader.flows, defined, failures.len()];
    for ((name, stated), listed) in HEADERS[1..].iter().zip(&counts[1..]).zip(listed) {
        match stated {
            Some((line, stated)) => line.check_count(&name.to_lowercase(), *stated, listed)?,
            None if listed > 0 => {
                return Err(file.error(format!("has no `{name}` line to count its {listed}")));
            }
            None => {}
        }
    }
    let unit = unit.map_or_else(|| reader.start_unit(notes), Ok)?;
    Ok((reader.finish(unit)?, failures))
}

impl Line<'_> {
    /// The word that starts the line, or the one that this is a misspelling of.
    fn keyword(&self) -> Option<&'static str> {
        closest(self.words().next()?, HEADERS.into_iter().chain(["trigger", "failure"]))
    }
}

#[derive(Default)]
struct Reader<'a> {
    nodes: u64,
    flows: usize,
    /// With their starts as they are written.
    timed: Vec<(f64, Flow)>,
    latest: Option<(f64, Line<'a>)>,
    triggers: Vec<Trigger>,
    by_id: BTreeMap<u64, Mention<'a>>,
}

struct Mention<'a> {
    index: u32,
    first: Line<'a>,
    is_defined: bool,
    is_fired: bool,
}

impl<'a> Reader<'a> {
    fn flow(&mut self, line: Line<'a>) -> Result<(), Error> {
        let mut words = line.values().peekable();
        let usage = "expected a flow such as `0->1 start 0 size 1000`, a `trigger` or a `failure`";
        let ends = words.next().and_then(|pair| pair.split_once("->"));
        let (from, to) = ends.ok_or_else(|| line.error(usage))?;
        let host = |word| line.whole(word, "a host", 0..=self.nodes - 1).map(|host| host as u16);
        let mut flow = Flow { from: host(from)?, to: host(to)?, ..Flow::default() };
        let mut start = None;
        let mut awaited = None;
        let mut is_given = [false; KEYS.len()];
        while let Some(key) = words.next() {
            let Some(index) = KEYS.iter().position(|&known| known == key) else {
                let fix = suggest(key, KEYS, format!("its keys are {}", KEYS.join(", ")));
                return Err(line.error(format!("a flow has no `{}`; {fix}", shown(key))));
            };
            let is_new = !std::mem::replace(&mut is_given[index], true);
            line.require(is_new, format_args!("this flow has `{key}` twice; keep one"))?;
            // A message need not have a number.
            if key == "msg" && words.peek().is_none_or(|next| KEYS.contains(next)) {
                continue;
            }
            let value =
                words.next().ok_or_else(|| line.error(format!("`{}` has no value", shown(key))))?;
            match key {
                "size" if value == "0" => flow.size = ENDLESS,
                "size" => flow.size = line.flow_size(value)?,
                "start" => start = Some(line.parse::<f64>(value, "a start")?),
                "trigger" => awaited = Some(self.mention(line, value)?.index),
                "send_done_trigger" => flow.when_acknowledged = Some(self.fired(line, value)?),
                "recv_done_trigger" => flow.when_received = Some(self.fired(line, value)?),
                _ => drop(line.parse::<i64>(value, "a whole number")?),
            }
        }
        line.require(flow.size > 0, "this flow has no `size`")?;
        line.require(flow.from != flow.to, "this flow goes from a host to itself")?;
        match (start, awaited) {
            (Some(start), None) => {
                line.require(start >= 0.0, "a `start` is from 0 to a day")?;
                if self.latest.is_none_or(|(latest, _)| start > latest) {
                    self.latest = Some((start, line));
                }
                self.timed.push((start, flow));
            }
            (None, Some(trigger)) => self.triggers[trigger as usize].waiting.push_back(flow),
            _ => return Err(line.error("a flow needs either `start` or `trigger`")),
        }
        self.flows += 1;
        Ok(())
    }

    fn trigger(&mut self, line: Line<'a>) -> Result<(), Error> {
        let usage = "expected `trigger id N` and `oneshot`, `multishot` or `barrier count N`";
        let (id, firings, is_multishot) = match line.words().collect::<Vec<_>>()[1..] {
            ["id", id, "oneshot"] => (id, 1, false),
            ["id", id, "multishot"] => (id, 1, true),
            ["id", id, "barrier", "count", count] => {
                (id, line.whole(count, "a barrier's count", 1..=limits::LISTED_FLOWS)?, false)
            }
            _ => return Err(line.error(usage)),
        };
        let mention = self.mention(line, id)?;
        line.require(!mention.is_defined, format_args!("trigger {id} is defined twice"))?;
        mention.is_defined = true;
        let index = mention.index as usize;
        self.triggers[index].firings_left = firings;
        self.triggers[index].is_multishot = is_multishot;
        Ok(())
    }

    /// The index of a trigger that a flow fires.
    fn fired(&mut self, line: Line<'a>, id: &str) -> Result<u32, Error> {
        let mention = self.mention(line, id)?;
        mention.is_fired = true;
        Ok(mention.index)
    }

    fn mention(&mut self, line: Line<'a>, id: &str) -> Result<&mut Mention<'a>, Error> {
        let index = self.triggers.len() as u32;
        Ok(self.by_id.entry(line.whole(id, "a trigger's id", 0..=u64::MAX)?).or_insert_with(|| {
            self.triggers.push(Trigger::default());
            Mention { index, first: line, is_defined: false, is_fired: false }
        }))
    }

    /// Nobody means under a nanosecond, and no run of htsim lasts a second.
    fn start_unit(&self, notes: &mut Vec<String>) -> Result<StartUnit, Error> {
        match self.latest.filter(|&(start, _)| start > 0.0 && start < 1e6) {
            None => Ok(StartUnit::Picoseconds),
            Some((..1000.0, line)) => {
                notes.push(format!("{}: starts are taken as microseconds, as in Ultra Ethernet's htsim", line.file.name()));
                Ok(StartUnit::Microseconds)
            }
            Some((_, line)) => Err(line.error(
                "this `start` is picoseconds in Broadcom's htsim, and microseconds in Ultra Ethernet's; set `start_unit` to `ps` or `us`",
            )),
        }
    }

    fn finish(self, unit: StartUnit) -> Result<List, Error> {
        let nanos = |start: f64| match unit {
            StartUnit::Picoseconds => start / 1000.0,
            StartUnit::Microseconds => start * 1000.0,
        };
        if let Some((start, line)) = self.latest {
            line.require(nanos(start) <= limits::TIME_NS as f64, "a `start` is from 0 to a day")?;
        }
        for (id, Mention { index, first, is_defined, is_fired }) in self.by_id {
            first.require(is_defined, format_args!("trigger {id} is not defined"))?;
            let is_live = is_fired || self.triggers[index as usize].waiting.is_empty();
            first.require(
                is_live,
                format_args!("flows wait for trigger {id}, which nothing fires"),
            )?;
        }
        let timed = self.timed.into_iter().map(|(start, flow)| (nanos(start) as u64, flow));
        Ok(List::new(timed.collect(), self.triggers))
    }
}

fn failure(line: &Line<'_>) -> Result<Failure, Error> {
    let ["switch_type", tier @ ("TOR" | "AGG" | "CORE"), "switch_id", id, "link_id", link] =
        line.words().collect::<Vec<_>>()[1..]
    else {
        return Err(line.error("expected `failure switch_type TOR|AGG|CORE switch_id N link_id N`"));
    };
    let tier = if tier == "TOR" { "edge".to_owned() } else { tier.to_lowercase() };
    let [id, link] = [id, link].map(|word| line.whole(word, "an id", 0..=limits::SWITCHES));
    Ok(Failure { name: format!("{tier}{}", id?), nth: link? as usize, place: line.place() })
}

const HEADERS: [&str; 4] = ["Nodes", "Connections", "Triggers", "Failures"];
const KEYS: [&str; 8] =
    ["size", "start", "trigger", "send_done_trigger", "recv_done_trigger", "id", "prio", "msg"];
