//! Times of day on an axis. They are nanoseconds since a midnight.

use std::ops::Range;

/// At most `count` round times within `range`, and the step between them.
pub(crate) fn ticks(range: Range<u64>, count: u64) -> (impl Iterator<Item = u64>, u64) {
    let fractions = (6..9).flat_map(|power| [1, 2, 5].map(|step| step * 10u64.pow(power)));
    let seconds = [1, 2, 5, 10, 15, 30].into_iter().chain([1, 2, 5, 10, 15, 30].map(|it| 60 * it));
    let hours = [1, 2, 3, 6, 12].into_iter().chain((0..13).map(|power| 24 << power));
    let mut steps = fractions.chain(seconds.chain(hours.map(|it| 3600 * it)).map(|it| it * SECOND));
    let span = range.end - range.start;
    let step = steps.find(|step| span / step < count).unwrap_or(span);
    ((range.start.div_ceil(step)..=range.end / step).map(move |tick| tick * step), step)
}

/// As exactly as `step` calls for. A later day has its number, counted from the first.
pub fn time_of_day(nanoseconds: u64, step: u64) -> String {
    let seconds = nanoseconds / SECOND;
    let mut text = format!("{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60);
    if step < 60 * SECOND {
        text += &format!(":{:02}", seconds % 60);
    }
    let digits = [100_000_000, 10_000_000].iter().filter(|&&unit| step < unit).count() + 1;
    if step < SECOND {
        text += &format!(".{:09}", nanoseconds % SECOND)[..=digits];
    }
    match seconds / (24 * 3600) {
        days @ 1.. if step >= 3 * 3600 * SECOND => format!("+{days}d {text}"),
        _ => text,
    }
}

const SECOND: u64 = 1_000_000_000;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_times_of_day() {
        let labels = |from_s: f64, to_s: f64| {
            let (ticks, step) = ticks((from_s * 1e9) as u64..(to_s * 1e9) as u64, 5);
            ticks.map(|tick| time_of_day(tick, step)).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(labels(22.3 * 3600.0, 31.0 * 3600.0), "00:00 02:00 04:00 06:00");
        assert_eq!(labels(59.0, 100.0), "00:01:00 00:01:10 00:01:20 00:01:30 00:01:40");
        assert_eq!(labels(0.1, 0.7), "00:00:00.2 00:00:00.4 00:00:00.6");
        assert_eq!(labels(1.0, 50.0 * 3600.0), "12:00 +1d 00:00 +1d 12:00 +2d 00:00");
    }
}
