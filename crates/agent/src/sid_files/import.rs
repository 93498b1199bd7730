//! Describes this router as a file of the table.

use std::fs;

use falcon_linux::netlink::{EndXRoute, Netlink};
use falcon_wire::NodeId;

use super::VERSION;
use crate::Error;

/// The text that lists this router's interfaces and the kernel's End.X SIDs. A FALCON node records
/// ifindexes, and any other router the ids of the kernel's IOAM, where those are set.
pub fn import(id: Option<NodeId>, is_falcon: bool) -> Result<String, Error> {
    let ioam_id = |scope: &str| {
        let text = fs::read_to_string(format!("/proc/sys/net/ipv6/{scope}ioam6_id")).ok()?;
        text.trim().parse().ok().filter(|&id| !is_falcon && id != u16::MAX)
    };
    let id =
        id.or_else(|| ioam_id("").filter(|&id| id > 0).map(NodeId)).ok_or(Error::NoRouterId)?;
    let mut netlink = Netlink::open()?;
    let mut routes = netlink.end_x_routes()?;
    let addresses = netlink.addresses()?;
    if routes.is_empty() {
        return Err(Error::NoEndX);
    }
    let mut text = format!("version = {VERSION}\n\n[[router]]\nid = {id}\nfalcon = {is_falcon}\n");
    for link in netlink.links()?.iter().filter(|link| link.is_ethernet) {
        let id = ioam_id(&format!("conf/{}/", link.name)).or(link.index.try_into().ok());
        let Some(id) = id else { continue };
        let own = addresses.iter().filter(|(ifindex, _)| *ifindex == link.index);
        let own = own.filter(|(_, address)| address.to_ipv4_mapped().is_none());
        let own: Vec<_> = own.map(|(_, address)| format!("\"{address}\"")).collect();
        let end_x: Vec<_> = (routes.extract_if(.., |route| route.ifindex == Some(link.index)))
            .map(|route| format!("{{ sid = \"{}\", via = \"{}\" }}", route.sid, route.via))
            .collect();
        text += &format!(
            "\n[[router.interface]]  # {}\nid = {id}\naddresses = [{}]\nend_x = [{}]\n",
            link.name.escape_debug(),
            own.join(", "),
            end_x.join(", ")
        );
    }
    for EndXRoute { sid, via, .. } in routes {
        text += &format!("\n# {sid} is left out: no Ethernet link with an id leads to {via}.\n");
    }
    Ok(text)
}
