//! The `falcon` command: arguments and terminal output only.

#![forbid(unsafe_code)]

mod daemon;
mod manager;
#[cfg(feature = "linux")]
mod network;
mod perf;
mod sim;
mod values;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Run the host's Congestion Manager, so that processes share macroflows
    Manager(manager::Arguments),
    /// Measure throughput over congestion-controlled UDP
    Perf(perf::Arguments),
    /// Simulate fabrics and long paths, packet by packet
    #[command(subcommand)]
    Sim(sim::Command),
}

fn main() -> ExitCode {
    match Arguments::try_parse()
        .map_or_else(|usage| usage.exit(), |arguments| run(arguments.command))
    {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has seen enough, as `head` does.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("falcon: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        #[cfg(feature = "linux")]
        Command::Network(command) => command.run(),
        Command::Manager(arguments) => manager::run(arguments),
        Command::Perf(arguments) => perf::run(&arguments),
        Command::Sim(command) => command.run(),
    }
}
