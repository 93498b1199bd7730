//! The host's clocks.

use std::time::{Duration, SystemTime};

use falcon_proto::Time;
use nix::time::ClockId;

/// The monotonic clock, which all processes and BPF programs on a host share.
#[inline]
pub fn now() -> Time {
    Time::from_nanos(nanos(ClockId::CLOCK_MONOTONIC))
}

/// The monotonic clock for a caller that reads it in quick succession. It may be a microsecond behind.
#[derive(Debug, Default)]
pub struct Cached {
    time: Time,
    ticks: u64,
}

impl Cached {
    /// The processor's counter, which is far cheaper to read, says whether the last reading still holds.
    #[inline]
    pub fn now(&mut self) -> Time {
        const MAX_AGE_TICKS: u64 = 2048;
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every such processor has the instruction.
        let ticks = unsafe { std::arch::x86_64::_rdtsc() };
        #[cfg(not(target_arch = "x86_64"))]
        let ticks = self.ticks.wrapping_add(MAX_AGE_TICKS);
        if ticks.wrapping_sub(self.ticks) >= MAX_AGE_TICKS {
            *self = Self { time: now(), ticks };
        }
        self.time
    }
}

/// The TAI clock, as a reading's timestamp holds it.
pub fn timestamp_ns() -> u32 {
    nanos(ClockId::CLOCK_TAI) as u32
}

/// What that said at a recent time of the wall clock, such as a packet's arrival, or else now.
pub fn timestamp_at(time: Option<SystemTime>) -> u32 {
    let age = time.and_then(|time| time.elapsed().ok()).unwrap_or_default();
    timestamp_ns().wrapping_sub(age.as_nanos() as u32)
}

/// The CPU time that this thread has used. Unlike the other clocks, it stands still while the thread waits.
pub fn cpu_time() -> Duration {
    Duration::from_nanos(nanos(ClockId::CLOCK_THREAD_CPUTIME_ID))
}

/// Lets this thread's timed waits end on time. By default Linux may add 50 µs to each.
pub fn sharpen_timers() {
    // A refusal costs only precision.
    let _ = nix::sys::prctl::set_timerslack(1);
}

#[inline]
fn nanos(clock: ClockId) -> u64 {
    let now = clock.now().expect("every supported kernel has this clock");
    now.tv_sec() as u64 * 1_000_000_000 + now.tv_nsec() as u64
}
