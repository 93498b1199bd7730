//! The clock that a daemon and its clients share.

use std::time::Duration;

use falcon_cm::Time;
use nix::time::ClockId;

#[inline]
pub(crate) fn now() -> Time {
    let now = ClockId::CLOCK_MONOTONIC.now().expect("every kernel has a monotonic clock");
    Time::from_nanos(now.tv_sec() as u64 * 1_000_000_000 + now.tv_nsec() as u64)
}

/// The wait until `deadline`, as `ppoll` takes it.
pub(crate) fn until(deadline: Time) -> nix::sys::time::TimeSpec {
    (deadline - now()).min(Duration::from_secs(3600)).into()
}

/// Lets this thread's timed waits end on time, since they pace packets.
pub(crate) fn sharpen_timers() {
    // A refusal costs only precision.
    let _ = nix::sys::prctl::set_timerslack(1000);
}
