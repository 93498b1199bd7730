//! When to ignore readings, because check probes meet delay that the readings do not show.

use std::time::Duration;

use falcon_proto::Time;

/// Falling back changes the queues, and may for a while hide what caused it. So trust returns only
/// after a quiet time, which doubles whenever it has proved too short.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Distrust {
    until: Time,
    hold: Duration,
}

impl Distrust {
    /// Takes in whether a report's hops explain its path, and says whether to set its readings aside.
    pub(super) fn update(&mut self, now: Time, explains_path: Option<bool>) -> bool {
        if explains_path == Some(false) {
            if now >= self.until {
                let is_relapse = now - self.until < MAX_HOLD;
                self.hold = (self.hold * if is_relapse { 2 } else { 0 }).clamp(MIN_HOLD, MAX_HOLD);
            }
            self.until = now + self.hold;
        }
        now < self.until
    }
}

/// Several cycles of a loss-based sender's queue.
const MIN_HOLD: Duration = Duration::from_secs(5);
const MAX_HOLD: Duration = Duration::from_secs(80);
