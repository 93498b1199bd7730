//! Measures the data plane, the responder, `falcon trace`, the Congestion Manager and the `falcon`
//! controller. Needs root.
//!
//! Each cost is measured beside its baseline in alternating rounds, so that both meet the same
//! noise. An argument picks the benchmarks whose names contain it.

mod control;
#[path = "../common/figures.rs"]
mod figures;
#[path = "../../tests/network/flood.rs"]
mod flood;
mod forwarding;
mod freshness;
mod manager;
mod monitor;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/network/net.rs"]
mod net;
#[path = "../common/plots.rs"]
mod plots;
mod responder;
mod router_tcp;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/network/scrape.rs"]
mod scrape;
mod security;
mod sharing;
mod simulated;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/network/site.rs"]
mod site;
mod subscribers;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/queues/truth/mod.rs"]
mod truth;

use std::process::ExitCode;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use self::figures::{Target, median, percentile, report};

fn main() -> ExitCode {
    if let Err(error) = falcon_lab::require_privileges() {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    let wanted = figures::wanted();
    let benchmarks: [(&str, fn()); 29] = [
        ("forwarding", forwarding::run),
        ("responder", responder::run),
        ("freshness", freshness::run),
        ("manager", manager::run),
        ("monitor", monitor::run),
        ("loopback", sharing::loopback),
        ("sharing", sharing::run),
        ("sim-against-lab", simulated::run),
        ("subscribers", subscribers::run),
        ("router-tcp", router_tcp::run),
        ("security-flood", security::flood),
        ("soak", security::soak),
        ("control-near", control::wave::near),
        ("control-ipv4", control::wave::ipv4),
        ("control-site", control::site::run),
        ("control-quic", control::wave::quic),
        ("control-far", control::wave::far),
        ("control-plain", control::wave::plain),
        ("control-beside", control::beside::run),
        ("control-fair", control::fair::run),
        ("control-aqm", control::wave::under_aqm),
        ("control-requests", control::loads::requests),
        ("control-sockets", control::loads::sockets),
        ("control-light", control::loads::light),
        ("control-loss", control::loads::loss),
        ("sim-against-kernel-bbr", control::loads::simulated_bbr),
        ("control-lan", control::loads::lan),
        ("control-fallback", control::loads::fallback),
        ("control-kill", control::kill::run),
    ];
    // The soak takes twenty minutes.
    let is_wanted =
        |name: &str| if name == "soak" { name == wanted } else { name.contains(&wanted) };
    for (name, run) in benchmarks.into_iter().filter(|(name, _)| is_wanted(name)) {
        println!("{name}");
        // Each may pin its thread, or move it into a namespace.
        std::thread::spawn(run).join().unwrap();
    }
    ExitCode::SUCCESS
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
