//! Which other paths a stream may take.

use std::net::Ipv6Addr;

use falcon_host::Detour;
use ipnet::Ipv6Net;

/// The default leaves every stream where it is.
#[derive(Debug, Clone, Default)]
pub struct PathSettings {
    /// Whether streams without segment lists try other flow labels.
    pub by_label: bool,
    /// The longest prefix that holds a stream's destination counts.
    pub lists: Vec<SegmentLists>,
}

/// The paths to some destinations, beside their ordinary route.
#[derive(Debug, Clone)]
pub struct SegmentLists {
    to: Ipv6Net,
    lists: Vec<Vec<Ipv6Addr>>,
}

impl PathSettings {
    pub(super) fn lists_to(&self, destination: Ipv6Addr) -> Option<&[Vec<Ipv6Addr>]> {
        let matching = self.lists.iter().filter(|entry| entry.to.contains(&destination));
        matching.max_by_key(|entry| entry.to.prefix_len()).map(|entry| &entry.lists[..])
    }
}

impl SegmentLists {
    /// The most lists for one prefix.
    const MAX_LISTS: usize = 64;

    /// Each list is in travel order, and leaves out the destination.
    pub fn new(to: Ipv6Net, lists: Vec<Vec<Ipv6Addr>>) -> Result<Self, String> {
        let is_unicast =
            |sid: &Ipv6Addr| !(sid.is_multicast() || sid.is_unspecified() || sid.is_loopback());
        if !(1..=Self::MAX_LISTS).contains(&lists.len()) {
            Err(format!("{to} must have 1 to {} segment lists", Self::MAX_LISTS))
        } else if lists.iter().any(|list| !(1..=Detour::MAX_SEGMENTS).contains(&list.len())) {
            Err(format!("each list for {to} must have 1 to {} segments", Detour::MAX_SEGMENTS))
        } else if let Some(sid) = lists.iter().flatten().find(|sid| !is_unicast(sid)) {
            Err(format!("{sid} cannot be a segment, since it is no router's address"))
        } else {
            Ok(Self { to, lists })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_counts() {
        let address = |text: &str| text.parse::<Ipv6Addr>().unwrap();
        let entry =
            |to: &str, sid| SegmentLists::new(to.parse().unwrap(), vec![vec![address(sid)]]);
        let lists = [entry("fd00:1::/32", "5f00::1"), entry("fd00::/16", "5f00::2")];
        let settings = PathSettings { by_label: false, lists: lists.map(Result::unwrap).into() };
        let first = |to| settings.lists_to(address(to)).map(|lists| lists[0][0]);
        assert_eq!(first("fd00:1::9"), Some(address("5f00::1")));
        assert_eq!(first("fd00:2::9"), Some(address("5f00::2")));
        assert_eq!(first("fd01::9"), None);
    }
}
