//! Runs a command as one of a lab's nodes would.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use falcon_config::Names;
use falcon_linux::{Context, NetworkNamespace};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};

use crate::Error;
use crate::registry::Running;

/// Replaces this process with `program`, in the namespace of `node`. There `/sys` shows the node's
/// interfaces, the nodes' names resolve, and the lab's names file is the domain's.
pub fn exec(
    lab: &Running,
    node: &str,
    program: &OsStr,
    arguments: &[OsString],
) -> Result<Infallible, Error> {
    NetworkNamespace::open(lab.namespace_path(node)?)?.enter()?;
    mount_private_views(&lab.hosts_file())
        .cannot("give the command the node's view of /sys and /etc/hosts")?;
    let names = lab.names_file();
    let error = Command::new(program).args(arguments).env(Names::VARIABLE, names).exec();
    Ok(Err(error).cannot(format!("run `{}`", program.display()))?)
}

fn mount_private_views(hosts: &Path) -> nix::Result<()> {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNS)?;
    // Without this, the mounts below would reach the rest of the machine.
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    // If the old one cannot go, the new one hides it.
    let _ = umount2("/sys", MntFlags::MNT_DETACH);
    mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::empty(), NONE)?;
    if Path::new("/etc/hosts").exists() {
        mount(Some(hosts), "/etc/hosts", NONE, MsFlags::MS_BIND, NONE)?;
    }
    Ok(())
}
