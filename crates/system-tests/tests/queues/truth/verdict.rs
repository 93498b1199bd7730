//! Compares what a trace said with the truth, over one window.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use serde_json::Value;

use super::capture::Passage;
use super::case::{Case, Queue};
use super::tc::{Counters, Snapshot};
use super::trace::Answer;

const DELAY_SHARE: f64 = 0.15;
const DELAY_FLOOR_MS: f64 = 1.0;
const UTILIZATION_POINTS: f64 = 5.0;
const COUNT_SHARE: f64 = 0.10;
/// So many drops or marks may fall on the other side of a window's edge.
const COUNT_FLOOR: f64 = 3.0;
/// Packets and probes both crowd into some moments, so each slot of time gets the same weight.
const SLOT: Duration = Duration::from_millis(100);
const MIN_ANSWERS: usize = 5;

type Slots = BTreeMap<u32, f64>;

/// From best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Right,
    /// Something is null, and any delay that is not read is placed on the right stretch.
    Unavailable,
    Wrong,
}

/// The counters at even steps, from a second before the window to its end.
pub(crate) struct Window {
    pub(crate) snapshots: Vec<Snapshot>,
    /// The one at its start.
    pub(crate) first: usize,
}

/// It prints as one line, with each figure as read and then, in brackets, as it was.
pub(crate) struct Outcome {
    pub(crate) verdict: Verdict,
    /// The window's answers.
    pub(crate) answers: Vec<Answer>,
    line: String,
}

struct Figure {
    name: &'static str,
    unit: &'static str,
    read: Option<f64>,
    /// Over the window, and as the window's mean of a moving average.
    truth: [f64; 2],
    tolerance: f64,
}

impl Window {
    pub(crate) fn span(&self) -> Range<Duration> {
        self.snapshots[self.first].at..self.snapshots[self.snapshots.len() - 1].at
    }

    pub(crate) fn stall(&self) -> Duration {
        self.snapshots.iter().map(|snapshot| snapshot.blur).max().unwrap()
    }

    fn seconds(&self) -> f64 {
        (self.span().end - self.span().start).as_secs_f64()
    }

    /// How fast a count of a qdisc's grew over the window, and the window's mean of how fast it had
    /// grown over the `steps` before each moment.
    fn per_second(&self, qdisc: &str, steps: usize, count: impl Fn(Counters) -> u64) -> [f64; 2] {
        let lagged = |lag: usize| {
            let start = &self.snapshots[self.first - lag];
            let end = &self.snapshots[self.snapshots.len() - 1 - lag];
            assert!(end.qdiscs.contains_key(qdisc), "no qdisc is under {qdisc}: {:?}", end.qdiscs);
            let grown = count(end.qdiscs[qdisc]) - count(start.qdiscs[qdisc]);
            grown as f64 / (end.at - start.at).as_secs_f64()
        };
        let between: Vec<_> = (0..steps).map(|lag| (lagged(lag) + lagged(lag + 1)) / 2.0).collect();
        [lagged(0), mean(&between)]
    }

    fn utilization(&self, case: &Case, queue: &Queue) -> [f64; 2] {
        let factor = case.rate_change.as_ref().map_or(1.0, |change| (1.0 + change.factor) / 2.0);
        [0, 1].map(|window| {
            let shares = queue.limits.iter().map(|limit| {
                let bytes =
                    self.per_second(&limit.qdisc, 1, |it| it.bytes + limit.overhead * it.packets);
                8.0 * bytes[window] / (factor * limit.rate as f64)
            });
            let fullest = shares.fold(0.0, f64::max);
            assert!(fullest < 1.05, "{}: the queue sent {fullest:.2} times its rate", case.name);
            100.0 * fullest.min(1.0)
        })
    }

    fn slot_of(&self, at: Duration) -> u32 {
        let last = (self.seconds() / SLOT.as_secs_f64()).round() as u32 - 1;
        ((at - self.span().start).div_duration_f64(SLOT) as u32).min(last)
    }

