//! The samples of a scrape, which the `measured` crate writes as text as they are added.

use std::fmt::Display;
use std::time::Duration;

use measured::label::{LabelGroup, LabelGroupVisitor, LabelName};
use measured::metric::gauge::{write_float_gauge, write_gauge};
use measured::metric::group::Encoding;
use measured::metric::name::{Bucket, Count, MetricName, MetricNameEncoder, Sum};
use measured::text::{MetricType, TextEncoder};

use crate::{Buckets, Histogram};

/// A scrape, or some parts of one. The samples of a family must come together.
#[derive(Debug, Default)]
pub struct Page {
    pub(crate) text: Vec<u8>,
    /// The family whose heading was written last.
    pub(crate) family: &'static str,
}

/// Takes the samples of one metric.
#[derive(derive_more::Debug)]
pub struct Family<'a> {
    text: &'a mut Vec<u8>,
    #[debug(skip)]
    name: &'static MetricName,
}

/// The labels of a sample.
#[derive(Clone, Default, derive_more::Debug)]
pub struct Labels(#[debug(skip)] Vec<(&'static LabelName, String)>);

/// The label `le`, of a histogram's bucket.
struct UpperBound<'a>(&'a str);

/// What a sample can be.
pub trait Value {
    /// In its base unit.
    fn to_f64(self) -> f64;
}

impl Page {
    /// Starts or continues a counter.
    pub fn counter(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(MetricType::Counter, name, help)
    }

    /// Starts or continues a gauge.
    pub fn gauge(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(MetricType::Gauge, name, help)
    }

    /// Starts or continues a histogram.
    pub fn histogram(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(MetricType::Histogram, name, help)
    }

    fn family(&mut self, kind: MetricType, name: &'static str, help: &str) -> Family<'_> {
        let is_new = std::mem::replace(&mut self.family, name) != name;
        let name = MetricName::from_str(name);
        if is_new {
            let mut encoder = TextEncoder::new(&mut self.text);
            encoder.write_help(name, help).expect(IN_MEMORY);
            encoder.write_type(&name, kind).expect(IN_MEMORY);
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
            self.line(self.name, labels, value.to_f64());
        }
    }

    /// A sample for every reason, even one that has not occurred: `rate` misses the first step of a
    /// series that appears late.
    pub fn reasons(
        &mut self,
        labels: &Labels,
        counts: impl IntoIterator<Item = (&'static str, u64)>,
    ) {
        for (reason, count) in counts {
            self.sample(&labels.clone().with("reason", reason), Some(count));
        }
    }

    /// All the lines of one histogram.
    pub fn distribution(&mut self, labels: &Labels, buckets: &Buckets, histogram: &Histogram) {
        let mut count = 0;
        for (bound, within) in buckets.names.iter().zip(&histogram.counts) {
            count += within;
            let labels = labels.by_ref().compose_with(UpperBound(bound));
            self.line(self.name.with_suffix(Bucket), labels, count as f64);
        }
        self.line(self.name.with_suffix(Sum), labels, histogram.sum.to_f64());
        self.line(self.name.with_suffix(Count), labels, count as f64);
    }

    /// A sample's line is the same for every type of metric. A whole number has no decimal point.
    fn line(&mut self, name: impl MetricNameEncoder, labels: impl LabelGroup, value: f64) {
        let mut encoder = TextEncoder::new(&mut *self.text);
        let written = match value as i64 {
            whole if whole as f64 == value => write_gauge(&mut encoder, name, labels, whole),
            _ => write_float_gauge(&mut encoder, name, labels, value),
        };
        written.expect(IN_MEMORY);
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
        let mut text = String::new();
        for c in value.to_string().chars() {
            // The format escapes no other control character, and a page is often read on a terminal.
            if c.is_control() && c != '\n' { text.extend(c.escape_unicode()) } else { text.push(c) }
        }
        self.0.push((LabelName::from_str(name), text));
        self
    }
}

impl PartialEq for Labels {
    fn eq(&self, other: &Self) -> bool {
        let [own, other] =
            [self, other].map(|it| it.0.iter().map(|(name, text)| (name.as_str(), text)));
        own.eq(other)
    }
}

impl LabelGroup for Labels {
    fn visit_values(&self, visitor: &mut impl LabelGroupVisitor) {
        for (name, value) in &self.0 {
            visitor.write_value(name, value);
        }
    }
}

impl LabelGroup for UpperBound<'_> {
    fn visit_values(&self, visitor: &mut impl LabelGroupVisitor) {
        visitor.write_value(const { LabelName::from_str("le") }, &self.0);
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}

numbers!(u8, u32, u64, usize, f64);

impl Value for bool {
    fn to_f64(self) -> f64 {
        self.into()
    }
}

impl Value for Duration {
    fn to_f64(self) -> f64 {
        // One rounding, so that 1.1 s is not 1.1000000000000001.
        self.as_nanos() as f64 / 1e9
    }
}

const IN_MEMORY: &str = "memory takes all that is written";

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
        let text = String::from_utf8(page.text).unwrap();
        assert_eq!(text, format!("# HELP depth Help.\n# TYPE depth gauge\n{sample}\n"));
    }

    #[test]
    fn a_bucket_counts_all_up_to_its_bound() {
        let buckets = Buckets::new([2500, 0, 2500].map(Duration::from_micros).into());
        let mut histogram = Histogram::new(&buckets);
        let mut page = Page { family: "d", ..Page::default() };
        for micros in [0, 1, 2500, 2501] {
            histogram.add(&buckets, Duration::from_micros(micros));
        }
        page.histogram("d", "Help.").distribution(&Labels::default(), &buckets, &histogram);
        assert_eq!(
            String::from_utf8(page.text).unwrap().lines().collect::<Vec<_>>(),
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
