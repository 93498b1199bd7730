//! A chart of lines, drawn as SVG.

use std::ops::Range;
use std::time::Duration;

use falcon_config::{Printable, Rate, Size, Span};
use falcon_output::Kind;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::clock;

/// A chart with at least one point.
#[derive(Debug, Clone)]
pub struct Chart {
    /// Its heading.
    pub title: String,
    /// The text below it on a page.
    pub caption: &'static str,
    /// The horizontal axis.
    pub x: Axis,
    /// The vertical axis.
    pub y: Axis,
    /// Its lines, in the order of the legend.
    pub lines: Vec<Line>,
}

/// An axis of a chart.
#[derive(Debug, Clone, Copy)]
pub struct Axis {
    /// Its label.
    pub name: &'static str,
    /// What it counts.
    pub unit: Unit,
    /// Whether it is logarithmic.
    pub is_log: bool,
}

/// What an axis counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// Anything else.
    Number,
    /// Whole numbers only.
    Count,
    /// A size.
    Bytes,
    /// A time.
    Nanoseconds,
    /// A time of day, in nanoseconds since a midnight.
    Clock,
    /// A rate.
    BitsPerSec,
}

/// A line of a chart.
#[derive(Debug, Clone)]
pub struct Line {
    /// Its label in the legend.
    pub name: String,
    /// Its points, as x and y. No line is drawn across one whose y is NaN.
    pub points: Vec<(f64, f64)>,
    /// A bound is grey and dashed.
    pub is_bound: bool,
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

impl Line {
    /// One that is not a bound.
    pub fn new(name: &str, points: Vec<(f64, f64)>) -> Self {
        Self { name: name.to_owned(), points, is_bound: false }
    }
}

impl Chart {
    /// What [`Self::svg`] gives.
    pub const KIND: Kind = Kind {
        name: "a chart of Falcon's",
        recognizes: |head| {
            let opening = format!("<svg width=\"{WIDTH}\" height=");
            let background = format!("\">\n<rect x=\"0\" y=\"0\" width=\"{WIDTH}\" height=");
            let head = String::from_utf8_lossy(head);
            head.starts_with(&opening) && head.contains(&background)
        },
    };

