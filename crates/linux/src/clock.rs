//! The clocks that the roles are given.

use std::time::Duration;

use falcon_proto::Time;
use nix::time::ClockId;

/// The monotonic clock.
pub fn now() -> Time {
    Time::ZERO + read(ClockId::CLOCK_MONOTONIC)
}

/// The clock of [`falcon_wire::Reading::timestamp_ns`].
pub fn timestamp_ns() -> u32 {
    read(ClockId::CLOCK_TAI).as_nanos() as u32
}

/// Lets this thread's timed waits end on time. By default Linux may add 50 µs to each.
pub fn sharpen_timers() {
    // A refusal costs only precision.
    let _ = nix::sys::prctl::set_timerslack(1);
}

fn read(clock: ClockId) -> Duration {
    clock.now().expect("every supported kernel has this clock").into()
}
