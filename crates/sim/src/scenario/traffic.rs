//! The traffic that a scenario describes.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use falcon_config::{File, Place, Span};
use falcon_proto::Rate;

use super::collectives::Collectives;
use super::located::{Located, Optional, Result, time};
use super::reader::Reader;
use super::switches::{self, Classes};
use super::topology::Failure;
use super::{file, values};
use crate::formats::{goal, hpcc, htsim};
use crate::limits;
use crate::network::Network;
use crate::traffic::{
    AllReduce, Burst, ENDLESS, Flow, List, OnOff, Pattern, Poisson, Repeats, Targets,
};

type Time = Optional<Span>;

pub(super) struct Builder<'a> {
    network: &'a Network,
    classes: &'a mut Classes,
    pub(super) duration: Option<u64>,
    patterns: Vec<Box<dyn Pattern>>,
}

impl<'a> Builder<'a> {
    pub(super) fn new(network: &'a Network, classes: &'a mut Classes, end: Option<u64>) -> Self {
        Self { network, classes, duration: end, patterns: Vec::new() }
    }

    /// Takes in another simulator's flows, and gives the failures that come with them.
    pub(super) fn add_file(
        &mut self,
        reader: &mut Reader<'_>,
        raw: &file::Scenario,
        file: &File,
        matrix_nodes: Option<&(u64, Place)>,
    ) -> Result<Vec<Failure>> {
        if goal::is_one(file) {
            let class = self.classes.find(&None)?;
            self.add(goal::schedule(file, self.network.hosts, class)?);
            return Ok(Vec::new());
        }
        let Some((nodes, place)) = matrix_nodes else {
            let mut flows = hpcc::flows(file, self.network, &mut reader.notes)?;
            let mut classes = [None; 8];
            for (_, flow) in &mut flows {
                let class = &mut classes[usize::from(flow.class)];
                *class = class.or_else(|| self.classes.find_or_add(&flow.class.to_string()));
                flow.class = class.ok_or_else(|| file.error(switches::too_many()))?;
            }
            self.add(List::new(flows, Vec::new()));
            return Ok(Vec::new());
        };
        let hosts = self.network.hosts;
        if *nodes > hosts as u64 {
            let fault = format!("this counts {nodes} hosts, but the topology has {hosts}");
            return Err(place.error(fault).into());
        }
        let unit = raw.start_unit.as_deref().copied();
        let (list, failures) = htsim::matrix(file, *nodes, unit, &mut reader.notes)?;
        if self.duration.is_none() && list.expected_bytes().is_infinite() {
            self.duration = Some(list.last_start() + 1_000_000);
            let note = "a flow of size 0 never ends, so the run ends 1 ms after the last start; `duration` changes that";
            reader.notes.push(format!("{}: {note}", file.name()));
        }
        self.classes.find(&None)?;
        self.add(list);
        failures.iter().map(|failure| Failure::in_tier(self.network, failure)).collect()
    }

    pub(super) fn finish(
        mut self,
        reader: &mut Reader<'_>,
        raw: &file::Scenario,
    ) -> Result<Vec<Box<dyn Pattern>>> {
        let mut listed = Vec::new();
        raw.flow.iter().try_for_each(|flow| self.flows(flow, &mut listed))?;
        self.add(List::new(listed, Vec::new()));
        raw.poisson.iter().try_for_each(|entry| self.poisson(reader, entry))?;
        raw.incast.iter().try_for_each(|entry| self.incast(entry))?;
        raw.permutation.iter().try_for_each(|entry| self.permutation(entry))?;
        raw.all_reduce.iter().try_for_each(|entry| self.all_reduce(entry))?;
        raw.on_off.iter().try_for_each(|entry| self.on_off(entry))?;
        let mut collectives = Collectives::default();
        for entry in &raw.collective {
            collectives.add(
                entry,
                &self.group(entry, &entry.hosts)?,
                self.classes.find(&entry.class)?,
            )?;
        }
        self.add(collectives.finish());
        self.patterns.retain(|pattern| pattern.start().is_some());
        let first = self.patterns.iter().filter_map(|pattern| pattern.start()).min();
        let first = first.ok_or(format!("no flow ever starts: give {KINDS}"))?;
        if let Some(duration) = &raw.duration {
            let at = Span(Duration::from_nanos(first));
            let fault = format!("the run ends before its first flow starts, at {at}");
            duration.require(first < duration.nanos(), fault)?;
        }
        Ok(self.patterns)
    }