    /// The mean of `samples` in each slot that has any.
    fn slots(&self, samples: impl Iterator<Item = (Duration, f64)>) -> Slots {
        let mut slots: BTreeMap<_, Vec<f64>> = BTreeMap::new();
        for (at, value) in samples {
            slots.entry(self.slot_of(at)).or_default().push(value);
        }
        slots.iter().map(|(&slot, values)| (slot, mean(values))).collect()
    }
}

impl Outcome {
    pub(crate) fn unanswered(case: &Case, said: &str) -> Self {
        let line =
            format!("WRONG       {}: too few probes were answered. {}", case.name, said.trim());
        Self { verdict: Verdict::Wrong, answers: Vec::new(), line }
    }

    pub(crate) fn of(
        case: &Case,
        window: &Window,
        passages: &[Passage],
        mut answers: Vec<Answer>,
    ) -> Self {
        answers.retain(|answer| window.span().contains(&answer.at));
        if answers.len() < MIN_ANSWERS {
            return Self::unanswered(case, "");
        }
        let comparison = Comparison { case, window, answers: &answers };
        let queue = comparison.queue(passages);
        let mut figures = comparison.delays(passages);
        figures.extend(comparison.rates(queue));
        let verdict = figures.iter().map(Figure::verdict).max().unwrap();
        let word = match verdict {
            Verdict::Right => "right",
            Verdict::Unavailable => "unavailable",
            Verdict::Wrong => "WRONG",
        };
        let figures: Vec<_> = figures.iter().map(Figure::to_string).collect();
        let line = format!("{word:<11} {}: {}", case.name, figures.join(", "));
        Self { verdict, answers, line }
    }
}

struct Comparison<'a> {
    case: &'a Case,
    window: &'a Window,
    answers: &'a [Answer],
}

impl Comparison<'_> {
    /// Also checks the case itself: the queue that it names must have carried the monitored traffic.
    fn queue(&self, passages: &[Passage]) -> &Queue {
        let sent = |queue: &Queue| self.window.per_second(&queue.qdisc, 1, |it| it.packets)[0];
        let queue = self.case.queues.iter().max_by(|a, b| sent(a).total_cmp(&sent(b))).unwrap();
        let passed = passages.iter().filter(|passage| passage.delay.is_some()).count();
        let carried = sent(queue) * self.window.seconds();
        assert!(
            passed >= 20 && carried > 0.7 * passed as f64,
            "{passed} monitored packets passed, and the named queue sent {carried:.0}:\n{}",
            self.case.describe()
        );
        queue
    }

    fn delays(&self, passages: &[Passage]) -> Vec<Figure> {
        let waits = passages.iter().filter_map(|passage| {
            let wait = passage.delay?.saturating_sub(self.case.netem_delay);
            Some((passage.entered, 1e3 * wait.as_secs_f64()))
        });
        // A queue may drop all the probes of a slot, which then has no reading to compare.
        let slot_of = |at| self.window.slot_of(at);
        let waits =
            waits.filter(|&(at, _)| self.answers.iter().any(|it| slot_of(it.at) == slot_of(at)));
        let truth = trimmed_mean(self.window.slots(waits));
        let tolerance = (DELAY_SHARE * truth).max(DELAY_FLOOR_MS);
        let figure = |name, truth, value: &dyn Fn(&Answer) -> Option<f64>| {
            let read = self.slots(value).map(|slots| trimmed_mean(slots) / 1e3);
            Figure { name, unit: " ms", read, truth: [truth; 2], tolerance }
        };
        let delay_at = |answer: &Answer, node| answer.hop(node)["queue_delay_us"].as_f64();
        let own = figure("delay", truth, &|answer| self.own_hop(answer)["queue_delay_us"].as_f64());
        let path = figure("path", truth, &|answer| answer.line["path_queue_delay_us"].as_f64());
        let elsewhere = figure("other hops", 0.0, &|answer| {
            let others = [1, 2]
                .into_iter()
                .filter(|&node| self.case.is_unobserved || node != self.case.node());
            others.map(|node| delay_at(answer, node)).sum()
        });
        let is_read = own.read.is_some();
        // What is read must not be called unexplained too. What is not must be, on its own stretch.
        let unexplained = if is_read {
            figure("unexplained", 0.0, &|answer| Some(unexplained_us(answer).unwrap_or(0.0)))
        } else {
            figure("placed", truth, &|answer| Some(placed_us(self.case, answer).unwrap_or(0.0)))
        };
        let mut figures = vec![own, path, unexplained, elsewhere];
        // Agreeing zeros would only lengthen the line.
        figures.retain(|it| {
            !matches!(it.name, "unexplained" | "other hops") || it.verdict() != Verdict::Right
        });
        figures
    }

    fn rates(&self, queue: &Queue) -> [Figure; 3] {
        let slots = |field| self.slots(&|answer| self.own_hop(answer)[field].as_f64());
        let count = |name, field, count: fn(Counters) -> u64| {
            let truth = self.window.per_second(&queue.qdisc, self.window.first, count);
            let tolerance = (COUNT_SHARE * truth[0]).max(COUNT_FLOOR / self.window.seconds());
            Figure { name, unit: "/s", read: slots(field).map(mean_over_time), truth, tolerance }
        };
        let utilization = Figure {
            name: "utilization",
            unit: "%",
            read: slots("utilization").map(|slots| 100.0 * mean_over_time(slots)),
            truth: self.window.utilization(self.case, queue),
            tolerance: UTILIZATION_POINTS,
        };
        [
            utilization,
            count("drops", "drops_per_second", |it| it.drops),
            count("marks", "marks_per_second", |it| it.marks),
        ]
    }

    fn own_hop<'a>(&self, answer: &'a Answer) -> &'a Value {
        if self.case.is_unobserved { &Value::Null } else { answer.hop(self.case.node()) }
    }

    /// None if most answers lack the value.
    fn slots(&self, value: &dyn Fn(&Answer) -> Option<f64>) -> Option<Slots> {
        let samples: Vec<_> =
            self.answers.iter().filter_map(|it| Some((it.at, value(it)?))).collect();
        (2 * samples.len() > self.answers.len()).then(|| self.window.slots(samples.into_iter()))
    }
}

