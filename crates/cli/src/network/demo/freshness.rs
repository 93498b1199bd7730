//! The demo's measurements: how old each signal's readings are, and how soon it shows a new queue.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::Context;
use falcon_agent::echo::Stamp;
use falcon_config::Span;
use falcon_lab::Topology;
use falcon_lab::topology::{Kind, Node};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Signal {
    Falcon,
    Echo,
}

#[derive(Debug, Default)]
pub(super) struct Freshness {
    /// By signal and node id.
    ages: BTreeMap<(Signal, u32), Vec<Duration>>,
    /// When the load began, for each signal that has not shown it yet.
    unnoticed: BTreeMap<Signal, Instant>,
    noticed_after: BTreeMap<Signal, Vec<Duration>>,
}

impl Freshness {
    pub(super) fn load_began(&mut self, began: Instant) {
        self.unnoticed = [(Signal::Falcon, began), (Signal::Echo, began)].into();
    }

    pub(super) fn add(&mut self, signal: Signal, arrived: Instant, stamp: Stamp) {
        self.ages.entry((signal, stamp.node)).or_default().push(stamp.age);
        if stamp.depth >= NOTICEABLE_DEPTH
            && let Some(began) = self.unnoticed.remove(&signal)
        {
            let delay = arrived.saturating_duration_since(began);
            self.noticed_after.entry(signal).or_default().push(delay);
        }
    }

    /// The routers must be listed in the order of the path, as must the links before them.
    pub(super) fn summary(&self, topology: &Topology) -> anyhow::Result<String> {
        let mut text = HEADING.to_owned();
        let mut one_way = Duration::ZERO;
        let routers = topology.nodes.iter().filter(|node| node.kind == Kind::Falcon);
        for (Node { name, id, .. }, link) in routers.zip(&topology.links) {
            one_way += link.delay;
            let [falcon, echo] = both(|signal| self.ages.get(&(signal, id.0.into())))?;
            let [one_way, falcon, echo] = [one_way, falcon, echo].map(|it| it.as_secs_f64() * 1e3);
            writeln!(text, "  {name:<6} {one_way:>11.2} ms {falcon:>7.2} ms {echo:>7.2} ms")?;
        }
        let [falcon, echo] = both(|signal| self.noticed_after.get(&signal))?.map(Span);
        Ok(format!(
            "{text}
The sender saw a new queue at edge {falcon} after the load began by FALCON,
and {echo} after by the echo (stock kernel IOAM, sent back by the receiver).
FALCON gains most where the queue is near the sender, and least at the far end.
"
        ))
    }
}

/// The medians by FALCON and by the echo.
fn both<'a>(
    samples: impl Fn(Signal) -> Option<&'a Vec<Duration>>,
) -> anyhow::Result<[Duration; 2]> {
    let median = |signal| {
        let mut sorted = samples(signal)
            .with_context(|| format!("the {signal:?} signal brought no reading; run the demo again on a less busy machine"))?
            .clone();
        sorted.sort_unstable();
        anyhow::Ok(sorted[sorted.len() / 2])
    };
    Ok([median(Signal::Falcon)?, median(Signal::Echo)?])
}

const HEADING: &str = "\
Age of each router's reading when the sender has it (medians, one clock):

  ROUTER  ONE-WAY DELAY     FALCON       ECHO
";
/// More than the probes of both signals could make.
const NOTICEABLE_DEPTH: u32 = 2500;
