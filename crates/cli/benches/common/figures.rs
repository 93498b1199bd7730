//! How every benchmark states its figures.

/// The bound that a figure should keep.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtMost(f64),
    AtLeast(f64),
    Within(f64, f64),
    None,
}

pub(crate) fn report(what: &str, value: f64, unit: &str, target: Target) {
    let verdict = |is_met| if is_met { "met" } else { "MISSED" };
    let target = match target {
        Target::AtMost(bound) => format!("at most {bound}: {}", verdict(value <= bound)),
        Target::AtLeast(bound) => format!("at least {bound}: {}", verdict(value >= bound)),
        Target::Within(low, high) => {
            format!("{low} to {high}: {}", verdict((low..=high).contains(&value)))
        }
        Target::None => String::new(),
    };
    println!("{}", format!("  {what:<58} {value:>10.2} {unit:<4} {target}").trim_end());
}

pub(crate) fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_unstable_by(f64::total_cmp);
    samples[(samples.len() - 1) * percent / 100]
}

pub(crate) fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    percentile(samples.into_iter().collect(), 50)
}

/// The part of a benchmark's name that picks it, which may be empty.
pub(crate) fn wanted() -> String {
    std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default()
}
