//! Checks of one machine's settings. They change nothing: a finding has the command that would,
//! and the one that undoes that, unless every such command would do harm.

mod boundary;
mod locators;
mod machine;
mod priority;
mod queues;
mod routing;
mod shell;
mod site;

pub use shell::quoted;

use std::net::Ipv6Addr;

use falcon_linux::dataplane::Allotment;
use falcon_linux::netlink::{Link, Netlink};
use falcon_wire::{Block, Dscp, NodeId};
use serde::Serialize;

use self::site::Site;
use crate::Error;

/// What the machine is meant to be.
#[derive(Debug, Clone)]
pub struct Plan {
    /// Its part in the domain.
    pub role: Role,
    /// Whether a `falcon node` runs on it.
    pub is_running: bool,
    /// Its id, if it is a node.
    pub id: Option<NodeId>,
    /// Its interfaces inside the domain. Without these and a boundary, all count as inside.
    pub inside: Vec<String>,
    /// Those that lead out of it.
    pub boundary: Vec<String>,
    /// The classes of the reply.
    pub return_classes: Vec<Dscp>,
    /// How much of a link they may take.
    pub allotment: Allotment,
    /// The domain's SID block.
    pub block: Block,
    /// The domain's nodes.
    pub peers: Vec<Peer>,
    /// For a shell: this program, and the arguments that it was given.
    pub invocation: [String; 2],
    /// For a shell: the flags that tell `falcon node` of the domain, each after a space.
    pub domain_flags: String,
}

/// What a machine does for FALCON.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It sends or answers probes.
    Host,
    /// It forwards them, and reports nothing.
    Router,
    /// It runs `falcon node`.
    Node,
}

/// One of the domain's nodes.
#[derive(Debug, Clone)]
pub struct Peer {
    /// Its id.
    pub id: NodeId,
    /// What people call it.
    pub name: Option<String>,
    /// Any of its addresses, the route to which its locator should have too.
    pub address: Option<Ipv6Addr>,
}

/// The outcome of one check.
#[derive(Debug, Clone, Serialize)]
pub struct Check {
    /// One word, such as `mtu`.
    #[serde(rename = "check")]
    pub name: &'static str,
    /// The worst of its findings.
    pub status: Status,
    /// What was found to be right, or what could not be judged. It may be empty.
    pub note: String,
    /// What was found, a line for each interface.
    pub details: Vec<String>,
    /// What is wrong.
    pub findings: Vec<Finding>,
}

/// In rising order of concern.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Nothing is wrong.
    Ok,
    /// It does not apply, or some of it cannot be judged.
    Skipped,
    /// FALCON works, but less well or less safely.
    Warning,
    /// FALCON does not work.
    Error,
}

/// One fault.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    /// A warning or an error.
    pub severity: Status,
    /// The interface that it is about, if any.
    pub interface: Option<String>,
    /// What is wrong, and what comes of it.
    pub problem: String,
    /// A command for root's shell. It is empty if there is no harmless one.
    pub fix: String,
    /// The command that takes the fix back.
    pub undo: String,
}

/// A fix always comes with the command that undoes it.
#[derive(Debug, Clone, Default)]
struct Fix {
    command: String,
    undo: String,
}

/// Runs every check.
pub fn examine(plan: &Plan) -> Result<Vec<Check>, Error> {
    let mut netlink = Netlink::open()?;
    let site = Site::read(plan, &mut netlink)?;
    Ok(vec![
        machine::kernel(plan),
        machine::btf(plan),
        machine::capabilities(plan),
        routing::forwarding(&site),
        routing::ecmp(&site),
        routing::mtu(&site),
        locators::check(&site, &mut netlink)?,
        priority::check(&site, &mut netlink)?,
        queues::check(&site, &mut netlink)?,
        boundary::check(&site),
    ])
}

impl Check {
    /// `summary` is the note to show if there are no findings.
    fn of(name: &'static str, findings: Vec<Finding>, summary: impl Into<String>) -> Self {
        let worst = findings.iter().map(|finding| finding.severity).max();
        let note = if worst.is_none() { summary.into() } else { String::new() };
        Self { name, status: worst.unwrap_or(Status::Ok), note, details: Vec::new(), findings }
    }

    fn passed(name: &'static str, summary: impl Into<String>) -> Self {
        Self::of(name, Vec::new(), summary)
    }

    fn failed(name: &'static str, severity: Status, problem: &str, fix: Option<Fix>) -> Self {
        Self::of(name, vec![Finding::new(severity, problem, fix)], "")
    }

    fn skipped(name: &'static str, why: impl Into<String>) -> Self {
        Self::passed(name, "").except(why)
    }

    /// Says what was not judged.
    fn except(self, note: impl Into<String>) -> Self {
        Self { status: self.status.max(Status::Skipped), note: note.into(), ..self }
    }
}

impl Fix {
    fn new(command: impl Into<String>, undo: impl Into<String>) -> Self {
        Self { command: command.into(), undo: undo.into() }
    }

    /// This and then `next`, which is undone first.
    fn then(self, next: Self) -> Self {
        let command = shell::in_turn(&[self.command, next.command]);
        Self { command, undo: shell::in_turn(&[next.undo, self.undo]) }
    }
}

impl Finding {
    fn new(severity: Status, problem: impl Into<String>, fix: Option<Fix>) -> Self {
        let Fix { command, undo } = fix.unwrap_or_default();
        Self { severity, interface: None, problem: problem.into(), fix: command, undo }
    }

    /// `problem` follows the interface's name.
    fn on(interface: &Link, severity: Status, problem: &str, fix: Option<Fix>) -> Self {
        let name = &interface.name;
        let finding = Self::new(severity, format!("{} {problem}", name.escape_debug()), fix);
        Self { interface: Some(name.clone()), ..finding }
    }
}

/// The first few of `names`, for a sentence.
fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    const SHOWN: usize = 6;
    let names: Vec<_> = names.into_iter().map(|name| name.escape_debug().to_string()).collect();
    match names.split_at_checked(SHOWN) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
