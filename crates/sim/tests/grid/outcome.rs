//! `falcon` against CUBIC in one cell.

use std::fmt;

use rayon::prelude::*;

use super::cell::{Beside, Cell, Load};
use super::measure::{Figures, measure};

pub(crate) struct Outcome {
    pub(crate) cell: Cell,
    pub(crate) falcon: Figures,
    pub(crate) cubic: Figures,
}

pub(crate) fn run(cells: Vec<Cell>) -> Vec<Outcome> {
    let outcome = |cell| {
        let falcon = measure(&cell, "falcon", &[]);
        Outcome { falcon, cubic: measure(&cell, "cubic", &[]), cell }
    };
    cells.into_par_iter().map(outcome).collect()
}

impl Outcome {
    /// Where `falcon` is worse than it should be, each with the factor by which it is.
    pub(crate) fn shortfalls(&self) -> Vec<(&'static str, f64)> {
        let Self { cell, falcon, cubic } = self;
        let mut factors = vec![("telemetry", falcon.telemetry / 0.02)];
        if let Beside::Rivals(rivals, _) = cell.beside {
            let fair = cell.senders as f64 / (cell.senders + rivals) as f64;
            let off = |other: f64| (0.6 * other / falcon.goodput).max(falcon.goodput / other / 1.5);
            factors.push(("share", off(cubic.goodput).min(off(fair))));
        } else {
            factors.push(("drops", (falcon.drops + 1) as f64 / (cubic.drops + 1) as f64));
            factors.push(("p99", falcon.p99_ms / cubic.p99_ms));
            factors.push(("goodput", 0.96 * cubic.goodput / falcon.goodput));
            if cell.senders <= 256 && cell.load == Load::Bulk {
                factors.push(("fairness", 0.98 / falcon.jain));
            }
            if cell.senders <= 256 && cell.buffer_bdp >= 1.0 {
                factors.push(("short queue", 5.0 * falcon.p99_ms / cubic.p99_ms));
            }
        }
        factors.retain(|&(_, factor)| factor > 1.0 || factor.is_nan());
        factors
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cell, falcon, cubic } = self;
        let names: Vec<_> = self.shortfalls().iter().map(|shortfall| shortfall.0).collect();
        write!(
            f,
            "{cell}\n      used {:.3} [{:.3}], drops {} [{}], p99 {:.3} ms [{:.3}], Jain {:.3} [{:.3}], probes {:.1}%",
            falcon.goodput,
            cubic.goodput,
            falcon.drops,
            cubic.drops,
            falcon.p99_ms,
            cubic.p99_ms,
            falcon.jain,
            cubic.jain,
            100.0 * falcon.telemetry,
        )?;
        if let Some((ours, theirs)) = falcon.median_slowdown.zip(cubic.median_slowdown) {
            write!(f, ", slowdown {ours:.2} [{theirs:.2}]")?;
        }
        if names.is_empty() { Ok(()) } else { write!(f, "; worse in {}", names.join(", ")) }
    }
}
