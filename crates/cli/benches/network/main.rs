//! Measures the data plane, the responder, `falcon trace` and the Congestion Manager. Needs root.
//!
//! Each cost is measured beside its baseline in alternating rounds, so that both meet the same
//! noise. An argument picks the benchmarks whose names contain it.

mod forwarding;
mod freshness;
mod manager;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/network/net.rs"]
mod net;
mod responder;
mod sharing;

use std::process::ExitCode;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

fn main() -> ExitCode {
    if let Err(error) = falcon_lab::require_privileges() {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    let wanted =
        std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let benchmarks: [(&str, fn()); 6] = [
        ("forwarding", forwarding::run),
        ("responder", responder::run),
        ("freshness", freshness::run),
        ("manager", manager::run),
        ("loopback", sharing::loopback),
        ("sharing", sharing::run),
    ];
    for (name, run) in benchmarks.into_iter().filter(|(name, _)| name.contains(&wanted)) {
        println!("{name}");
        // Each may pin its thread, or move it into a namespace.
        std::thread::spawn(run).join().unwrap();
    }
    ExitCode::SUCCESS
}

/// The bound that a figure should keep.
#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
    Within(f64, f64),
    None,
}

fn report(what: &str, value: f64, unit: &str, target: Target) {
    let verdict = |is_met| if is_met { "met" } else { "MISSED" };
    let target = match target {
        Target::AtMost(bound) => format!("at most {bound}: {}", verdict(value <= bound)),
        Target::AtLeast(bound) => format!("at least {bound}: {}", verdict(value >= bound)),
        Target::Within(low, high) => {
            format!("{low} to {high}: {}", verdict((low..=high).contains(&value)))
        }
        Target::None => String::new(),
    };
    println!("{}", format!("  {what:<58} {value:>10.2} {unit:<4} {target}").trim_end());
}

fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_unstable_by(f64::total_cmp);
    samples[(samples.len() - 1) * percent / 100]
}

fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    percentile(samples.into_iter().collect(), 50)
}

/// Two cores that this thread may run on.
fn cores() -> (usize, usize) {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let mut cores = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
    cores.next().zip(cores.next()).expect("the benchmarks need two cores")
}

/// Keeps this thread, and the processes that it starts, on one core.
fn pin_to(core: usize) {
    let mut one = CpuSet::new();
    one.set(core).unwrap();
    sched_setaffinity(Pid::from_raw(0), &one).unwrap();
}
