//! From what was typed to an address that can be probed.

use std::net::{SocketAddrV6, ToSocketAddrs};

use anyhow::{anyhow, ensure};
use falcon_proto::address::{is_ipv4, is_unicast, mapped_socket};

/// Which of a host name's addresses is taken.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
#[group(skip)]
pub(crate) struct Family {
    /// Take a host name's IPv4 address [default: its IPv6 address, if it has one that this host can reach]
    #[arg(short = '4', long = "ipv4", conflicts_with = "is_ipv6")]
    pub(crate) is_ipv4: bool,

    /// Take its IPv6 address
    #[arg(short = '6', long = "ipv6")]
    pub(crate) is_ipv6: bool,
}

/// An IPv4 address is mapped.
pub(crate) fn resolve(typed: &str, port: u16, family: Family) -> anyhow::Result<SocketAddrV6> {
    let host = typed.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(typed);
    let shown = host.escape_debug();
    let all = (host, port).to_socket_addrs().map_err(|_| {
        anyhow!("`{shown}` is neither an IP address nor a known host name; check its spelling")
    })?;
    let is_wanted =
        |it: &SocketAddrV6| if is_ipv4(*it.ip()) { !family.is_ipv6 } else { !family.is_ipv4 };
    let is_unreachable =
        |it| falcon_linux::socket::ProbeSender::connect(it, falcon_wire::Dscp::PRIORITY).is_err();
    let wanted = all.map(mapped_socket).filter(is_wanted);
    let address =
        wanted.min_by_key(|&it| (is_unreachable(it), is_ipv4(*it.ip()))).ok_or_else(|| {
            let version = if family.is_ipv4 { 4 } else { 6 };
            anyhow!("{shown} has no IPv{version} address; leave out -{version}")
        })?;
    let ip = address.ip();
    ensure!(
        is_unicast(*ip),
        "{} is not one host's address; give the destination's",
        ip.to_canonical()
    );
    ensure!(
        !ip.is_unicast_link_local() || address.scope_id() != 0,
        "{ip} is link-local; add its interface, as in {ip}%eth0"
    );
    Ok(address)
}
