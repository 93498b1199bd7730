//! tc filters, as far as they decide where a FALCON packet goes.

use std::collections::BTreeSet;

use falcon_wire::{DEFAULT_PORT, Dscp, ipv6};
use netlink_packet_core::NlasIterator;
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::tc::TcMessage;

use super::tc::Object;
use super::{Handle, Netlink, attribute, u32_at, u32_attribute};
use crate::{Context, Error};

/// One rule of a qdisc that can apply to one IP version.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Filter {
    /// Whether that is IPv4.
    pub is_ipv4: bool,
    /// The qdisc that it is on.
    pub qdisc: Handle,
    /// The class that a match goes to; `None` if the rule does more than name one.
    pub class: Option<Handle>,
    /// All must match. A rule of another kind than `u32` has no keys and no class.
    pub keys: Vec<Key>,
}

/// Compares 32 bits of a packet, counted from its IP header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key {
    /// Where they start.
    pub offset: i32,
    /// Which of them count.
    pub mask: u32,
    /// What they must be.
    pub value: u32,
}

impl Filter {
    /// Whether a probe or reply of this class matches; `None` if that depends on more than its
    /// class.
    pub fn matches(&self, dscp: Dscp) -> Option<bool> {
        let mut is_decided = self.class.is_some();
        for key in &self.keys {
            let (known, bits) = match key.offset {
                0 if self.is_ipv4 => {
                    (0xfffc_0000, 0x45 << 24 | u32::from(dscp.traffic_class()) << 16)
                }
                8 if self.is_ipv4 => (0xff_0000, u32::from(ipv6::UDP) << 16),
                20 if self.is_ipv4 && key.mask >> 16 == 0 => (0xffff, DEFAULT_PORT.into()),
                _ if self.is_ipv4 => (0, 0),
                0 => (0xfff0_0000, 6 << 28 | u32::from(dscp.traffic_class()) << 20),
                4 => (0xff00, u32::from(ipv6::HOP_BY_HOP) << 8),
                // It looks for ports, and finds the Hop-by-Hop header.
                40.. => return Some(false),
                _ => (0, 0),
            };
            if (bits ^ key.value) & key.mask & known != 0 {
                return Some(false);
            }
            is_decided &= key.mask & !known == 0;
        }
        is_decided.then_some(true)
    }
}

impl Netlink {
    /// A qdisc's rules for one IP version, in the order in which they are tried.
    pub fn filters(
        &mut self,
        ifindex: u32,
        qdisc: Handle,
        is_ipv4: bool,
    ) -> Result<Vec<Filter>, Error> {
        self.dump_filters(ifindex, qdisc, |rule| parse(qdisc, rule, is_ipv4))
    }

    /// The classes that a qdisc's filters of any protocol name. `None` if it has others than `u32`.
    pub fn filtered_classes(
        &mut self,
        ifindex: u32,
        qdisc: Handle,
    ) -> Result<Option<BTreeSet<Handle>>, Error> {
        let named =
            self.dump_filters(ifindex, qdisc, |rule| match (&*rule.kind, rule.options()?) {
                ("u32", options) => Some(Some(Handle(u32_attribute(options, TCA_U32_CLASSID)?))),
                _ => Some(None),
            })?;
        Ok(named.into_iter().collect())
    }

    /// The ifindexes to which an interface's ingress filters hand packets, as to an IFB.
    pub fn ingress_redirects(&mut self, ifindex: u32) -> Result<Vec<u32>, Error> {
        let targets = self.dump_filters(ifindex, INGRESS_FILTERS, |rule| {
            let (_, list) = ACTION_LISTS.iter().find(|(classifier, _)| *classifier == rule.kind)?;
            let actions =
                NlasIterator::new(attribute(rule.options()?, *list)?).map_while(Result::ok);
            Some(actions.filter_map(|action| mirred_target(action.value())).collect::<Vec<_>>())
        })?;
        Ok(targets.concat())
    }

    fn dump_filters<T>(
        &mut self,
        ifindex: u32,
        parent: Handle,
        parse: impl Fn(Object<'_>) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let mut request = TcMessage::with_index(ifindex as i32);
        request.header.parent = parent.0.into();
        let request = RouteNetlinkMessage::GetTrafficFilter(request);
        self.dump(request, |bytes| parse(Object::parse(bytes)?)).cannot("list the tc filters")
    }
}

fn parse(qdisc: Handle, rule: Object<'_>, is_ipv4: bool) -> Option<Filter> {
    let own = if is_ipv4 { libc::ETH_P_IP } else { libc::ETH_P_IPV6 };
    let protocol = i32::from(u16::from_be(rule.info as u16));
    // An entry without options only heads a list of rules.
    let options = rule.options().filter(|_| [own, libc::ETH_P_ALL].contains(&protocol))?;
    if rule.kind != "u32" {
        return Some(Filter { is_ipv4, qdisc, class: None, keys: Vec::new() });
    }
    let keys = attribute(options, TCA_U32_SEL)?.get(SELECTOR_LEN..)?;
    let keys = keys.chunks_exact(KEY_LEN).filter_map(|key| {
        Some(Key {
            mask: u32::from_be(u32_at(key, 0)?),
            value: u32::from_be(u32_at(key, 4)?),
            offset: u32_at(key, 8)? as i32,
        })
    });
    let is_plain = FURTHER_CONDITIONS.iter().all(|&kind| attribute(options, kind).is_none());
    let class = u32_attribute(options, TCA_U32_CLASSID).filter(|_| is_plain).map(Handle);
    Some(Filter { is_ipv4, qdisc, class, keys: keys.collect() })
}

fn mirred_target(action: &[u8]) -> Option<u32> {
    attribute(action, TCA_ACT_KIND).filter(|kind| *kind == b"mirred\0")?;
    u32_at(attribute(attribute(action, TCA_ACT_OPTIONS)?, TCA_MIRRED_PARMS)?, MIRRED_IFINDEX_AT)
}

const TCA_U32_CLASSID: u16 = 1;
const TCA_U32_SEL: u16 = 5;
/// A link to another table, a policer, actions, an input device and a mark.
const FURTHER_CONDITIONS: [u16; 5] = [3, 6, 7, 8, 10];
const SELECTOR_LEN: usize = 16;
const KEY_LEN: usize = 16;

/// Of an `ingress` qdisc and of a `clsact` alike.
const INGRESS_FILTERS: Handle = Handle(0xffff_fff2);
/// The attribute in which each classifier has its actions.
const ACTION_LISTS: [(&str, u16); 6] =
    [("u32", 7), ("matchall", 2), ("flower", 3), ("basic", 3), ("fw", 4), ("bpf", 1)];
const TCA_ACT_KIND: u16 = 1;
const TCA_ACT_OPTIONS: u16 = 2;
const TCA_MIRRED_PARMS: u16 = 2;
const MIRRED_IFINDEX_AT: usize = 24;
