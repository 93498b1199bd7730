//! One HTML file with everything in it.

use falcon_output::Kind;

use crate::escape::escaped;
use crate::{Chart, HeatMap, Table, Unit};

/// A report.
#[derive(Debug, Clone)]
pub struct Page {
    /// Its heading.
    pub title: String,
    /// The paragraphs under the heading.
    pub notes: Vec<String>,
    /// Shown first.
    pub heat_maps: Vec<HeatMap>,
    /// Shown next, but for the empty ones.
    pub tables: Vec<Table>,
    /// Shown last.
    pub charts: Vec<Chart>,
}

impl Page {
    /// What [`Self::html`] gives.
    pub const KIND: Kind = Kind {
        name: "a report of Falcon's",
        recognizes: |head| head.starts_with(OPENING.as_bytes()),
    };

    /// The whole document.
    pub fn html(&self) -> String {
        let title = escaped(&self.title);
        let mut html = format!("{OPENING}{STYLE}<title>{title}</title>\n<h1>{title}</h1>\n");
        html.extend(self.notes.iter().map(|note| format!("<p>{}</p>\n", escaped(note))));
        for map in &self.heat_maps {
            let column = Unit::Nanoseconds.show(map.column_ns as f64);
            html += &format!("<h2>{}</h2>\n", escaped(&map.title));
            html += &figure(&map.svg(), &format!("Each column is {column} long, {SHADING}"));
        }
        for table in self.tables.iter().filter(|table| !table.is_empty()) {
            html += &format!("<h2>{}</h2>\n<div class=wide><table>\n", escaped(&table.title));
            for (index, row) in table.rows.iter().enumerate() {
                let tag = if index == 0 { "th" } else { "td" };
                let cells: String =
                    row.iter().map(|cell| format!("<{tag}>{}</{tag}>", escaped(cell))).collect();
                html += &format!("<tr>{cells}</tr>\n");
            }
            html += "</table></div>\n";
        }
        html += "<div class=charts>\n";
        for chart in &self.charts {
            html += &figure(&chart.svg(), chart.caption);
        }
        html + "</div>\n</html>\n"
    }
}

fn figure(svg: &str, caption: &str) -> String {
    format!("<figure>{svg}<figcaption>{}</figcaption></figure>\n", escaped(caption))
}

const SHADING: &str = "and shows its worst reading. White is a time without one.";

/// The pages of every release start so.
const OPENING: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.45 system-ui, sans-serif;"#;

const STYLE: &str = r#" color: #222; background: #fff; max-width: 1320px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.6em } h2 { font-size: 1.1em; margin: 1.6em 0 .4em }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .8em; text-align: right; white-space: nowrap; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 540px), 1fr)); gap: 2em; margin-top: 2em }
figure { margin: 0 } svg { width: 100%; height: auto } figcaption { color: #555; font-size: .9em }
</style>
"#;
