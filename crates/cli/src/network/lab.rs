//! `falcon lab`

mod background;
mod manager_flags;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use falcon_config::{File, Rate, Span};
use falcon_lab::registry::{self, Running};
use falcon_lab::topology::{End, Kind, Link, Node};
use falcon_lab::{Lab, Topology};
use falcon_linux::Stop;

/// What `falcon lab up` builds without a file.
const BUILT_IN: &str = include_str!("../../labs/line.toml");

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Build a topology and start its daemons
    Up(Up),
    /// Run a command on one of a lab's nodes
    Exec {
        /// The lab [default: the only one that is up]
        #[arg(long, value_name = "NAME")]
        lab: Option<String>,
        /// The node
        node: String,
        /// The command and its arguments; `falcon` means this very program
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// End a lab and all that runs in it
    Down {
        /// The lab [default: the only one that is up]
        name: Option<String>,
    },
    /// List the labs that are up
    List,
    /// Print the built-in topology, as a start for your own
    Example,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Up {
    /// The topology [default: the one that `falcon lab example` prints]
    #[arg(value_name = "FILE.toml")]
    file: Option<PathBuf>,
    /// The lab's name [default: the file's]
    #[arg(long)]
    name: Option<String>,
    /// Stay in the foreground, and end the lab at Ctrl-C
    #[arg(long)]
    foreground: bool,
    /// Set on the process that `up` leaves behind
    #[arg(long, hide = true)]
    in_background: bool,
}

impl Command {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let mut out = io::stdout();
        match self {
            Self::Up(up) => up.run()?,
            Self::Exec { lab, node, mut command } => {
                if command[0] == "falcon" {
                    command[0] = own_path()?.into();
                }
                let lab = Running::find(lab.as_deref())?;
                falcon_lab::exec(&lab, &node, &command[0], &command[1..])?;
            }
            Self::Down { name } => {
                for name in registry::down(name.as_deref())? {
                    writeln!(out, "Lab {name} is down.")?;
                }
            }
            Self::List => {
                for lab in Running::all()? {
                    let nodes = lab.nodes().collect::<Vec<_>>().join(", ");
                    writeln!(out, "{} (process {}): {nodes}", lab.name(), lab.pid())?;
                }
            }
            Self::Example => out.write_all(BUILT_IN.as_bytes())?,
        }
        Ok(())
    }
}

impl Up {
    fn run(self) -> anyhow::Result<()> {
        let stop = Stop::on_signals()?;
        if !self.foreground && !self.in_background {
            return background::start("--in-background", &stop);
        }
        let path = self.file.as_deref();
        let file = path.map_or(Ok(File::new("the built-in topology", BUILT_IN)), File::read)?;
        let stem = path.and_then(Path::file_stem).unwrap_or("line".as_ref());
        let name = self.name.unwrap_or_else(|| stem.display().to_string());
        let topology = Topology::parse(&file)?;
        manager_flags::check(&file)?;
        let mut lab = Lab::up(&name, topology, &own_path()?, &stop)?;

        let ending =
            if self.foreground { "Ctrl-C".to_owned() } else { format!("falcon lab down {name}") };
        writeln!(io::stdout(), "{}End it with:  {ending}", describe(&name, &lab))?;
        if self.in_background {
            background::detach()?;
        }
        while !stop.wait(REAP_PERIOD)? {
            for daemon in lab.reap() {
                let logs = lab.directory().display();
                eprintln!("falcon: warning: {daemon} has ended; its log is in {logs}");
            }
        }
        Ok(())
    }
}

pub(super) fn own_path() -> anyhow::Result<PathBuf> {
    std::env::current_exe().context("cannot find this program's own file")
}

fn describe(name: &str, lab: &Lab) -> String {
    let Topology { family, nodes, links, .. } = lab.topology();
    let width = nodes.iter().map(|node| node.name.len()).max().unwrap_or(0);
    let mut text =
        format!("Lab {name} is up. The daemons' logs are in {}.\n\n", lab.directory().display());
    for (index, node) in nodes.iter().enumerate() {
        let role = match node.kind {
            Kind::Host => "host".to_owned(),
            Kind::Falcon => format!("FALCON node {}", node.id),
            Kind::Switch => format!("model switch {}", node.id),
            Kind::Ioam => format!("stock IOAM router {}", node.id),
            Kind::Plain => "plain router".to_owned(),
        };
        let responder = if node.responder { ", responder" } else { "" };
        let address = family.node_address(index).to_canonical().to_string();
        text += &format!("  {:width$}  {address:<14} {role}{responder}\n", node.name);
    }
    text.push('\n');
    text.extend(links.iter().map(|link| describe_link(link, nodes)));
    text.push('\n');
    if let Some(Node { name: to, .. }) = nodes.iter().skip(1).rfind(|node| node.responder) {
        let from = &nodes[0].name;
        text += &format!("Try:          falcon lab exec --lab {name} {from} falcon trace {to}\n");
    }
    text
}

fn describe_link(link: &Link, nodes: &[Node]) -> String {
    let end = |end: &End| format!("{} {}", nodes[end.node].name, end.interface);
    let mut parts = vec![link.ends.iter().map(end).collect::<Vec<_>>().join(" - ")];
    let stack: Vec<_> = link.encapsulation.iter().map(ToString::to_string).collect();
    let shaping = link.ends.iter().find_map(|end| end.shaping.as_ref());
    parts.extend((!stack.is_empty()).then(|| stack.join(" over ")));
    parts.extend(shaping.map(|shaping| Rate(shaping.rate).to_string()));
    parts.extend(link.ends.iter().any(|end| !end.tc.is_empty()).then(|| "tc".to_owned()));
    parts.extend((!link.delay.is_zero()).then(|| Span(link.delay).to_string()));
    format!("  {}\n", parts.join(", "))
}

const REAP_PERIOD: Duration = Duration::from_secs(1);
