//! The data plane's ledger against its twin in Rust. It is compiled for this machine, since a BPF program
//! cannot be given a clock.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use falcon_proto::Time;
use falcon_proto::share::{Ledger, QueueState};
use falcon_testkit::output_of;
use falcon_wire::header::Declaration;
use falcon_wire::{NodeId, Reading};

#[test]
fn both_ledgers_give_the_same_figures_for_usual_and_wild_visits() {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let [program, input] = ["ledger", "visits"].map(|name| directory.join(name));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ledger.c");
    output_of(Command::new("cc").args(["-O1", source, "-o"]).arg(&program));

    let mut random = fastrand::Rng::with_seed(1);
    let (mut visits, mut expected) = (String::new(), Vec::new());
    let (mut ledger, mut queue, mut now) = (Ledger::default(), QueueState::default(), 1);
    for visit in 0..100_000 {
        let is_wild = visit / 1000 % 4 == 0;
        let mut draw = |usual: u64, bits: u32| match is_wild {
            true => random.u64(..1 << bits) >> random.u32(..bits),
            false => random.u64(usual / 2..2 * usual),
        };
        now += draw(1_000_000, 34);
        queue.arrivals = (queue.arrivals + draw(12_000, 36)).saturating_sub(draw(2, 22));
        queue.depth = draw(4000, 32) as u32;
        queue.target = draw(4000, 17) as u32;
        queue.service_rate = if is_wild { 1 + draw(0, 42) } else { 12_500_000 };
        queue.recent_rate = draw(10_000_000, 42);
        let mut declaration = Declaration::default();
        declaration.sent = draw(10_000, 31) as u32;
        declaration.interval = Duration::from_nanos(draw(8_000_000, 41));
        declaration.control_delay = Duration::from_nanos(draw(5_000_000, 41));
        declaration.limited_at = (random.u8(..8) > 0).into();
        declaration.joins = random.u8(..20) == 0;

        let QueueState { arrivals, depth, target, service_rate, recent_rate } = queue;
        let Declaration { sent, interval, control_delay, limited_at, joins, .. } = declaration;
        let [interval, delay] = [interval, control_delay].map(|span| span.as_nanos());
        write!(visits, "{now} {arrivals} {depth} {target} {service_rate} {recent_rate} ").unwrap();
        writeln!(visits, "{sent} {interval} {delay} {limited_at} {}", u8::from(joins)).unwrap();
        let mut reading = Reading::default();
        ledger.serve(Time::from_nanos(now), NodeId(16), &queue, &declaration, &mut reading);
        let share = reading.share_bps.unwrap_or(0);
        expected.push(format!(
            "{share} {} {}",
            reading.senders.unwrap(),
            reading.undeclared_permille.unwrap()
        ));
    }
    fs::write(&input, visits).unwrap();
    let output = output_of(Command::new(program).stdin(File::open(input).unwrap()));
    assert_eq!(output.lines().count(), expected.len());
    for (visit, (line, expected)) in output.lines().zip(expected).enumerate() {
        assert_eq!(line, expected, "visit {visit}");
    }
}
