//! The `falcon` command: arguments and terminal output only.

#[cfg(feature = "linux")]
mod network;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// See the live forward queue of every router on a path.
#[derive(Debug, Parser)]
#[command(name = "falcon", version, max_term_width = 100)]
#[cfg_attr(
    not(feature = "linux"),
    command(after_help = "This build leaves out the commands that need Linux.")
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
    }
}