    /// Named lines on linear axes, each given by its name and unit.
    pub fn new(
        title: &str,
        axes: [(&'static str, Unit); 2],
        lines: impl IntoIterator<Item = (String, Vec<(f64, f64)>)>,
    ) -> Self {
        let [x, y] = axes.map(|(name, unit)| Axis { name, unit, is_log: false });
        let lines = lines.into_iter().map(|(name, points)| Line::new(&name, points));
        Self { title: title.to_owned(), caption: "", x, y, lines: lines.collect() }
    }

    /// A name for its file, without an extension.
    pub fn file_stem(&self) -> String {
        let words =
            self.title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words.collect::<Vec<_>>().join("-").to_lowercase()
    }

    /// A whole SVG document.
    pub fn svg(&self) -> String {
        let mut svg = String::new();
        let legend = self.legend();
        let legend_height = legend.last().map_or(0, |&(_, y)| y as u32 + 14);
        let page =
            SVGBackend::with_string(&mut svg, (WIDTH, HEIGHT + legend_height)).into_drawing_area();
        let (plot, below) = page.split_vertically(HEIGHT);
        (page.fill(&WHITE))
            .and_then(|()| self.draw(&plot))
            .and_then(|()| self.draw_legend(&below, &legend))
            .and_then(|()| page.present())
            .expect("drawing into memory does not fail");
        drop((page, plot, below));
        svg
    }

    /// Points are placed by their logarithms on such an axis, which lets one kind of plot serve all.
    fn draw(&self, area: &Area<'_>) -> Drawn {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let x = self.x.scale(points().map(|point| point.0));
        let y = self.y.scale(points().map(|point| point.1));
        let mut plot = ChartBuilder::on(area)
            .caption(Printable(&self.title).to_string(), (FONT, 20))
            .margin(8)
            .margin_right(if self.x.unit == Unit::Clock { 44 } else { 28 })
            .x_label_area_size(42)
            .y_label_area_size(84)
            .build_cartesian_2d(x, y)?;
        plot.configure_mesh()
            .x_desc(self.x.name)
            .y_desc(self.y.name)
            .label_style((FONT, 15))
            .bold_line_style(BLACK.mix(0.1))
            .max_light_lines(0)
            .draw()?;
        for (index, line) in self.lines.iter().enumerate() {
            let is_sparse = line.points.len() <= 32;
            let style = color(index, line).stroke_width(if is_sparse { 2 } else { 1 });
            for stretch in line.points.split(|point| point.1.is_nan()).filter(|it| !it.is_empty()) {
                let placed =
                    stretch.iter().map(|&(x, y)| (self.x.coordinate(x), self.y.coordinate(y)));
                if line.is_bound {
                    plot.draw_series(DashedLineSeries::new(placed.clone(), 6, 4, style))?;
                } else {
                    plot.draw_series(LineSeries::new(placed.clone(), style))?;
                }
                if is_sparse || stretch.len() == 1 {
                    let radius = if is_sparse { 3 } else { 1 };
                    plot.draw_series(
                        placed.map(|point| Circle::new(point, radius, style.filled())),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Where each line's name goes, in rows below the plot, so that it hides no data.
    fn legend(&self) -> Vec<(i32, i32)> {
        let mut x = LEGEND_LEFT;
        let mut y = 8;
        let position = |line: &Line| {
            if line.points.is_empty() {
                return (x, y);
            }
            let width = 40 + 7 * line.name.chars().count() as i32;
            if x > LEGEND_LEFT && x + width > WIDTH as i32 {
                x = LEGEND_LEFT;
                y += 18;
            }
            x += width;
            (x - width, y)
        };
        self.lines.iter().map(position).collect()
    }

    fn draw_legend(&self, area: &Area<'_>, positions: &[(i32, i32)]) -> Drawn {
        let entries = self.lines.iter().zip(positions).enumerate();
        for (index, (line, &(x, y))) in entries.filter(|(_, (line, _))| !line.points.is_empty()) {
            let style = color(index, line).stroke_width(3);
            area.draw(&PathElement::new([(x, y), (x + 18, y)], style))?;
            area.draw(&Text::new(Printable(&line.name).to_string(), (x + 24, y - 5), (FONT, 15)))?;
        }
        Ok(())
    }
}

/// An axis with its range and ticks, as coordinates.
struct Scale {
    axis: Axis,
    range: Range<f64>,
    ticks: Vec<f64>,
}

impl Axis {
    fn coordinate(&self, value: f64) -> f64 {
        if self.is_log { value.max(1.0).log10() } else { value }
    }

    fn scale(self, values: impl Iterator<Item = f64> + Clone) -> Scale {
        let coordinates = values.map(|value| self.coordinate(value));
        let min = coordinates.clone().fold(f64::MAX, f64::min);
        let max = coordinates.fold(0.0, f64::max);
        let (range, mut ticks): (_, Vec<f64>) = if self.is_log {
            let within: &[f64] = match max - min {
                ..0.15 => &[
                    1.0, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.8, 2.0, 2.2, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0,
                    6.0, 7.0, 8.0, 9.0,
                ],
                ..0.7 => &[1.0, 1.2, 1.5, 2.0, 3.0, 4.0, 5.0, 7.0],
                ..2.0 => &[1.0, 2.0, 5.0],
                _ => &[1.0],
            };
            let ticks = (0..19)
                .flat_map(|decade| within.iter().map(move |step| f64::from(decade) + step.log10()));
            let margin = ((max - min) * 0.04).max(0.02);
            let start = ticks.clone().take_while(|&tick| tick <= min).last().unwrap_or(0.0);
            (start.min(min - margin)..max.max(start + 0.1) + margin, ticks.collect())
        } else if self.unit == Unit::Clock {
            let range = min..max.max(min + 1e6);
            let (ticks, _) = clock::ticks(range.start as u64..range.end as u64, CLOCK_TICKS);
            (range, ticks.map(|tick| tick as f64).collect())
        } else if self.unit == Unit::Count {
            let step = ((max - min) / 12.0).ceil().max(1.0);
            (min - 0.3..max + 0.3, (0..=12).map(|tick| min + f64::from(tick) * step).collect())
        } else {
            let end = if max > 0.0 { max * 1.03 } else { 1.0 };
            let finest = if self.unit == Unit::Number { 0.001 } else { 1.0 };
            let steps = (0..24)
                .flat_map(|power| [1.0, 2.0, 5.0].map(|step| step * finest * 10f64.powi(power)));
            let step = { steps }.find(|step| end / step <= 7.0).unwrap_or(end);
            (0.0..end, (0..=7).map(|tick| f64::from(tick) * step).collect())
        };
        ticks.retain(|tick| range.contains(tick));
        Scale { axis: self, range, ticks }
    }
}

impl Ranged for Scale {
    type FormatOption = plotters::coord::ranged1d::NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, at: &f64, (first, last): (i32, i32)) -> i32 {
        let share = (at - self.range.start) / (self.range.end - self.range.start);
        first + (f64::from(last - first) * share).round() as i32
    }

    fn key_points<Hint: plotters::coord::ranged1d::KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks.clone() }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl plotters::coord::ranged1d::ValueFormatter<f64> for Scale {
    fn format_ext(&self, at: &f64) -> String {
        if self.axis.unit == Unit::Clock {
            let (_, step) =
                clock::ticks(self.range.start as u64..self.range.end as u64, CLOCK_TICKS);
            return clock::time_of_day(*at as u64, step);
        }
        self.axis.unit.show(if self.axis.is_log { 10f64.powf(*at) } else { *at })
    }
}

impl Unit {
    /// A value as text, with its unit.
    pub fn show(self, value: f64) -> String {
        let whole = value.round() as u64;
        match self {
            Self::Clock => clock::time_of_day(whole, 1_000_000_000),
            _ if value == 0.0 => "0".to_owned(),
            Self::Number | Self::Count => ((value * 1000.0).round() / 1000.0).to_string(),
            Self::Bytes => Size(whole).to_string(),
            Self::Nanoseconds => Span(Duration::from_nanos(whole)).to_string(),
            Self::BitsPerSec => Rate(whole).to_string(),
        }
    }
}

/// Okabe and Ito's colours, which stay apart under colour blindness, and three more.
fn color(index: usize, line: &Line) -> RGBColor {
    const COLORS: [u32; 10] = [
        0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0x000000, 0x882255, 0x999933,
        0x332288,
    ];
    let [_, red, green, blue] =
        if line.is_bound { 0x888888 } else { COLORS[index % COLORS.len()] }.to_be_bytes();
    RGBColor(red, green, blue)
}

const WIDTH: u32 = 640;
const HEIGHT: u32 = 340;
const CLOCK_TICKS: u64 = 5;
const LEGEND_LEFT: i32 = 92;
const FONT: &str = "sans-serif";
