//! A distribution of flow sizes.

use fastrand::Rng;

use crate::limits;

/// Points of a cumulative distribution, with straight lines between them.
#[derive(Debug, Clone)]
pub(crate) struct Sizes(Vec<(f64, f64)>);

impl Sizes {
    /// Takes sizes with the share of flows up to each, as percentages or as fractions of 1. An error
    /// comes with the index of the point at fault.
    pub(crate) fn new(mut points: Vec<(f64, f64)>) -> Result<Self, (usize, &'static str)> {
        let mut before = (0.0, 0.0);
        for (index, &(size, share)) in points.iter().enumerate() {
            if !(0.0..=limits::FLOW_BYTES as f64).contains(&size) {
                return Err((index, "a size must be from 0 to 1 TB"));
            }
            if size < before.0 || !(before.1..=100.0).contains(&share) {
                let rule = "sizes and percentages must both rise, the latter from 0 to 100";
                return Err((index, rule));
            }
            before = (size, share);
        }
        if before.1 != 100.0 && before.1 != 1.0 {
            return Err((points.len().saturating_sub(1), "a distribution must end at 100 percent"));
        }
        points.iter_mut().for_each(|(_, share)| *share /= before.1);
        points.insert(0, (points[0].0, 0.0));
        Ok(Self(points))
    }

    /// With no size between the points: each has the share since the one before.
    pub(crate) fn stepped(self) -> Self {
        Self(self.0.windows(2).flat_map(|pair| [(pair[1].0, pair[0].1), pair[1]]).collect())
    }

    pub(crate) fn mean(&self) -> f64 {
        let slice = |pair: &[(f64, f64)]| (pair[0].0 + pair[1].0) / 2.0 * (pair[1].1 - pair[0].1);
        self.0.windows(2).map(slice).sum::<f64>().max(1.0)
    }

    pub(crate) fn draw(&self, random: &mut Rng) -> u64 {
        let share = random.f64();
        let above = self.0.partition_point(|point| point.1 <= share);
        let low = self.0[above - 1];
        let high = self.0[above];
        ((low.0 + (high.0 - low.0) * (share - low.1) / (high.1 - low.1)) as u64).max(1)
    }
}
