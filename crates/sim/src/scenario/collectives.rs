//! The `[[collective]]` tables of a scenario, as one graph.

use std::collections::HashMap;

use falcon_config::suggest;

use super::file;
use super::located::{Located, Result, time};
use crate::limits;
use crate::traffic::{Algorithm, Graph, Op, Round, Schedule};

#[derive(Default)]
pub(super) struct Collectives {
    graph: Graph,
    starts: Vec<(u64, Op)>,
    /// By name: where each of its hosts ends, and where all have.
    ends: HashMap<String, (HashMap<u16, Op>, Op)>,
}

impl Collectives {
    pub(super) fn add(
        &mut self,
        raw: &Located<file::Collective>,
        hosts: &[u16],
        class: u8,
    ) -> Result<()> {
        let size = raw.size.bytes(1..=limits::FLOW_BYTES)?;
        let is_tree = raw.kind == Algorithm::TreeAllReduce;
        raw.require(is_tree || raw.chunks.is_none(), "`chunks` is for `tree-all-reduce`")?;
        let (count, chunks, rounds) =
            (hosts.len() as u64, raw.chunks.unwrap_or_default().0, raw.rounds.0);
        let needed = rounds * (2 * raw.kind.sends(count, chunks) + 3 * count);
        let limit = limits::OPERATIONS;
        let rule =
            format!("this has {needed} operations, but all collectives together may have {limit}");
        raw.require(needed + self.graph.len() as u64 <= limit, rule)?;
        let name =
            raw.name.clone().unwrap_or_else(|| format!("{} {}", raw.kind, self.ends.len() + 1));
        raw.require(!self.ends.contains_key(&name), "two collectives have this name")?;

        let start = self.graph.compute(0, None);
        self.starts.push((time(&raw.start, 0)?.unwrap_or(0), start));
        let mut before = vec![vec![start]; hosts.len()];
        for earlier in &raw.after {
            let (of_hosts, of_all) = self.ends.get(&**earlier).ok_or_else(|| {
                let mut names: Vec<_> = self.ends.keys().map(String::as_str).collect();
                names.sort_unstable();
                let hint = suggest(earlier, names, "give one above this a `name`".to_owned());
                earlier.error(format!(
                    "no earlier collective is named `{}`; {hint}",
                    earlier.escape_debug()
                ))
            })?;
            for (host, before) in hosts.iter().zip(&mut before) {
                before.push(*of_hosts.get(host).unwrap_or(of_all));
            }
        }
        let compute = time(&raw.compute, 0)?.unwrap_or(0);
        self.graph.add_collective(name.clone(), hosts.len(), rounds);
        for _ in 0..rounds {
            let marks = self.graph.add_round(hosts.len());
            for (&[begin, end], before) in marks.iter().zip(&mut before) {
                let gap = self.graph.compute(compute, None);
                std::mem::replace(before, vec![end])
                    .into_iter()
                    .for_each(|op| self.graph.after(gap, op));
                self.graph.after(begin, gap);
            }
            Round { graph: &mut self.graph, hosts, marks: &marks, class }
                .add(raw.kind, size, chunks);
        }
        let all = self.graph.compute(0, None);
        before.iter().for_each(|end| self.graph.after(all, end[0]));
        self.ends.insert(name, (hosts.iter().copied().zip(before.concat()).collect(), all));
        Ok(())
    }

    pub(super) fn finish(self) -> Schedule {
        Schedule::new(self.graph, &self.starts)
    }
}
