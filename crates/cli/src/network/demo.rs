//! `falcon demo`

mod contest;
mod freshness;

use std::io::{self, Write};
use std::net::SocketAddrV6;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use falcon_agent::echo::{self, Reflector, Stamp};
use falcon_agent::trace::{self, Tracer};
use falcon_config::File;
use falcon_lab::load::Sender;
use falcon_lab::{Lab, Topology};
use falcon_linux::prerequisites::{self, Capability};
use falcon_linux::{Stop, Worker};
use falcon_proto::trace::{Event, Reply};
use falcon_view::sample::{Run, Sample, Target};
use falcon_view::{Keep, Session, text};
use falcon_wire::{Dscp, Namespace};

use self::freshness::{Freshness, Signal};
use super::screen::Screen;

const TOPOLOGY: &str = include_str!("../../labs/long-path.toml");
const INTRODUCTION: &str = "\
Building a path of real kernel queues in network namespaces:

  sender --1ms-- edge --19ms-- core --70ms-- far --10ms-- receiver
                  |    20 Mb/s
              neighbour

The neighbour overloads the slow link in bursts, and the sender probes every 2 ms.
";
/// As in the topology.
const ECHO_NAMESPACE: Namespace = Namespace(123);
const ECHO_PORT: u16 = 7;
const INTERVAL: Duration = Duration::from_millis(2);
const LOAD_RATE: u64 = 40_000_000;
/// The load is off for this long, then on for as long.
const PHASE: Duration = Duration::from_millis(1500);
const PHASES: u32 = 5;

pub(super) fn run() -> anyhow::Result<()> {
    use Capability::{NetAdmin, NetRaw, SysAdmin};
    let task = "the demo builds routers out of network namespaces and so";
    prerequisites::require(task, &[SysAdmin, NetAdmin, NetRaw])?;
    prerequisites::require_kernel()?;
    let stop = Stop::on_signals()?;
    writeln!(io::stdout(), "{INTRODUCTION}")?;
    let topology = Topology::parse(&File::new("the demo's topology", TOPOLOGY))?;
    let name = format!("demo-{}", std::process::id());
    let lab = Lab::up(&name, topology, &super::lab::own_path()?, &stop)?;
    let freshness = lab.node("sender")?.0.run(|| watch(&lab, &stop))??;
    ensure!(!stop.is_given(), falcon_lab::Error::Interrupted);
    write!(io::stdout(), "\n{}", freshness.summary(lab.topology())?)?;
    drop(lab);
    writeln!(io::stdout(), "\n{}", contest::INTRODUCTION)?;
    write!(io::stdout(), "{}", contest::run(&stop)?)?;
    Ok(())
}

/// Runs in the sender's namespace.
fn watch(lab: &Lab, stop: &Stop) -> anyhow::Result<Freshness> {
    let (_, receiver) = lab.node("receiver")?;
    let (echoes, _workers) = start_echo(lab)?;
    let mut tracer = Tracer::open(trace::Config::new(receiver, INTERVAL))?;
    let run = Run {
        started_unix_ms: 0,
        interval_ns: 1,
        timeout_ns: 0,
        utc_offset_s: 0,
        asks_for_talkers: false,
        all_paths: false,
        synchronized_clocks: true,
        targets: vec![Target { name: None, address: receiver.into(), dscp: None, reverse: false }],
    };
    let mut session = Session::new(run, Keep::Recent);
    let started = Instant::now();
    let mut screen = Screen::new();
    let mut freshness = Freshness::default();

    for is_loaded in (0..PHASES).map(|phase| phase % 2 == 1) {
        let connect = || Sender::new(lab, "neighbour", "receiver", Dscp::BEST_EFFORT);
        let sender = is_loaded.then(connect).transpose()?;
        let began = Instant::now();
        let _load = sender.map(|sender| sender.start(LOAD_RATE, 2 * PHASE)).transpose()?;
        if is_loaded {
            freshness.load_began(began);
        }
        let load = if is_loaded { "ON" } else { "off" };
        let frame = |session: &Session| format!("Load at edge: {load}\n{}", text::of(session));
        while began.elapsed() < PHASE {
            let Some(event) = tracer.next_event(stop)? else { return Ok(freshness) };
            if let Event::Reply(reply) = &event {
                stamps_of(reply).for_each(|it| freshness.add(Signal::Falcon, Instant::now(), it));
            }
            echoes.try_iter().for_each(|(arrived, it)| freshness.add(Signal::Echo, arrived, it));
            session.add(Sample::of(&event, 0, started.elapsed(), true));
            if screen.is_terminal() && screen.is_due() {
                screen.draw(&frame(&session))?;
            }
        }
        screen.draw(&frame(&session))?;
    }
    Ok(freshness)
}

/// A reply's readings, in the form that the echo gives.
fn stamps_of(reply: &Reply) -> impl Iterator<Item = Stamp> {
    reply.report.hops.iter().filter_map(|hop| {
        Some(Stamp { node: hop.hop.node.0.into(), depth: hop.reading.depth?, age: reply.age(hop)? })
    })
}

type Stamps = mpsc::Receiver<(Instant, Stamp)>;

/// A failure on either thread shows as an echo that never came.
fn start_echo(lab: &Lab) -> anyhow::Result<(Stamps, [Worker; 2])> {
    let (namespace, receiver) = lab.node("receiver")?;
    let address = SocketAddrV6::new(receiver, ECHO_PORT, 0, 0);
    let reflector = namespace.run(|| Reflector::bind(address))??;
    let (arrivals, stamps) = mpsc::channel();
    let reflecting = Worker::spawn("reflector", move |stop| drop(reflector.serve(stop)))?;
    let probing = Worker::spawn("echo", move |stop| {
        let _ = echo::probe(address, ECHO_NAMESPACE, INTERVAL, stop, |stamp| {
            let _ = arrivals.send((Instant::now(), stamp));
        });
    })?;
    Ok((stamps, [probing, reflecting]))
}
