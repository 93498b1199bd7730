//! Whether probes get through this machine, and by the links of their flows.

use falcon_wire::ipv4;
use falcon_wire::ipv6::MIN_MTU;

use super::shell::{change, change_ipv6, in_turn, ipv6_setting, set, setting};
use super::{Check, Finding, Fix, Role, Site, Status, listed, quoted};

pub(super) fn forwarding(site: &Site<'_>) -> Check {
    const NAME: &str = "forwarding";
    if site.has_only_ipv4() && site.plan.role != Role::Host {
        let path = "ipv4/ip_forward";
        let problem = "IPv4 forwarding is off, so nothing passes this router.";
        let finding = (setting(path) == Some(0))
            .then(|| Finding::new(Status::Error, problem, change(path, 1)));
        return Check::of(NAME, finding.into_iter().collect(), "IPv4 is forwarded");
    } else if site.plan.role == Role::Host {
        return Check::skipped(NAME, "a host forwards nothing");
    }
    let Some(for_all) = ipv6_setting("conf/all/forwarding") else {
        let problem = "This kernel has no IPv6. Take ipv6.disable=1 off its command line, or load the \
             module `ipv6`.";
        return Check::failed(NAME, Status::Error, problem, None);
    };
    // Since Linux 6.17 an interface can forward by itself.
    let is_forced = |name: &str| ipv6_setting(&of(name, "force_forwarding")) == Some(1);
    let mut findings = Vec::new();
    let are_all_forced = site.has_sides() && site.inside().all(|it| is_forced(&it.name));
    if for_all == 0 && !are_all_forced {
        let problem = "IPv6 forwarding is off, so nothing passes this router.";
        findings.push(Finding::new(Status::Error, problem, start_forwarding(site, "all")));
    }
    for interface in site.inside().filter(|_| site.has_sides()) {
        let name = &interface.name;
        let disabled = of(name, "disable_ipv6");
        if ipv6_setting(&disabled).is_some_and(|it| it != 0) {
            let problem = "is inside the domain, but has IPv6 switched off.";
            let fix = change_ipv6(&disabled, 0);
            findings.push(Finding::on(interface, Status::Error, problem, fix));
        }
        if for_all != 0 && ipv6_setting(&of(name, "forwarding")) == Some(0) && !is_forced(name) {
            let problem = "has forwarding off, so the node cannot steer probes that follow a flow.";
            let fix = start_forwarding(site, name);
            findings.push(Finding::on(interface, Status::Warning, problem, fix));
        }
    }
    for (setting, min, default) in HOP_BY_HOP_LIMITS {
        if let Some(value) = ipv6_setting(setting).filter(|&value| value < min) {
            let problem =
                format!("{setting} is {value}, so the kernel drops probes for their options.");
            findings.push(Finding::new(Status::Error, problem, change_ipv6(setting, default)));
        }
    }
    Check::of(NAME, findings, "IPv6 is forwarded, with Hop-by-Hop options")
}

/// For one interface, or for `all`.
fn start_forwarding(site: &Site<'_>, name: &str) -> Option<Fix> {
    let mut fix = change_ipv6(&of(name, "forwarding"), 1)?;
    let names = || site.interfaces.iter().map(|interface| interface.name.as_str());
    if name == "all" {
        // Writing to `all` also overwrites each interface's own value.
        let own = names().chain(["default"]).map(|name| of(name, "forwarding"));
        let kept = own
            .filter(|path| ipv6_setting(path) == Some(1))
            .map(|path| set(&format!("ipv6/{path}"), 1));
        fix.undo = in_turn(&[fix.undo].into_iter().chain(kept).collect::<Vec<_>>());
    }
    // Linux then drops the routes from router advertisements on every interface, unless it has a 2 here.
    let has_advertised_route =
        |index| site.routes.iter().any(|route| route.is_advertised && route.ifindex == Some(index));
    for interface in site.interfaces.iter().filter(|it| has_advertised_route(it.index)) {
        let path = of(&interface.name, "accept_ra");
        if ipv6_setting(&path) == Some(1) {
            fix = change_ipv6(&path, 2)?.then(fix);
        }
    }
    Some(fix)
}

fn of(interface: &str, setting: &str) -> String {
    format!("conf/{interface}/{setting}")
}

pub(super) fn ecmp(site: &Site<'_>) -> Check {
    const NAME: &str = "ecmp";
    let is_ipv4 = site.has_only_ipv4()
        || site.has_ipv4() && setting("ipv4/fib_multipath_hash_policy") == Some(1);
    let path =
        |name| format!("{}/fib_multipath_hash_{name}", if is_ipv4 { "ipv4" } else { "ipv6" });
    let policy = setting(&path("policy"));
    let fix = || {
        let fields = if policy == Some(0) { POLICY_0_FIELDS } else { POLICY_1_FIELDS };
        let fields = change(&path("fields"), fields)?;
        Some(fields.then(change(&path("policy"), 3)?))
    };
    let problem = match (policy, site.plan.role) {
        (_, Role::Host) => return Check::skipped(NAME, "only a router's hash matters"),
        (None, _) => return Check::skipped(NAME, "the hash policy cannot be read"),
        (Some(1), _) => {
            "Hash policy 1 reuses a NIC's hash, which a probe lacks, so `trace --follow` may take \
             another link than its flow. Policy 3 can hash the same fields; flows move once."
        }
        (Some(0), Role::Router) if !is_ipv4 => {
            "Hash policy 0 takes in a probe's Hop-by-Hop header, so at equal routes `trace --follow` \
             may take another link than its flow. Policy 3 can hash the same fields without it; \
             flows move once."
        }
        (Some(policy), _) => {
            let summary = format!("under hash policy {policy}, a probe can follow a flow");
            return Check::passed(NAME, summary);
        }
    };
    Check::failed(NAME, Status::Warning, problem, fix())
}

pub(super) fn mtu(site: &Site<'_>) -> Check {
    let mut interfaces = site.carriers(site.inside());
    interfaces.retain(|interface| !interface.is_ifb());
    if interfaces.is_empty() {
        return Check::skipped("mtu", "no interface is inside the domain");
    }
    // An interface that nobody has named may be meant for IPv4 only.
    let severity = if site.has_sides() { Status::Error } else { Status::Warning };
    let least = if site.has_only_ipv4() { ipv4::MAX_LEN } else { MIN_MTU };
    let findings = interfaces.iter().filter(|it| (it.mtu as usize) < least).map(|interface| {
        let problem = format!(
            "has an MTU of {}, but a reply may have {least} bytes. Below {MIN_MTU}, Linux also drops \
             an interface's IPv6 addresses and routes, so add those again.",
            interface.mtu
        );
        let set = |mtu: usize| format!("ip link set dev {} mtu {mtu}", quoted(&interface.name));
        let fix = Fix::new(set(least), set(interface.mtu as usize));
        Finding::on(interface, severity, &problem, Some(fix))
    });
    let names = listed(interfaces.iter().map(|interface| &interface.name));
    Check::of("mtu", findings.collect(), format!("the longest reply fits {names}"))
}

/// Each with the least that every probe needs, and Linux's default. A negative number of options
/// forbids unknown ones.
const HOP_BY_HOP_LIMITS: [(&str, i64, i64); 2] =
    [("max_hbh_opts_number", 2, 8), ("max_hbh_length", 512, i32::MAX as i64)];
/// Both addresses, the protocol and both ports.
const POLICY_1_FIELDS: i64 = 0x37;
/// Both addresses, the protocol and the flow label.
const POLICY_0_FIELDS: i64 = 0x0f;
