//! Checks a link's `encapsulation`, `tc`, `nft`, `shape_on` and `rings`.

use falcon_config::{Error, File};
use strum::VariantNames;
use toml::Spanned;

use super::file::span;
use super::{Encapsulation, Link, ShapeOn, file};

const MAX_STACK: usize = 3;
const MAX_RINGS: u32 = 64;
const MAX_LINES: usize = 100_000;
/// `tc -batch` takes 512 words a line.
const MAX_LINE_LEN: usize = 1000;

/// Reads text such as `vlan over bond`.
pub(super) fn encapsulation(file: &File, typed: &file::Link) -> Result<Vec<Encapsulation>, Error> {
    let Some(text) = &typed.encapsulation else { return Ok(Vec::new()) };
    let fault = |message: String| file.error_at(text.span(), message);
    let mut stack = Vec::new();
    for name in text.get_ref().split(" over ").map(str::trim) {
        let Ok(kind) = name.parse::<Encapsulation>() else {
            return Err(fault(format!(
                "`{}` is no encapsulation; name one of {}, or stack them as in `vlan over bond`",
                name.escape_debug(),
                Encapsulation::VARIANTS.join(", ")
            )));
        };
        let complaint = if stack.contains(&kind) || stack.len() == MAX_STACK {
            format!("a link stacks at most {MAX_STACK} devices, each kind once")
        } else if !stack.is_empty() && !kind.is_ethernet() {
            format!("{kind} carries no Ethernet frames, so it must come first")
        } else if stack == [Encapsulation::Tun] {
            "the lab itself carries a tun's packets, so it is over nothing".to_owned()
        } else if kind.is_tunnel() && typed.between.get_ref().len() > 2 {
            format!("{kind} joins two nodes, so it cannot be on a LAN")
        } else {
            stack.push(kind);
            continue;
        };
        return Err(fault(complaint));
    }
    Ok(stack)
}

pub(super) fn tc_lines(file: &File, typed: &file::Link) -> Result<Vec<String>, Error> {
    lines(file, typed.tc.as_ref(), |line| {
        let mut words = line.split_whitespace();
        let is_object = matches!(words.next(), Some("qdisc" | "class" | "filter"));
        let has_arguments = !matches!(words.next(), None | Some("add" | "replace" | "dev"));
        (!is_object || !has_arguments).then_some(
            "must be a tc command without `tc`, `add` and `dev`, such as `qdisc root fq_codel`",
        )
    })
}

pub(super) fn nft_rules(file: &File, typed: &file::Link) -> Result<Vec<String>, Error> {
    lines(file, typed.nft.as_ref(), |line| {
        line.contains(';').then_some("has a `;`; write one rule a line")
    })
}

/// The lines of `text` that are neither blank nor comments.
fn lines(
    file: &File,
    text: Option<&Spanned<String>>,
    complaint: impl Fn(&str) -> Option<&'static str>,
) -> Result<Vec<String>, Error> {
    let Some(text) = text else { return Ok(Vec::new()) };
    let fault = |message: String| file.error_at(text.span(), message);
    let lines = text.get_ref().lines().map(str::trim);
    let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let count = lines.len();
    if !(1..=MAX_LINES).contains(&count) {
        return Err(fault(format!("this has {count} lines, but must have 1 to {MAX_LINES}")));
    }
    for line in &lines {
        if line.len() > MAX_LINE_LEN {
            return Err(fault(format!("a line has at most {MAX_LINE_LEN} bytes")));
        }
        // A backslash would join the line to the lab's next command.
        let is_plain = |char: char| char != '\\' && (char == '\t' || !char.is_control());
        let unplain = (!line.chars().all(is_plain)).then_some("has a `\\` or a control character");
        if let Some(complaint) = unplain.or_else(|| complaint(line)) {
            return Err(fault(format!("`{}` {complaint}", line.escape_debug())));
        }
    }
    Ok(lines.into_iter().map(str::to_owned).collect())
}

/// Refuses the settings that cannot be built together, or would have no effect.
pub(super) fn check(file: &File, typed: &file::Link, link: &Link) -> Result<(), Error> {
    let is_on_port = link.shape_on == ShapeOn::Port;
    let is_on_ingress = link.shape_on == ShapeOn::Ingress;
    let hides_dscp =
        matches!(link.encapsulation[..], [Encapsulation::Wireguard | Encapsulation::Pppoe, ..]);
    let mut shapings = link.ends.iter().flat_map(|end| &end.shaping);
    let has_classes = shapings.any(|shaping| shaping.priority || !shaping.classes.is_empty());
    let rings = span(&typed.rings);
    let ring_range = format!("a link has 1 to {MAX_RINGS} rings");
    let (span, complaint) = if typed.tc.is_some() && typed.rate.is_some() {
        (span(&typed.tc), "`tc` and `rate` both set up the queues; remove one")
    } else if is_on_port && !link.has_port() {
        (span(&typed.shape_on), "only an `encapsulation` other than tun has a port under it")
    } else if is_on_ingress && link.ends.len() > 2 {
        (span(&typed.shape_on), "a LAN cannot be shaped on ingress")
    } else if is_on_port && hides_dscp && has_classes {
        (
            span(&typed.shape_on),
            "WireGuard and PPPoE hide the DSCP from the port; set priority = false, and no `classes`",
        )
    } else if is_on_ingress && typed.nft.is_some() {
        (
            span(&typed.nft),
            "packets pass an ingress shaper before nftables; classify them with `tc` filters",
        )
    } else if !(1..=MAX_RINGS).contains(&link.rings) {
        (rings, ring_range.as_str())
    } else if typed.tc.is_none() {
        (rings, "`rings` are for an mq qdisc; add one with `tc`")
    } else if is_on_ingress || !(is_on_port || link.encapsulation.is_empty()) {
        (rings, "only a port has `rings`, so the queues must be on it; change `shape_on`")
    } else if !link.delay.is_zero() {
        (rings, "a link with a `delay` has one ring; move the delay to another link")
    } else {
        return Ok(());
    };
    // A setting that is absent is not at fault.
    span.map_or(Ok(()), |span| Err(file.error_at(span, complaint)))
}
