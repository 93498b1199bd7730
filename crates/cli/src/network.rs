//! The commands that touch a real network, and so need Linux.

#[cfg(test)]
mod as_typed;
mod demo;
mod doctor;
mod lab;
mod monitor;
mod node;
mod responder;
mod screen;
mod setup;
mod sids;
mod trace;
mod values;

use crate::daemon::Flags;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Show each router's forward queue on the path to a destination, live
    Trace(trace::Arguments),
    /// Run the data plane on a router
    Node(Flags<node::Arguments>),
    /// Answer probes on a destination
    Responder(Flags<responder::Arguments>),
    /// Probe a list of destinations without end, and serve each hop's queue to Prometheus
    Monitor(Flags<monitor::Arguments>),
    /// Propose this router's or host's settings, and with --apply put them to work
    Setup(setup::Arguments),
    /// Stop Falcon's services and labs, and take out its filters and what `setup` wrote
    Remove,
    /// Check this machine's settings, and print the command that fixes each fault
    Doctor(doctor::Arguments),
    /// Print this router's End.X SIDs as a table for the responder
    Sids(sids::Arguments),
    /// Build a test network out of namespaces, and run commands in it
    #[command(subcommand)]
    Lab(lab::Command),
    /// Compare FALCON with an echo on a built-in path, then its TCP with BBR and CUBIC
    Demo,
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Trace(arguments) => trace::run(&arguments),
            Self::Node(arguments) => node::run(arguments),
            Self::Responder(arguments) => responder::run(arguments),
            Self::Monitor(arguments) => monitor::run(arguments),
            Self::Setup(arguments) => setup::run(&arguments),
            Self::Remove => setup::remove(),
            Self::Doctor(arguments) => doctor::run(&arguments),
            Self::Sids(arguments) => sids::run(&arguments),
            Self::Lab(command) => command.run(),
            Self::Demo => demo::run(),
        }
    }
}
