//! Puts the queues of one end of a link on the device that `shape_on` names.

use super::stack::Stack;
use crate::shaping;
use crate::topology::{End, ShapeOn};

/// Makes the IFB of an end that shapes what it receives.
pub(super) fn ip_commands(stack: Stack) -> Option<String> {
    let device = stack.link.shaped_device(stack.end);
    (stack.link.shape_on == ShapeOn::Ingress && shaped_sender(stack).is_some())
        .then(|| format!("link add name {device} up type ifb"))
}

/// With `has_default_qdisc`, the port is one that would queue unless told not to.
pub(super) fn tc_commands(stack: Stack, has_default_qdisc: bool) -> Vec<String> {
    let Stack { link, end, .. } = stack;
    let device = link.shaped_device(end);
    let sender = shaped_sender(stack);
    let mut commands = Vec::new();
    if has_default_qdisc && (sender.is_none() || device != link.port(end)) {
        commands.push(format!("qdisc add dev {} root noqueue", link.port(end)));
    }
    let Some(sender) = sender else { return commands };
    if let Some(shaping) = &sender.shaping {
        commands.extend(shaping::commands(
            &device,
            shaping,
            (link.shape_on != ShapeOn::Port).then_some(stack.family),
        ));
    }
    for (object, rest) in sender.tc.iter().filter_map(|line| line.split_once(char::is_whitespace)) {
        commands.push(format!("{object} add dev {device} {rest}"));
    }
    if link.shape_on == ShapeOn::Ingress {
        let interface = &end.interface;
        commands.push(format!("qdisc add dev {interface} ingress"));
        commands.push(format!(
            "filter add dev {interface} parent ffff: protocol all u32 match u32 0 0 \
             action mirred egress redirect dev {device}"
        ));
    }
    commands
}

/// The input of `nft -f` for these ends of one node; empty if they have no rule.
pub(super) fn nft_script<'a>(ends: impl Iterator<Item = &'a End>) -> String {
    let mut rules = String::new();
    for end in ends {
        for rule in &end.nft {
            rules += &format!("add rule inet lab classify oifname \"{}\" {rule}\n", end.interface);
        }
    }
    if rules.is_empty() {
        return rules;
    }
    format!(
        "add table inet lab\n\
         add chain inet lab classify {{ type filter hook postrouting priority mangle; }}\n{rules}"
    )
}

/// The end whose traffic this end shapes: itself, or on ingress its peer.
fn shaped_sender(stack: Stack<'_>) -> Option<&End> {
    let sender = match stack.link.shape_on {
        ShapeOn::Ingress => stack.peers().next()?.end,
        _ => stack.end,
    };
    sender.is_shaped().then_some(sender)
}
