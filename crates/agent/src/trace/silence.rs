//! Why a trace has had no reply.

use std::io;

use falcon_proto::source::{Rejection, ReversePath};
use falcon_proto::traceroute::{End, Router, find_loop};

use super::Tracer;
use super::listing::Listing;

impl Tracer {
    /// One sentence on why nothing has been answered, and what to do about it.
    pub fn explain_silence(&self) -> String {
        let destination = self.config.destination.ip().to_canonical();
        let port = self.config.destination.port();
        let own = self.routing.local().ip().to_canonical();
        let responder = format!("`falcon responder --allow {own}`");
        let segments: Vec<_> = self.config.segments.iter().map(ToString::to_string).collect();
        let (through, served) = if segments.is_empty() {
            (String::new(), "")
        } else {
            let served = "each of --segments is routed and served, that ";
            (format!(" through {}", segments.join(",")), served)
        };
        let at_hop = self.name_the_hop(&responder);
        let refuser = self.listing.as_ref().and_then(Listing::refuser).map(|address| {
            let router = self.routers().into_iter().find(|it| it.address == Some(address));
            router.map_or(address.to_canonical().to_string(), |it| name(&it))
        });
        match &self.last_error {
            _ if self.rejection == Some(Rejection::Unsealed) => format!(
                "the replies from {destination} have no seal; give --keys to its responder and to every node on the way"
            ),
            _ if self.rejection == Some(Rejection::UnknownKey) => format!(
                "the replies from {destination} are sealed with a key that --keys lacks; add its responder's first key"
            ),
            _ if self.rejection == Some(Rejection::BadSeal) => format!(
                "the seals of the replies from {destination} are broken; check that all hold the same keys, and \
                 whether a node logs `unknown_key`, or else something on the way changes them"
            ),
            _ if self.rejection == Some(Rejection::NotAwaited) => format!(
                "the replies from {destination} take longer than {:?}; raise --timeout, or give the probes a priority class",
                self.config.source.timeout
            ),
            _ if refuser.is_some() => format!(
                "no reply from {destination}: a firewall at {} rejects the probes; let UDP port {port} through there",
                refuser.unwrap_or_default()
            ),
            Some(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                format!(
                    "no responder listens on UDP port {port} of {destination}; start {responder} there, or if it is a host behind a node, give that node --answer {own}"
                )
            }
            _ if at_hop.is_some() => at_hop.unwrap_or_default(),
            Some(error) => format!(
                "probes do not reach {destination}{through} ({error}); check the routes and filters on the way"
            ),
            None if self.config.reverse_path != ReversePath::RecordedIds => format!(
                "no reply from {destination}{through}; check that {served}{responder} runs there, and whether it logs \
                 `bad_sid` for a SID that it does not know, or `bad_path` for a list that misses a router"
            ),
            None if self.config.source.is_reverse => format!(
                "no probe has come back from {destination}; check that {responder} of this release runs there, and \
                 that firewalls pass UDP to and from port {port}"
            ),
            None => format!(
                "no reply from {destination}{through}; check that {served}{responder} runs there, that firewalls \
                 pass UDP to and from port {port}, and that any router without FALCON passes Hop-by-Hop headers"
            ),
        }
    }

    /// Where probes end, as far as ICMP shows that.
    fn name_the_hop(&self, responder: &str) -> Option<String> {
        let destination = self.config.destination.ip().to_canonical();
        let port = self.config.destination.port();
        let routers = self.routers();
        let last = routers.iter().rfind(|router| router.address.is_some())?;
        let own = self.routing.local().ip().to_canonical();
        let firewall = format!("a firewall that drops UDP port {port}");
        let reached =
            routers.iter().rfind(|it| it.has_seen_probes && it.end != Some(End::Destination));
        let beyond = reached.map_or(0, |router| router.distance);
        // The last router to answer shows only that pings come to it.
        let is_passed = last.distance > beyond + 1;
        let addresses: Vec<_> = routers.iter().map(|router| router.address).collect();
        let circle = find_loop(&addresses);
        let place = reached.map_or("this host".to_owned(), name);
        let cause = match last.end {
            _ if self.config.reverse_path != ReversePath::RecordedIds => return None,
            Some(End::Unreachable) => format!("{} says that it is unreachable", name(last)),
            Some(End::Prohibited) => {
                format!("a firewall at {} refuses all traffic to it", name(last))
            }
            None if circle.is_some() => {
                let [first, again] = circle?.map(|at| &routers[at]);
                format!("routes loop from hop {} back to {}", again.distance - 1, name(first))
            }
            _ if is_passed => {
                let others = if destination.is_ipv4() { "" } else { " or Hop-by-Hop headers" };
                format!(
                    "probes get no further than {place}, though pings do. The likely cause there is {firewall}{others}, \
                     or the domain's boundary, which answers only hosts behind it, and only with --answer {own}"
                )
            }
            Some(End::Destination) => format!(
                "it answers pings, and probes get as far as {place}. The likely cause is {firewall} from there on or \
                 on the way back, unless no {responder} runs at the destination"
            ),
            None => format!(
                "the path ends after {}, for pings too. The likely cause is a firewall or a dead link beyond that",
                name(last)
            ),
        };
        Some(format!("no reply from {destination}: {cause}"))
    }
}

fn name(router: &Router) -> String {
    let address = router.address.map(|address| format!(" ({})", address.to_canonical()));
    format!("hop {}{}", router.distance, address.unwrap_or_default())
}
