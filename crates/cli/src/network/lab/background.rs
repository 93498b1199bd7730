//! Leaves a lab running behind the command that started it.
//!
//! The command runs itself again, and passes on what that process says until it lets go of its
//! output. One that prints to standard output has succeeded.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, bail};
use falcon_linux::{Stop, wait_readable};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, dup2_stderr, dup2_stdout};

/// Runs this command line again with `flag`, and returns once that process has called [`detach`].
pub(super) fn start(flag: &str, stop: &Stop) -> anyhow::Result<()> {
    let mut arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let end_of_flags =
        arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
    arguments.insert(end_of_flags, flag.into());
    // The topology may be on standard input.
    let mut command = Command::new(super::own_path()?);
    command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().context("cannot start the lab's process")?;
    let mut output = child.stdout.take().context("the lab's process has no output")?;

    while wait_readable([output.as_fd(), stop.as_fd()], None)? == [false, false] {}
    let mut summary = Vec::new();
    if stop.is_given() {
        kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM)?;
        child.wait()?;
        bail!(falcon_lab::Error::Interrupted);
    }
    if output.read_to_end(&mut summary)? > 0 {
        return Ok(io::stdout().write_all(&summary)?);
    }
    let ended = child.wait_with_output()?;
    match String::from_utf8_lossy(&ended.stderr).trim().trim_start_matches("falcon: ") {
        "" => bail!("the lab's process ended with {}", ended.status),
        reason => bail!("{reason}"),
    }
}

/// Ends this process's ties to the terminal, the pipes and the directory that it was started with.
pub(super) fn detach() -> anyhow::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    std::env::set_current_dir("/")?;
    nix::unistd::dup2_stdin(&null)?;
    dup2_stderr(&null)?;
    Ok(dup2_stdout(&null)?)
}
