//! The demo's measurements: how old each signal's news is, and how soon it shows a new queue.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::Context;
use falcon_agent::echo::Stamp;
use falcon_config::Span;
use falcon_lab::Topology;
use falcon_lab::topology::Kind;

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
            self.noticed_after
                .entry(signal)
                .or_default()
                .push(arrived.saturating_duration_since(began));
        }
    }

    /// The routers must be listed in the order of the path, as must the links before them.
    pub(super) fn summary(&self, topology: &Topology) -> anyhow::Result<String> {
        let mut text = String::from(
            "Age of each router's news when the sender has it (medians, one clock):\n\n",
        );
        writeln!(text, "  ROUTER  ONE-WAY DELAY     FALCON       ECHO")?;
        let mut one_way = Duration::ZERO;
        for (router, link) in
            topology.nodes.iter().filter(|node| node.kind == Kind::Falcon).zip(&topology.links)
        {
            one_way += link.delay;
            let [falcon, echo] = both(|signal| self.ages.get(&(signal, router.id.0.into())))?;
            let [one_way, falcon, echo] =
                [one_way, falcon, echo].map(|span| span.as_secs_f64() * 1e3);
            writeln!(
                text,
                "  {:<6} {one_way:>11.2} ms {falcon:>7.2} ms {echo:>7.2} ms",
                router.name
            )?;
        }
        let [falcon, echo] = both(|signal| self.noticed_after.get(&signal))?.map(Span);
        writeln!(
            text,
            "\nThe sender saw a new queue at edge {falcon} after the load began by FALCON,"
        )?;
        writeln!(
            text,
            "and {echo} after by the echo (stock kernel IOAM, sent back by the receiver)."
        )?;
        writeln!(
            text,
            "FALCON gains most where the queue is near the sender, and least at the far end."
        )?;
        Ok(text)
    }
}

/// The medians by FALCON and by the echo.
fn both<'a>(
    samples: impl Fn(Signal) -> Option<&'a Vec<Duration>>,
) -> anyhow::Result<[Duration; 2]> {
    let median = |signal| {
        let mut sorted = samples(signal)
            .with_context(|| format!("the {signal:?} signal brought no news; run the demo again on a less busy machine"))?
            .clone();
        sorted.sort_unstable();
        anyhow::Ok(sorted[sorted.len() / 2])
    };
    Ok([median(Signal::Falcon)?, median(Signal::Echo)?])
}

/// More than the probes of both signals could make.
const NOTICEABLE_DEPTH: u32 = 2500;