fn unexplained_us(answer: &Answer) -> Option<f64> {
    answer.line["unexplained_delay_us"].as_f64()
}

/// The unexplained delay, if the answer puts it on a stretch that holds the case's queue. An ingress
/// shaper is at the second node, and so may be put on either side of it.
fn placed_us(case: &Case, answer: &Answer) -> Option<f64> {
    let stretch = &answer.line["unexplained_stretch"];
    let ends = [stretch["from_node"].as_u64(), stretch["to_node"].as_u64()];
    let is_right = ends == [Some(1), Some(2)] || (case.node() == 2 && ends == [Some(2), None]);
    unexplained_us(answer).filter(|_| is_right)
}

impl Figure {
    fn verdict(&self) -> Verdict {
        let [one, other] = self.truth;
        let right = one.min(other) - self.tolerance..=one.max(other) + self.tolerance;
        match self.read {
            Some(read) if right.contains(&read) => Verdict::Right,
            Some(_) => Verdict::Wrong,
            None => Verdict::Unavailable,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, unit, truth: [truth, _], .. } = self;
        let read = self.read.map_or("null".to_owned(), |read| format!("{read:.1}{unit}"));
        let mark = if self.verdict() == Verdict::Wrong { " !" } else { "" };
        write!(f, "{name} {read} [{truth:.1}]{mark}")
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.line)
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// A slot whose probes were all dropped lies between its neighbours. Leaving it out would miss the
/// times with the most drops.
fn mean_over_time(slots: Slots) -> f64 {
    let mut values: Vec<_> = slots.values().copied().collect();
    for ((from, before), (to, after)) in slots.iter().zip(slots.iter().skip(1)) {
        values.extend((from + 1..*to).map(|_| before.midpoint(*after)));
    }
    mean(&values)
}

/// Without the highest and the lowest, so that one hiccup of the machine decides nothing.
fn trimmed_mean(slots: Slots) -> f64 {
    let mut values: Vec<_> = slots.into_values().collect();
    values.sort_by(f64::total_cmp);
    match &values[..] {
        [_, inner @ .., _] if !inner.is_empty() => mean(inner),
        all => mean(all),
    }
}
