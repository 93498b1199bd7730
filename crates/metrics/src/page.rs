//! Version 0.0.4 of the text format.

use std::fmt::{Display, Write};
use std::time::Duration;

use falcon_proto::{Counters, Reason};

use crate::{Buckets, Histogram};

/// The text of one scrape. The samples of a family must come together.
#[derive(Debug, Default)]
pub struct Page {
    pub(crate) text: String,
    /// The family whose heading was written last.
    family: &'static str,
}

/// Takes the samples of one metric.
#[derive(Debug)]
pub struct Family<'a> {
    text: &'a mut String,
    name: &'static str,
}

/// A set of labels, escaped once for all the lines that carry it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Labels(String);

/// What a sample can be.
pub trait Value {
    /// Appends it in its base unit.
    fn write(self, text: &mut String);
}

impl Page {
    /// Starts or continues a counter.
    pub fn counter(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family("counter", name, help)
    }

    /// Starts or continues a gauge.
    pub fn gauge(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family("gauge", name, help)
    }

    /// Starts or continues a histogram.
    pub fn histogram(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family("histogram", name, help)
    }

    fn family(&mut self, kind: &str, name: &'static str, help: &str) -> Family<'_> {
        if std::mem::replace(&mut self.family, name) != name {
            self.text.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
        }
        Family { text: &mut self.text, name }
    }
}

impl Family<'_> {
    /// The one sample of a metric without labels.
    pub fn only(&mut self, value: impl Value) {
        self.sample(&Labels::default(), Some(value));
    }

    /// One sample. A value that is unavailable gets none, rather than 0.
    pub fn sample(&mut self, labels: &Labels, value: Option<impl Value>) {
        if let Some(value) = value {
            self.line("", labels, value);
        }
    }

    /// A sample for every reason, even one that has not occurred: `rate` misses the first step of a
    /// series that appears late.
    pub fn reasons<R: Reason>(&mut self, labels: &Labels, counters: &Counters<R>) {
        for &reason in R::ALL {
            self.line("", &labels.clone().with("reason", reason.name()), counters.get(reason));
        }
    }

    /// All the lines of one histogram.
    pub fn distribution(&mut self, labels: &Labels, buckets: &Buckets, histogram: &Histogram) {
        let comma = if labels.0.is_empty() { "" } else { "," };
        let start = [self.name, "_bucket{", &labels.0, comma, "le=\""].concat();
        let mut count = 0;
        for (bound, within) in buckets.names().zip(histogram.counts()) {
            count += within;
            self.text.extend([&start, bound, "\"} "]);
            count.write(self.text);
            self.text.push('\n');
        }
        self.line("_sum", labels, histogram.sum());
        self.line("_count", labels, count);
    }

    fn line(&mut self, suffix: &str, labels: &Labels, value: impl Value) {
        let (open, close) = if labels.0.is_empty() { ("", " ") } else { ("{", "} ") };
        self.text.extend([self.name, suffix, open, &labels.0, close]);
        value.write(self.text);
        self.text.push('\n');
    }
}

impl Labels {
    /// One label.
    pub fn of(name: &'static str, value: impl Display) -> Self {
        Self::default().with(name, value)
    }

    /// One more. Whatever its value holds stays text.
    #[must_use]
    pub fn with(mut self, name: &'static str, value: impl Display) -> Self {
        let comma = if self.0.is_empty() { "" } else { "," };
        self.0.extend([comma, name, "=\""]);
        for character in value.to_string().chars() {
            match character {
                '\\' | '"' => self.0.extend(['\\', character]),
                '\n' => self.0.push_str("\\n"),
                // The format has no escape for the others, and a page is often read on a terminal.
                _ if character.is_control() => {
                    let _ = write!(self.0, "\\\\u{{{:x}}}", u32::from(character));
                }
                _ => self.0.push(character),
            }
        }
        self.0.push('"');
        self
    }
}

macro_rules! whole_numbers {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn write(self, text: &mut String) {
                text.push_str(itoa::Buffer::new().format(self));
            }
        }
    )*};
}

whole_numbers!(u8, u32, u64, usize);

impl Value for bool {
    fn write(self, text: &mut String) {
        u8::from(self).write(text);
    }
}

impl Value for f64 {
    fn write(self, text: &mut String) {
        // A string takes all that it is given.
        let _ = write!(text, "{self}");
    }
}

impl Value for Duration {
    fn write(self, text: &mut String) {
        // One rounding, so that 1.1 s is not 1.1000000000000001.
        (self.as_nanos() as f64 / 1e9).write(text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_end_its_label_or_its_line() {
        let mut page = Page::default();
        let labels = Labels::of("node", "a\"} 1\nb\\\u{1b}é").with("hop", 2);
        page.gauge("depth", "Help.").sample(&labels, Some(7u8));
        page.gauge("depth", "Help.").sample(&labels, None::<u8>);
        let sample = r#"depth{node="a\"} 1\nb\\\\u{1b}é",hop="2"} 7"#;
        assert_eq!(page.text, format!("# HELP depth Help.\n# TYPE depth gauge\n{sample}\n"));
    }

    #[test]
    fn a_bucket_counts_all_up_to_its_bound() {
        let buckets = Buckets::new([2500, 0, 2500].map(Duration::from_micros).into());
        let (mut histogram, mut page) = (Histogram::new(&buckets), Page::default());
        for micros in [0, 1, 2500, 2501] {
            histogram.add(&buckets, Duration::from_micros(micros));
        }
        page.histogram("d", "").distribution(&Labels::default(), &buckets, &histogram);
        assert_eq!(
            page.text.lines().skip(2).collect::<Vec<_>>(),
            [
                r#"d_bucket{le="0"} 1"#,
                r#"d_bucket{le="0.0025"} 3"#,
                r#"d_bucket{le="+Inf"} 4"#,
                "d_sum 0.005002",
                "d_count 4"
            ]
        );
    }
}