    fn add(&mut self, pattern: impl Pattern + 'static) {
        self.patterns.push(Box::new(pattern));
    }

    fn flows(&mut self, raw: &Located<file::Flow>, listed: &mut Vec<(u64, Flow)>) -> Result<()> {
        let size = raw.size.as_ref().map_or(Ok(ENDLESS), |size| size.bytes(SIZES))?;
        let rule = "a flow without a `size` needs a `duration` for the run";
        raw.require(size != ENDLESS || self.duration.is_some(), rule)?;
        let start = time(&raw.start, 0)?.unwrap_or(0);
        let class = self.classes.find(&raw.class)?;
        let flow = Flow { size, class, rival: raw.rival(), ..Flow::default() };
        for (from, to) in raw.from.pairs(&raw.to, self.network)? {
            listed.push((start, Flow { from, to, ..flow }));
        }
        let limit = limits::LISTED_FLOWS;
        raw.require(listed.len() as u64 <= limit, format!("at most {limit} flows can be listed"))
    }

    fn poisson(&mut self, reader: &mut Reader<'_>, raw: &Located<file::Poisson>) -> Result<()> {
        let load = load(&raw.load)?;
        let sizes = values::sizes(reader, &raw.sizes)?;
        let mut flows_per_ns = 0.0;
        let mut senders = self.hosts(&raw.from)?;
        let receivers = self.hosts(&raw.to)?;
        senders.retain(|&from| receivers.iter().any(|&to| to != from));
        raw.require(!senders.is_empty(), "no sender has another host to send to")?;
        let with_sum = |host: u16| {
            flows_per_ns += load * self.network.rate_of(host).bps() as f64 / 8e9 / sizes.mean();
            (host, flows_per_ns)
        };
        let senders = senders.into_iter().map(with_sum).collect();
        let during = self.during(raw, &raw.start, &raw.until)?;
        let class = self.classes.find(&raw.class)?;
        self.add(Poisson { senders, receivers, sizes, class, during, next: None });
        Ok(())
    }

    fn incast(&mut self, raw: &Located<file::Incast>) -> Result<()> {
        let hosts = self.hosts(&raw.from)?;
        let mut receiver = None;
        if let Some(to) = &raw.to {
            let named = to.hosts(self.network)?;
            to.require(named.len() == 1, "an incast has one receiver")?;
            receiver = Some(named[0]);
        }
        let available = hosts.len() - usize::from(receiver.is_none_or(|to| hosts.contains(&to)));
        let senders = raw.senders.map_or(available.max(1), |count| count.0 as usize);
        let rule = format!("this needs {senders} senders beside the receiver, but has {available}");
        raw.require(senders <= available, rule)?;
        let size = raw.size.bytes(SIZES)?;
        let (during, repeats) = match &raw.load {
            Some(share) => {
                share.require(raw.every.is_none(), "give `load` or `every`, not both")?;
                let rate: Rate = hosts.iter().map(|&host| self.network.rate_of(host)).sum();
                let mean_gap =
                    senders as f64 * size as f64 * 8e9 / (load(share)? * rate.bps() as f64);
                share.require(mean_gap >= 10.0, "this makes more than one incast in 10 ns")?;
                (
                    self.during(raw, &raw.start, &raw.until)?,
                    Repeats::AtRandom { mean_gap, has_begun: false },
                )
            }
            None => self.repeats(raw, [&raw.start, &raw.every, &raw.until])?,
        };
        let flow = Flow { size, class: self.classes.find(&raw.class)?, ..Flow::default() };
        let targets = Targets::Incast { senders, receiver };
        self.add(Burst { hosts, targets, flow, during, repeats });
        Ok(())
    }

