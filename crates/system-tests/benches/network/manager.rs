//! What the Congestion Manager's calls cost.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use falcon_cm::{Config, Event, Feedback, StreamId, StreamInfo, Time};
use falcon_host::{Manager, StreamOptions, blocking};

use crate::net::{FALCON, Process};
use crate::{Target, median, report};

const MTU: u32 = 1200;
const MANY: usize = 100_000;
const CYCLES: usize = 1_000_000;
const ROUNDS: usize = 15;
/// Short enough that neither the window nor the pacing holds a grant back.
const RTT: Option<Duration> = Some(Duration::from_nanos(100));

struct Counting;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed to the system's allocator as it came.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub(crate) fn run() {
    let (mut one, _) = Core::new(1, 1);
    let (mut many, bytes) = Core::new(MANY, 100);
    let before = ALLOCATIONS.load(Relaxed);
    let rounds = [(); ROUNDS].map(|()| [one.round(), many.round()]);
    let allocations = ALLOCATIONS.load(Relaxed) - before;
    report(
        "request, grant, notify and update in falcon-cm",
        median(rounds.map(|round| round[0])),
        "ns",
        Target::AtMost(100.0),
    );
    report(
        "with 100,000 streams, over that",
        median(rounds.map(|[one, many]| many / one)),
        "x",
        Target::AtMost(3.0),
    );
    report("allocations in 30 million of those", allocations as f64, "", Target::AtMost(0.0));
    report("memory for each stream, 1000 to a macroflow", bytes, "B", Target::AtMost(512.0));
    report(
        "the same, each with a macroflow of its own",
        Core::new(MANY, MANY).1,
        "B",
        Target::None,
    );

    let embedded = Manager::embedded(Config::default()).unwrap();
    let mut stream = open(&embedded);
    let rounds =
        [(); ROUNDS].map(|()| [one.round(), four_calls(&mut stream), one_call(&mut stream)]);
    for (index, name) in [(1, "the four calls in falcon-host"), (2, "the same by Stream::cycle")] {
        report(name, median(rounds.map(|round| round[index])), "ns", Target::None);
        let ratio = median(rounds.map(|round| round[index] / round[0]));
        report("  over falcon-cm's", ratio, "x", Target::AtMost(1.5));
    }
    let socket = format!("@falcon/bench-{}", std::process::id());
    let mut daemon = Process::spawn(std::process::Command::new(FALCON).args([
        "manager",
        "--initial-window=1000",
        "--socket",
        &socket,
    ]));
    daemon.await_log(" ready");
    let client = Manager::connect(&socket.as_str().into()).unwrap();
    let mut stream = open(&client);
    (1..1000).for_each(|_| stream.request(1).unwrap());
    report(
        "grants a second from the daemon, 1000 requests ahead",
        1e9 / median([(); ROUNDS].map(|()| four_calls(&mut stream))),
        "",
        Target::AtLeast(1e6),
    );
    assert!(client.is_shared());
}

/// A manager on a virtual clock, whose streams take turns.
struct Core {
    manager: falcon_cm::Manager,
    streams: Vec<StreamId>,
    now: Time,
}

impl Core {
    /// Also gives the bytes that each stream takes, once all have been at work.
    fn new(streams: usize, macroflows: usize) -> (Self, f64) {
        let before = LIVE_BYTES.load(Relaxed);
        let mut manager = falcon_cm::Manager::new(Config::default()).unwrap();
        let info = |number: usize| {
            StreamInfo::new(((number % macroflows) as u32).to_be_bytes().into(), MTU)
        };
        let ids =
            (0..streams).map(|number| manager.open(Time::ZERO, &info(number)).unwrap()).collect();
        let mut core = Self { manager, streams: ids, now: Time::ZERO };
        for _ in 0..4 {
            core.round();
        }
        (core, (LIVE_BYTES.load(Relaxed) - before) as f64 / streams as f64)
    }

    /// The nanoseconds for each cycle. The clock advances about as a real one would, so timers fire.
    fn round(&mut self) -> f64 {
        let start = Instant::now();
        for &stream in self.streams.iter().cycle().take(CYCLES) {
            self.now = Time::from_nanos(self.now.as_nanos() + 100);
            self.manager.request(self.now, stream, 1).unwrap();
            let Some(Event::Grant { bytes, .. }) = self.manager.poll(self.now) else {
                panic!("no grant")
            };
            self.manager.notify(self.now, stream, bytes).unwrap();
            self.manager
                .update(self.now, stream, black_box(&Feedback::received(bytes, RTT)))
                .unwrap();
            assert!(self.manager.poll(self.now).is_none());
        }
        start.elapsed().as_nanos() as f64 / CYCLES as f64
    }
}

fn open(manager: &Manager) -> blocking::Stream {
    let mut options = StreamOptions::to([127, 0, 0, 1].into());
    options.mtu = Some(MTU);
    blocking::Stream::open(manager, &options).unwrap()
}

/// The nanoseconds for a packet that is requested, granted, notified and reported by calls of its own.
fn four_calls(stream: &mut blocking::Stream) -> f64 {
    let start = Instant::now();
    for _ in 0..CYCLES / 4 {
        stream.request(1).unwrap();
        let bytes = stream.grant().bytes;
        stream.notify(bytes);
        stream.update(black_box(&Feedback::received(bytes, RTT))).unwrap();
    }
    start.elapsed().as_nanos() as f64 / (CYCLES / 4) as f64
}

fn one_call(stream: &mut blocking::Stream) -> f64 {
    let start = Instant::now();
    stream.request(1).unwrap();
    let mut bytes = stream.grant().bytes;
    for _ in 0..CYCLES / 4 {
        let next = stream.cycle(bytes, black_box(Some(&Feedback::received(bytes, RTT))), 1);
        bytes = next.unwrap().unwrap_or_else(|| stream.grant()).bytes;
    }
    stream.notify(0);
    start.elapsed().as_nanos() as f64 / (CYCLES / 4) as f64
}
