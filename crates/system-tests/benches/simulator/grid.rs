//! The `falcon` controller over the grid, and what each of its gains is worth there.

#[path = "../../../sim/tests/grid/cell.rs"]
mod cell;
#[path = "../../../sim/tests/grid/measure.rs"]
mod measure;
#[path = "../../../sim/tests/grid/outcome.rs"]
mod outcome;

use std::collections::BTreeMap;
use std::env;
use std::ops::Range;

use falcon_report::{Chart, Unit};
use rayon::prelude::*;

use self::cell::{Beside, Cell, Load};
use self::measure::{Figures, measure};
use self::outcome::Outcome;
use crate::figures::median;
use crate::plots::save;

const WORST: usize = 12;
/// The law was designed on seeds below these.
const SEEDS: Range<u64> = 1000..1200;
const DRAFT_FIELDS: &str =
    "transport.fields=['depth', 'delay', 'status', 'capacity', 'timestamp', 'link_sent']";

/// `FALCON_SEEDS` may name others, as in `5..7`.
fn cells() -> Vec<Cell> {
    let seeds = env::var("FALCON_SEEDS").map_or(SEEDS, |text| {
        let ends =
            text.split_once("..").and_then(|(from, to)| from.parse().ok().zip(to.parse().ok()));
        ends.map(|(from, to)| from..to).expect("FALCON_SEEDS must be like 0..100")
    });
    seeds.map(Cell::draw).collect()
}

fn kind(cell: &Cell) -> &'static str {
    match (cell.load, cell.beside) {
        (Load::Requests, _) => "requests",
        (Load::Video, _) => "video",
        (_, Beside::Nothing) => "bulk",
        (_, Beside::RandomLoss(_)) => "random loss",
        (_, Beside::SecondBottleneck) => "two bottlenecks",
        (_, Beside::CrossTraffic(_) | Beside::ChangingCapacity(_)) => "changing load",
        (_, Beside::Rivals(_, "cubic")) => "CUBIC rivals",
        (_, Beside::Rivals(..)) => "BBR rivals",
    }
}

pub(crate) fn run() {
    let mut outcomes = outcome::run(cells());
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    outcomes.iter().for_each(|it| kinds.entry(kind(&it.cell)).or_default().push(it));
    for (kind, outcomes) in kinds {
        let mut misses = BTreeMap::<_, usize>::new();
        for (name, _) in outcomes.iter().flat_map(|it| it.shortfalls()) {
            *misses.entry(name).or_default() += 1;
        }
        let clean = outcomes.iter().filter(|it| it.shortfalls().is_empty()).count();
        println!(
            "  {kind}: {clean} of {} fall short in nothing; the others in {misses:?}",
            outcomes.len()
        );
        let pairs: Vec<_> = outcomes.iter().map(|it| [it.falcon, it.cubic]).collect();
        println!("    over CUBIC's: {}", ratios(&pairs));
    }
    let worst = |it: &Outcome| it.shortfalls().iter().map(|it| it.1).fold(0.0, f64::max);
    outcomes.sort_by(|one, other| worst(other).total_cmp(&worst(one)));
    println!("  The worst cells, with CUBIC's figures in brackets:");
    for outcome in outcomes.iter().take(WORST) {
        let Figures { goodput, drops, p99_ms, .. } = measure(&outcome.cell, "bbr", &[]);
        println!("  {outcome}\n      BBR: used {goodput:.3}, drops {drops}, p99 {p99_ms:.3} ms");
    }
}

/// The medians of the first's figures over the second's, and the ratio of all their drops.
fn ratios(pairs: &[[Figures; 2]]) -> String {
    let typical =
        |of: fn(&Figures) -> f64| median(pairs.iter().map(|[one, other]| of(one) / of(other)));
    let drops = |side: usize| pairs.iter().map(|pair| pair[side].drops).sum::<u64>() as f64;
    let [goodput, p99] = [typical(|it| it.goodput), typical(|it| it.p99_ms)];
    let least =
        pairs.iter().map(|[one, other]| one.goodput / other.goodput).fold(f64::INFINITY, f64::min);
    format!(
        "goodput {goodput:.3} (least {least:.3}), p99 {p99:.2}, drops {:.2}",
        drops(0) / drops(1)
    )
}

pub(crate) fn ablation() {
    let is_alone =
        |cell: &Cell| cell.load == Load::Bulk && !matches!(cell.beside, Beside::Rivals(..));
    let cells: Vec<_> = cells().into_iter().filter(is_alone).take(24).collect();
    let all = |settings: &[&str]| -> Vec<_> {
        cells.par_iter().map(|cell| measure(cell, "falcon", settings)).collect()
    };
    let against = |name: &str, changed: Vec<Figures>, usual: &[Figures]| {
        let pairs: Vec<_> =
            changed.into_iter().zip(usual).map(|(one, &other)| [one, other]).collect();
        println!("  {name}: {}", ratios(&pairs));
    };
    let with_shares = all(&[]);
    let without = all(&[DRAFT_FIELDS]);
    against("the draft's fields alone", without.clone(), &with_shares);
    for gain in ["window=100", "spacing=256", "floor=0.5"] {
        against(gain, all(&[&format!("transport.parameters.falcon.{gain}")]), &with_shares);
    }
    for gain in ["fill=0.1", "drain=0", "queue=20000"] {
        let changed = all(&[DRAFT_FIELDS, &format!("transport.parameters.falcon.{gain}")]);
        against(&format!("the draft's fields, {gain}"), changed, &without);
    }
}

/// The lab's square wave, as the bottleneck moves from the sender to the receiver.
pub(crate) fn distance() {
    let lines = ["falcon", "bbr", "cubic"].map(|cc| {
        let point = |position: f64| {
            let beside = Beside::CrossTraffic(0.5);
            let cell = Cell {
                seed: 1,
                senders: 1,
                bps: 50e6,
                rtt: 0.06,
                position,
                buffer_bdp: 2.0,
                load: Load::Bulk,
                beside,
            };
            let figures = measure(&cell, cc, &[]);
            let before = 1e3 * position * cell.rtt;
            println!(
                "  {cc}, {before:.1} ms away: p99 {:.1} ms, used {:.3}",
                figures.p99_ms, figures.goodput
            );
            (1e6 * before, 1e6 * figures.p99_ms)
        };
        (cc.to_owned(), [0.01, 0.1, 0.25, 0.5, 0.75, 0.99].map(point).to_vec())
    });
    let axes =
        [("RTT to the bottleneck", Unit::Nanoseconds), ("p99 queuing delay", Unit::Nanoseconds)];
    save("distance", &Chart::new("Delay by the bottleneck's distance", axes, lines));
}
