//! From what was typed to an address that can be probed.

use std::net::{IpAddr, SocketAddr, SocketAddrV6, ToSocketAddrs};

use anyhow::{anyhow, bail, ensure};

pub(crate) fn resolve(typed: &str, port: u16) -> anyhow::Result<SocketAddrV6> {
    let host = typed.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(typed);
    let shown = host.escape_debug();
    let mut addresses = (host, port).to_socket_addrs().map_err(|_| {
        anyhow!("`{shown}` is neither an IPv6 address nor a known host name; check its spelling")
    })?;
    let found = addresses.find(|address| address.ip().to_canonical().is_ipv6());
    let Some(SocketAddr::V6(address)) = found else {
        let is_address = host.parse::<IpAddr>().is_ok();
        let fault = if is_address { "is an IPv4 address" } else { "has only IPv4 addresses" };
        bail!(
            "{shown} {fault}, but FALCON runs over IPv6 only; give the destination's IPv6 address"
        );
    };
    let ip = address.ip();
    ensure!(
        !ip.is_multicast() && !ip.is_unspecified(),
        "{ip} is not one host's address; give the responder's"
    );
    ensure!(
        !ip.is_unicast_link_local() || address.scope_id() != 0,
        "{ip} is link-local; add its interface, as in {ip}%eth0"
    );
    Ok(address)
}
