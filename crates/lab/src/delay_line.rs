//! Carries frames from tap to tap after a fixed delay, since a kernel need not have netem.
//!
//! One thread serves every line. Writing a frame to a tap runs the kernel's forwarding at once, so
//! the frame is already waiting at the next line's tap, and no second thread has to wake for it.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use falcon_linux::{Context, Error, Stop, Worker, clock, wait_readable};
use falcon_proto::Time;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

/// Two taps, and the time from either to the other.
#[derive(Debug)]
pub(crate) struct Line {
    pub(crate) taps: [File; 2],
    pub(crate) delay: Duration,
}

/// Serves `lines` until the worker is dropped.
pub(crate) fn start(lines: Vec<Line>, is_punctual: bool) -> Result<Worker, Error> {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).cannot("make an epoll set")?;
    for (index, tap) in lines.iter().flat_map(|line| &line.taps).enumerate() {
        epoll.add(tap, EpollEvent::new(EpollFlags::EPOLLIN, index as u64)).cannot("watch a tap")?;
    }
    let mut carrier = Carrier {
        lines,
        epoll,
        in_flight: BinaryHeap::new(),
        bytes_in_flight: 0,
        last_arrival: Time::ZERO,
        buffer: vec![0; MAX_FRAME_LEN],
    };
    Worker::spawn("delay-line", move |stop| carrier.run(is_punctual, stop))
}

struct Carrier {
    lines: Vec<Line>,
    epoll: Epoll,
    in_flight: BinaryHeap<Reverse<Frame>>,
    bytes_in_flight: usize,
    last_arrival: Time,
    buffer: Vec<u8>,
}

/// Frames of one line leave in order, since each is read, and so due, later than the one before.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Frame {
    due: Time,
    /// Twice the line's index, plus the side.
    tap: usize,
    bytes: Vec<u8>,
}

impl Carrier {
    fn run(&mut self, is_punctual: bool, stop: &Stop) {
        clock::sharpen_timers();
        run_before_others();
        let mut lead = Duration::ZERO;
        while !stop.is_given() {
            self.deliver_due();
            let due = self.in_flight.peek().map(|next| next.0.due);
            if self.collect() || due.is_some_and(|due| due <= clock::now() + lead) {
                continue;
            }
            let sleep = due.map(|due| due - (clock::now() + lead));
            let Ok(ready) = wait_readable([self.epoll.0.as_fd(), stop.as_fd()], sleep) else {
                return;
            };
            if let Some(due) = due.filter(|_| is_punctual && ready == [false, false]) {
                lead = next_lead(lead, clock::now() > due);
            }
        }
    }

    fn deliver_due(&mut self) {
        for _ in 0..TURN {
            let Some(next) = self.in_flight.peek_mut().filter(|next| next.0.due <= clock::now())
            else {
                return;
            };
            let Reverse(Frame { tap, bytes, .. }) = PeekMut::pop(next);
            self.bytes_in_flight -= bytes.len();
            // An interface that is down loses the frame, as on a cable.
            let _ = self.lines[tap / 2].taps[tap % 2].write(&bytes);
        }
    }

    /// Takes in the frames that wait, and says whether there were any.
    fn collect(&mut self) -> bool {
        let mut events = [EpollEvent::empty(); TURN];
        let ready = self.epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        for event in &events[..ready] {
            let index = event.data() as usize;
            let line = &self.lines[index / 2];
            if event.events().contains(EpollFlags::EPOLLERR) {
                // Its interface was deleted, and it would report that for ever.
                let _ = self.epoll.delete(&line.taps[index % 2]);
                continue;
            }
            for _ in 0..TURN {
                let Ok(len) = (&line.taps[index % 2]).read(&mut self.buffer) else { break };
                self.last_arrival = clock::now().max(self.last_arrival + Duration::from_nanos(1));
                if self.bytes_in_flight + len <= MAX_BYTES_IN_FLIGHT {
                    self.bytes_in_flight += len;
                    let due = self.last_arrival + line.delay;
                    let bytes = self.buffer[..len].to_vec();
                    self.in_flight.push(Reverse(Frame { due, tap: index ^ 1, bytes }));
                }
            }
        }
        ready > 0
    }
}

/// An idle core wakes tens of microseconds late, which each line would add to its delay. So the
/// thread asks to wake earlier by a lead that settles at the median lateness, and spins the rest.
fn next_lead(lead: Duration, woke_late: bool) -> Duration {
    const STEP: Duration = Duration::from_nanos(500);
    const MAX: Duration = Duration::from_micros(100);
    if woke_late { (lead + STEP).min(MAX) } else { lead.saturating_sub(STEP) }
}

/// A cable does not wait for a time slice. Where real-time scheduling is refused, delays only vary more.
pub(crate) fn run_before_others() {
    let lowest = libc::sched_param { sched_priority: 1 };
    // SAFETY: the pointer is to a `sched_param` that outlives the call, and 0 names this thread.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &raw const lowest) };
}

/// The frames handled at a stretch, before other taps and due frames get their turn.
const TURN: usize = 16;
/// With the largest MTU that a tap can be given.
const MAX_FRAME_LEN: usize = 65_536 + 18;
/// Over all lines: 10 Gb/s for 200 ms. Frames beyond it are lost.
const MAX_BYTES_IN_FLIGHT: usize = 256 << 20;
