//! What check probes have shown, in sentences.

use super::node;
use crate::sample::{Reply, Stretch};
use crate::words::span;

/// Such as `between edge1 and node 3`.
pub(crate) fn between(reply: &Reply, stretch: &Stretch) -> String {
    let end = |distance: Option<u8>, host: &str| {
        let Some(distance) = distance else { return host.to_owned() };
        let hop = reply.hops.iter().find(|hop| hop.distance == distance);
        hop.map_or_else(|| format!("router {distance}"), |hop| node(&hop.node))
    };
    let [first, last] =
        if reply.reverse { ["the peer", "this host"] } else { ["this host", "the destination"] };
    format!("between {} and {}", end(stretch.from, first), end(stretch.to, last))
}

/// The delay that no reading shows, and a sentence that says where it is.
pub(super) fn unexplained(reply: &Reply) -> Option<(u64, String)> {
    let (delay_ns, stretch) = reply.unexplained()?;
    let check = reply.check.as_ref()?;
    let hedge = match check.standing {
        Some(_) => "At least ",
        None if check.estimate => "About ",
        None => "",
    };
    let location = between(reply, stretch);
    let delay = span(delay_ns);
    Some((delay_ns, format!("{hedge}{delay} {location} is in no queue that we can read.")))
}

/// Why there is no all-clear, or no exact figure.
pub(crate) fn doubt(reply: &Reply) -> Option<String> {
    let check = reply.check.as_ref()?;
    if let Some((stretch, at_most_ns)) = check.standing.as_ref().zip(check.at_most_ns) {
        let at_most = span(at_most_ns);
        let location = between(reply, stretch);
        return Some(format!(
            "A queue of up to {at_most} may stand {location}; no probe has found it empty."
        ));
    }
    if let Some([lost, of]) = check.lost {
        return Some(format!(
            "{lost} of the last {of} check probes were lost, in no queue that we can read."
        ));
    }
    let sentence = match (check.other_path, check.pending) {
        (true, _) => "This class takes another path than the probes; set --probe-dscp to it.",
        (_, true) => "Check probes are late, so there may be a queue that we cannot read.",
        _ => return None,
    };
    Some(sentence.to_owned())
}
