//! The table of `falcon trace --all-paths`: a row for each path that probes have taken.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use falcon_agent::prober::Event;
use falcon_config::Span;
use falcon_proto::PathReport;

use super::table::{Delays, cell};

#[derive(Debug, Default)]
pub(super) struct Paths {
    /// By their spelling.
    known: BTreeMap<String, Path>,
    answered: u64,
    lost: u64,
}

#[derive(Debug)]
struct Path {
    answers: u64,
    least_rtt: Duration,
    queuing: Delays,
}

impl Paths {
    pub(super) fn add(&mut self, event: &Event) {
        let Event::Answer(answer) = event else {
            self.lost += 1;
            return;
        };
        let (report, spelling) = (&answer.report, spelling(&answer.report));
        self.answered += 1;
        if self.known.len() < MOST_PATHS || self.known.contains_key(&spelling) {
            let first = Path { answers: 0, least_rtt: report.rtt, queuing: Delays::default() };
            let path = self.known.entry(spelling).or_insert(first);
            (path.answers, path.least_rtt) = (path.answers + 1, path.least_rtt.min(report.rtt));
            path.queuing.add(report.queue_delay());
        }
    }
}

impl fmt::Display for Paths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Paths: {}, from {} answered and {} lost",
            self.known.len(),
            self.answered,
            self.lost
        )?;
        writeln!(f, "SHARE  MIN RTT  QUEUING    WORST  NODE:EGRESS")?;
        for (spelling, path) in &self.known {
            let (share, rtt) =
                (100.0 * path.answers as f64 / self.answered as f64, Span(path.least_rtt));
            let [mean, worst] =
                [path.queuing.mean(), path.queuing.worst()].map(|delay| cell(delay.map(Span)));
            writeln!(f, "{share:>4.0}% {rtt:>8} {mean:>8} {worst:>8}  {spelling}")?;
        }
        Ok(())
    }
}

/// An unobserved router is `?`. The link from one shows in the next node's ingress.
fn spelling(report: &PathReport) -> String {
    let mut routers = vec!["?".to_owned(); report.hops.len() + usize::from(report.unobserved_hops)];
    for hop in report.hops.iter().map(|report| report.hop) {
        let place = usize::from(hop.distance) - 1;
        let from = if place > 0 && routers[place - 1] == "?" {
            format!("{}>", hop.ingress)
        } else {
            String::new()
        };
        routers[place] = format!("{from}{}:{}", hop.node, hop.egress);
    }
    routers.join(" ")
}

const MOST_PATHS: usize = 1024;
