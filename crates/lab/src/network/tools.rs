//! Runs `ip`, `tc`, `nft` and `wg` in a lab's namespace, never through a shell.

use std::io::{self, Write};
use std::process::{Output, Stdio};
use std::{env, thread};

use falcon_linux::{Context, NetworkNamespace};

use crate::Error;

/// A namespace, and what errors call it.
#[derive(Clone, Copy)]
pub(super) struct Tools<'a> {
    pub(super) namespace: &'a NetworkNamespace,
    pub(super) name: &'a str,
}

impl Tools<'_> {
    /// Gives `lines` to one `ip` or `tc` process.
    pub(super) fn batch(self, tool: &'static str, lines: &[String]) -> Result<(), Error> {
        if lines.is_empty() {
            return Ok(());
        }
        let output = self.output(tool, &["-batch", "-"], &lines.join("\n"))?;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let (reason, line) = said.split_once("Command failed -:").unwrap_or((&said, ""));
        let line = line.trim().parse().ok().and_then(|line: usize| lines.get(line.checked_sub(1)?));
        let what = format!("`{tool} {}` for {}", line.map_or("-batch", String::as_str), self.name);
        if UNKNOWN_KIND.iter().any(|message| reason.contains(message)) {
            return Err(Error::NotInKernel(what));
        }
        // Warnings are of earlier lines, and a usage text follows the cause.
        let reason = reason.lines().filter(|line| !line.starts_with("Warning:"));
        let reason: Vec<_> = reason.take_while(|line| !line.starts_with("Usage:")).collect();
        Err(Error::Failed { what, output: reason.join(" ").trim().to_owned() })
    }

    /// Gives what the tool prints.
    pub(super) fn run(
        self,
        tool: &'static str,
        arguments: &[&str],
        input: &str,
    ) -> Result<String, Error> {
        let output = self.output(tool, arguments, input)?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        Err(Error::Failed {
            what: format!("`{tool}` for {}", self.name),
            output: said.lines().take(2).collect::<Vec<_>>().join(": "),
        })
    }

    fn output(self, tool: &'static str, arguments: &[&str], input: &str) -> Result<Output, Error> {
        let mut path = env::var_os("PATH").unwrap_or_default();
        path.push(":/usr/sbin:/sbin");
        let mut command = self.namespace.command(tool);
        command.env("PATH", path).args(arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = match command.spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let package = match tool {
                    "nft" => "nftables",
                    "wg" => "wireguard-tools",
                    _ => "iproute2",
                };
                return Err(Error::MissingTool { tool, package });
            }
            spawned => spawned.cannot(format!("run {tool}"))?,
        };
        let stdin = child.stdin.take();
        // A long batch can fill the pipe of its warnings before it has all been read.
        let output = thread::scope(|scope| {
            // The tool stops reading at its first error, which it then reports.
            scope.spawn(|| stdin.map(|mut stdin| writeln!(stdin, "{input}")));
            child.wait_with_output()
        });
        Ok(output.cannot(format!("run {tool}"))?)
    }
}

/// What the kernel says of a qdisc, classifier, action or device that it was built without.
const UNKNOWN_KIND: [&str; 4] = [
    "qdisc kind is unknown",
    "TC classifier not found",
    "Failed to load TC action module",
    "Unknown device type",
];
