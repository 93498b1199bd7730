//! The `falcon` command: arguments and terminal output only.

#![forbid(unsafe_code)]

mod daemon;
mod decode;
mod manager;
mod manual;
#[cfg(feature = "linux")]
mod network;
mod perf;
mod replay;
mod sim;
mod values;
mod view;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use falcon_config::Printable;

/// See the live forward queue of every router on a path, and share congestion control across a host.
#[derive(Debug, Parser)]
#[command(name = "falcon", version, max_term_width = 100)]
#[cfg_attr(
    not(feature = "linux"),
    command(after_help = "This build leaves out the commands that need clang and root.")
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[cfg(feature = "linux")]
    #[command(flatten)]
    Network(network::Command),
    /// Play a recording of `falcon trace` in the same view
    Replay(replay::Replay),
    /// Turn a recording of `falcon trace` into one HTML page
    Report(replay::Report),
    /// Explain the IOAM, SRH, FALCON and flow-control packets of a capture
    Decode(decode::Arguments),
    /// Run the host's Congestion Manager, so that processes share macroflows
    Manager(manager::Arguments),
    /// Measure throughput over congestion-controlled UDP
    Perf(perf::Arguments),
    /// Simulate fabrics and long paths, packet by packet
    #[command(subcommand)]
    Sim(sim::Command),
    #[command(flatten)]
    Manual(manual::Command),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse().command) else { return ExitCode::SUCCESS };
    // The reader has seen enough, as `head` does.
    if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let message = format!("falcon: {error:#}");
    message.lines().for_each(|line| eprintln!("{}", Printable(line)));
    ExitCode::FAILURE
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        #[cfg(feature = "linux")]
        Command::Network(command) => command.run(),
        Command::Replay(replay) => replay.run(),
        Command::Report(report) => report.run(),
        Command::Decode(arguments) => decode::run(&arguments),
        Command::Manager(arguments) => manager::run(arguments),
        Command::Perf(arguments) => perf::run(&arguments),
        Command::Sim(command) => command.run(),
        Command::Manual(command) => command.run(),
    }
}
