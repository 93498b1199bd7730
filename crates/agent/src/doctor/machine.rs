//! The kernel, and what this process may ask of it.

use std::path::Path;
use std::{env, fs};

use caps::CapSet;
use falcon_linux::Error;
use falcon_linux::dataplane::{DataPlane, NEIGHBOUR_LIFETIME};
use falcon_linux::prerequisites::{self, Capability};
use falcon_proto::Transit;
use falcon_wire::NodeId;

use super::{Check, Fix, Plan, Role, Status, quoted};

pub(super) fn kernel(plan: &Plan) -> Check {
    const NAME: &str = "kernel";
    let fail =
        |problem| Check::failed(NAME, severity(plan), &format!("{problem} {}", new_kernel()), None);
    let linux = format!("Linux {}", release().escape_debug());
    if let Err(Error::OldKernel(old)) = prerequisites::require_kernel() {
        let old = old.escape_debug();
        return fail(format!("This is Linux {old}, but a node needs 6.6 or later."));
    }
    // Lockdown, or a missing option, shows only when the programs are loaded. Nothing is attached.
    let load = || DataPlane::load(Transit::new(NodeId(1)), NEIGHBOUR_LIFETIME);
    match (plan.role == Role::Node && !plan.is_running).then(load) {
        Some(Ok(_)) => Check::passed(NAME, linux + " accepts the data plane"),
        Some(Err(Error::Refused(why))) if !is_in_user_namespace() => fail(format!(
            "{linux} refuses the data plane ({why}). Check that it is not locked down."
        )),
        _ => Check::passed(NAME, linux),
    }
}

pub(super) fn btf(plan: &Plan) -> Check {
    let fail = |cause: &str, fix| {
        Check::failed("btf", severity(plan), &format!("A node needs {BTF}, but {cause}"), fix)
    };
    if Path::new(BTF).exists() {
        Check::passed("btf", format!("{BTF} is there"))
    } else if Path::new("/sys/kernel").exists() {
        fail(&format!("this kernel lacks CONFIG_DEBUG_INFO_BTF. {}", new_kernel()), None)
    } else {
        fail("/sys is not mounted.", Some(Fix::new("mount -t sysfs sysfs /sys", "umount /sys")))
    }
}

pub(super) fn capabilities(plan: &Plan) -> Check {
    use Capability::{Bpf, NetAdmin, NetRaw, Perfmon, SysAdmin};
    const NAME: &str = "capabilities";
    let (task, needed): (_, &[_]) = match plan.role {
        Role::Router => return Check::skipped(NAME, "a router without FALCON needs none"),
        Role::Host => ("probing and answering", &[NetRaw]),
        Role::Node if plan.boundary.is_empty() => ("a node", &[Bpf, Perfmon, NetAdmin]),
        Role::Node => ("a node with a boundary", &[Bpf, Perfmon, NetAdmin, SysAdmin]),
    };
    let [program, arguments] = &plan.invocation;
    let as_root = Fix::new(format!("sudo {program} {arguments}"), ": the fix changes nothing");
    let fail = |problem: &str, fix| Check::failed(NAME, Status::Error, problem, Some(fix));
    if let Err(Error::MissingCapability { missing, .. }) = prerequisites::require(task, needed) {
        let lack = format!("This process lacks {missing}, needed for {task}.");
        // On the file, a node's capabilities would let every user open the boundary.
        let own = env::current_exe().ok().filter(|_| plan.role == Role::Host && may_set_net_raw());
        let Some(own) = own.map(|own| quoted(&own.to_string_lossy())) else {
            return fail(&(lack + " Run it as root; a container must be granted them."), as_root);
        };
        let fix = Fix::new(format!("setcap cap_net_raw+ep {own}"), format!("setcap -r {own}"));
        fail(&(lack + " Run falcon as root, or let every user of this file probe."), fix)
    } else if plan.role == Role::Node && is_in_user_namespace() {
        fail("Capabilities in a user namespace do not load BPF. Run the node outside it.", as_root)
    } else {
        Check::passed(NAME, format!("this process has those for {task}"))
    }
}

pub(super) fn release() -> String {
    fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim().to_owned()
}

/// Elsewhere only `falcon manager --tcp` and the lab need such a kernel.
fn severity(plan: &Plan) -> Status {
    if plan.role == Role::Node { Status::Error } else { Status::Warning }
}

fn is_in_user_namespace() -> bool {
    let is_whole = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    !fs::read_to_string("/proc/self/uid_map").map_or(true, is_whole)
}

/// `setcap` replaces what the file has already, and a file cannot be run at all if the bounding set
/// lacks one of its capabilities.
fn may_set_net_raw() -> bool {
    caps::read(None, CapSet::Permitted).is_ok_and(|held| held.is_empty())
        && caps::has_cap(None, CapSet::Bounding, caps::Capability::CAP_NET_RAW).unwrap_or(false)
}

/// This is advice and no fix, since it takes a reboot and no command undoes it.
fn new_kernel() -> String {
    let command = kernel_command(&fs::read_to_string("/etc/os-release").unwrap_or_default());
    format!("Install a newer stock kernel, as by `{command}`, and reboot.")
}

fn kernel_command(os_release: &str) -> String {
    let value = |key: &str| {
        let line = os_release.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        line.unwrap_or_default().trim_matches(['"', '\''])
    };
    let is_like = |name| value("ID") == name || value("ID_LIKE").split(' ').any(|it| it == name);
    let debian =
        |series| format!("apt-get install linux-image{series}-\"$(dpkg --print-architecture)\"");
    match value("VERSION_ID") {
        "22.04" if is_like("ubuntu") => "apt-get install linux-generic-hwe-22.04".to_owned(),
        _ if is_like("ubuntu") => "apt-get install linux-generic".to_owned(),
        "12" if is_like("debian") => debian("-6.12"),
        _ if is_like("debian") => debian(""),
        _ if is_like("arch") => "pacman -Syu linux".to_owned(),
        _ if is_like("alpine") => "apk add --upgrade linux-lts".to_owned(),
        _ if is_like("suse") => "zypper install kernel-default".to_owned(),
        _ => "dnf install kernel".to_owned(),
    }
}

const BTF: &str = "/sys/kernel/btf/vmlinux";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_whose_own_kernel_is_too_old_gets_a_newer_series() {
        for (os_release, package) in [
            ("VERSION_ID=\"12\"\nID=debian", "linux-image-6.12-\""),
            ("VERSION_ID=\"13\"\nID=debian", "linux-image-\""),
            ("ID_LIKE=debian\nID=ubuntu\nVERSION_ID=\"22.04\"", "linux-generic-hwe-22.04"),
            ("ID=\"opensuse-leap\"\nID_LIKE=\"suse opensuse\"", "kernel-default"),
        ] {
            assert!(kernel_command(os_release).contains(package), "{os_release}");
        }
    }
}