    fn permutation(&mut self, raw: &Located<file::Permutation>) -> Result<()> {
        let hosts = self.group(raw, &raw.hosts)?;
        let size = raw.size.bytes(SIZES)?;
        let (during, repeats) = self.repeats(raw, [&raw.start, &raw.every, &raw.until])?;
        let flow = Flow { size, class: self.classes.find(&raw.class)?, ..Flow::default() };
        self.add(Burst { hosts, targets: Targets::Permutation, flow, during, repeats });
        Ok(())
    }

    fn all_reduce(&mut self, raw: &Located<file::AllReduce>) -> Result<()> {
        let ring = self.group(raw, &raw.hosts)?;
        let size = raw.size.bytes(SIZES)?;
        let start = time(&raw.start, 0)?.unwrap_or(0);
        let class = self.classes.find(&raw.class)?;
        self.add(AllReduce::new(ring, size, raw.rounds.0, class, start));
        Ok(())
    }

    fn on_off(&mut self, raw: &Located<file::OnOff>) -> Result<()> {
        let on = raw.on.at_least(1000)?;
        let off = raw.off.at_least(0)?;
        let during = self.during(raw, &raw.start, &raw.until)?;
        let class = self.classes.find(&raw.class)?;
        let rate = Rate::from_bps(raw.rate.0);
        raw.rate.require(rate >= limits::MIN_RATE, "a rate must be at least 64 kb/s")?;
        let source_port = Some(crate::traffic::FIRST_PORT - 2);
        for (from, to) in raw.from.pairs(&raw.to, self.network)? {
            let flow = Flow { from, to, class, rate: Some(rate), source_port, ..Flow::default() };
            self.add(OnOff { flow, on, off, is_random: raw.random, during: during.clone() });
        }
        let limit = limits::ACTIVE_FLOWS;
        raw.require(self.patterns.len() <= limit, format!("there may be {limit} sources at most"))
    }

    /// Those that are named, or all.
    fn hosts(&self, names: &Optional<String>) -> Result<Vec<u16>> {
        let all = || Ok((0..self.network.hosts as u16).collect());
        names.as_ref().map_or_else(all, |names| names.hosts(self.network))
    }

    fn group<T>(&self, entry: &Located<T>, names: &Optional<String>) -> Result<Vec<u16>> {
        let hosts = self.hosts(names)?;
        entry.require(hosts.len() >= 2, "this needs at least two hosts").map(|()| hosts)
    }

    fn during<T>(&self, entry: &Located<T>, start: &Time, until: &Time) -> Result<Range<u64>> {
        let start = time(start, 0)?.unwrap_or(0);
        let endless = || entry.error("this never ends: give it `until`, or the run a `duration`");
        let until = time(until, start + 1)?.or(self.duration).ok_or_else(endless)?;
        entry.require(start < until, "this starts after the run has ended").map(|()| start..until)
    }

    fn repeats<T>(
        &self,
        entry: &Located<T>,
        [start, every, until]: [&Time; 3],
    ) -> Result<(Range<u64>, Repeats)> {
        match time(every, 1)? {
            Some(every) => Ok((self.during(entry, start, until)?, Repeats::Every(every))),
            None if until.is_some() => Err(entry.error("`until` needs `every`")),
            None => Ok((time(start, 0)?.unwrap_or(0)..u64::MAX, Repeats::Never)),
        }
    }
}

fn load(raw: &Located<f64>) -> Result<f64> {
    let rule = "a load is a fraction of the hosts' rate, above 0 and up to 2";
    raw.require(**raw > 0.0 && **raw <= 2.0, rule).map(|()| **raw)
}

const SIZES: RangeInclusive<u64> = 1..=limits::FLOW_BYTES;
const KINDS: &str =
    "`flows`, `flow`, `poisson`, `incast`, `permutation`, `all_reduce`, `collective` or `on_off`";
