//! RTT samples without the peer's ACK delay.
//!
//! quinn tells a controller neither that delay nor the sample less it. But it shows the smoothed RTT,
//! which each such sample moves by an eighth of its difference (RFC 9002 §5.3). That gives the sample
//! back, one acknowledgment late.

use std::time::Duration;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) enum Samples {
    #[default]
    Unseen,
    /// Only quinn's initial guess has been seen, which the first sample replaces.
    Guessed(Duration),
    Smoothed(Duration),
}

impl Samples {
    /// The sample that has led to `smoothed`, if there was one since the last call. None lies below the
    /// `min` RTT.
    pub(crate) fn next(&mut self, smoothed: Duration, min: Duration) -> Option<Duration> {
        let sample = match *self {
            Self::Unseen => {
                *self = Self::Guessed(smoothed);
                return None;
            }
            Self::Guessed(before) | Self::Smoothed(before) if before == smoothed => return None,
            Self::Guessed(_) => smoothed,
            Self::Smoothed(before) => (8 * smoothed).saturating_sub(7 * before),
        };
        *self = Self::Smoothed(smoothed);
        Some(sample.max(min))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sample_comes_back_once() {
        let min = Duration::from_millis(5);
        let mut samples = Samples::default();
        assert_eq!(samples.next(Duration::from_millis(333), min), None);
        let mut smoothed = None;
        for sample in [20, 90, 5, 6, 400, 20].map(Duration::from_millis) {
            let next = smoothed.map_or(sample, |before| (7 * before + sample) / 8);
            smoothed = Some(next);
            assert!(samples.next(next, min).unwrap().abs_diff(sample) < Duration::from_nanos(8));
            assert_eq!(samples.next(next, min), None);
        }
    }
}
