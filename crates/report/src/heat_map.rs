//! Rows of delays over time, drawn as shades in SVG.

use std::fmt::Write;
use std::ops::Range;

use crate::escape::escaped;
use crate::{Unit, clock};

/// A figure in which all rows have the same number of columns.
#[derive(Debug, Clone)]
pub struct HeatMap {
    /// Its heading.
    pub title: String,
    /// The time of day at which the first column starts, as [`Unit::Clock`] has it.
    pub start_ns: u64,
    /// The time that a column covers.
    pub column_ns: u64,
    /// The longest delay of the page, so that its maps share their shades.
    pub worst_ns: u64,
    /// Each row's name and its delays, which an unobserved row lacks.
    pub rows: Vec<(String, Option<Vec<Option<u64>>>)>,
    /// Whether a probe of each column timed out.
    pub timeouts: Vec<bool>,
}

impl HeatMap {
    pub(crate) fn svg(&self) -> String {
        let bounds = self.bounds();
        let bottom = TOP + ROW * (self.rows.len() + 1);
        let mut svg = format!(
            "<svg viewBox=\"0 0 {WIDTH} {}\" role=\"img\" aria-label=\"{}\" font-family=\"sans-serif\" font-size=\"14\">\n",
            bottom + 76,
            escaped(&self.title)
        );
        for (index, (name, delays)) in self.rows.iter().enumerate() {
            let y = TOP + ROW * index;
            svg += &row_name(name, y);
            let Some(delays) = delays else {
                svg += &self.cells(
                    0..self.timeouts.len(),
                    y,
                    UNOBSERVED,
                    "These routers report nothing",
                );
                continue;
            };
            let shade =
                |delay: &Option<u64>| delay.map(|ns| bounds.partition_point(|&bound| bound < ns));
            for (columns, shade) in runs(delays, shade) {
                let worst = delays[columns.clone()].iter().flatten().max().map_or(0, |&ns| ns);
                svg += &self.cells(
                    columns,
                    y,
                    SHADES[shade],
                    &format!("{name}: up to {}", time(worst)),
                );
            }
        }
        svg += &row_name("timeouts", bottom - ROW);
        for (columns, ()) in runs(&self.timeouts, |&timed_out| timed_out.then_some(())) {
            svg += &self.cells(columns, bottom - ROW, "#0072b2", "Probes timed out");
        }
        svg + &self.axis(bottom) + &legend(&bounds, bottom + 48) + "</svg>"
    }

    /// The highest delay of each shade: 0, then steps of 1, 2 and 5 up to the worst.
    fn bounds(&self) -> Vec<u64> {
        let steps: Vec<_> = round_numbers().collect();
        let count = SHADES.len() - 1;
        let top =
            steps.partition_point(|&step| step < self.worst_ns).clamp(count - 1, steps.len() - 1);
        let shades = if self.worst_ns == 0 { &[] } else { &steps[top + 1 - count..=top] };
        [&[0], shades].concat()
    }

    fn x(&self, column: f64) -> f64 {
        LEFT as f64 + column * (WIDTH - LEFT - RIGHT) as f64 / self.timeouts.len() as f64
    }

    fn cells(&self, columns: Range<usize>, y: usize, fill: &str, about: &str) -> String {
        let [left, right] = [columns.start, columns.end].map(|column| self.x(column as f64));
        let [from, to] = [columns.start, columns.end].map(|column| {
            clock::time_of_day(self.start_ns + column as u64 * self.column_ns, self.column_ns)
        });
        format!(
            "<rect x=\"{left:.1}\" y=\"{y}\" width=\"{:.1}\" height=\"{}\" fill=\"{fill}\" shape-rendering=\"crispEdges\"><title>{}, from {from} to {to}</title></rect>\n",
            right - left + 0.1,
            ROW - 2,
            escaped(about)
        )
    }

    fn axis(&self, y: usize) -> String {
        let end = self.column_ns * self.timeouts.len() as u64;
        let (ticks, step) = clock::ticks(self.start_ns..self.start_ns + end, 9);
        let mut svg = format!("<path d=\"M{LEFT} {y}H{}\" stroke=\"#222\"/>\n", WIDTH - RIGHT);
        for tick in ticks {
            let x = self.x((tick - self.start_ns) as f64 / self.column_ns as f64);
            let _ = writeln!(
                svg,
                "<path d=\"M{x:.1} {y}v5\" stroke=\"#222\"/><text x=\"{x:.1}\" y=\"{}\" text-anchor=\"middle\">{}</text>",
                y + 21,
                clock::time_of_day(tick, step)
            );
        }
        svg
    }
}

/// The stretches of columns that have a shade, and the same one.
fn runs<T, S: PartialEq>(values: &[T], shade: impl Fn(&T) -> Option<S>) -> Vec<(Range<usize>, S)> {
    let mut end = 0;
    let runs = values.chunk_by(|one, next| shade(one) == shade(next)).filter_map(|run| {
        end += run.len();
        Some((end - run.len()..end, shade(&run[0])?))
    });
    runs.collect()
}

fn row_name(name: &str, y: usize) -> String {
    let mut shown: String = name.chars().take(MAX_NAME_CHARS).collect();
    if shown.len() < name.len() {
        shown.push('…');
    }
    format!(
        "<text x=\"{}\" y=\"{}\" text-anchor=\"end\">{}</text>\n",
        LEFT - 10,
        y + ROW / 2 + 4,
        escaped(&shown)
    )
}

fn legend(bounds: &[u64], y: usize) -> String {
    let entry = |(index, (&bound, fill)): (usize, (&u64, &str))| {
        let x = LEFT + 112 * index;
        let sign = if bound == 0 { "" } else { "≤ " };
        format!(
            "<rect x=\"{x}\" y=\"{y}\" width=\"22\" height=\"16\" fill=\"{fill}\"/><text x=\"{}\" y=\"{}\">{sign}{}</text>\n",
            x + 28,
            y + 13,
            time(bound)
        )
    };
    bounds.iter().zip(SHADES).enumerate().map(entry).collect()
}

fn round_numbers() -> impl Iterator<Item = u64> {
    (0..18).flat_map(|power| [1, 2, 5].map(|step| step * 10u64.pow(power)))
}

fn time(nanoseconds: u64) -> String {
    Unit::Nanoseconds.show(nanoseconds as f64)
}

/// An empty queue, then ever darker, so that the order holds in grey and under colour blindness.
const SHADES: [&str; 9] = [
    "#e6eff5", "#fdf3c4", "#fce08f", "#f9bd5c", "#f2923c", "#df6030", "#b9342f", "#841a35",
    "#470d2e",
];
const UNOBSERVED: &str = "#c4c4c4";
const WIDTH: usize = 1320;
const LEFT: usize = 220;
const RIGHT: usize = 48;
const TOP: usize = 4;
const ROW: usize = 28;
const MAX_NAME_CHARS: usize = 26;
