//! Why a trace has had no reply.

use std::io;

use falcon_proto::source::{Rejection, ReversePath};

use super::Tracer;

impl Tracer {
    /// One sentence on why nothing has been answered, and what to do about it.
    pub fn explain_silence(&self) -> String {
        let destination = self.config.destination.ip();
        let port = self.config.destination.port();
        let own = *self.routing.local().ip();
        let responder = format!("`falcon responder --allow {own}/128`");
        let segments: Vec<_> = self.config.segments.iter().map(ToString::to_string).collect();
        let (through, served) = if segments.is_empty() {
            (String::new(), "")
        } else {
            let served = "each of --segments is routed and served, that ";
            (format!(" through {}", segments.join(",")), served)
        };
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
            Some(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                format!(
                    "no responder listens on UDP port {port} of {destination}; start {responder} there"
                )
            }
            Some(error) => format!(
                "probes do not reach {destination}{through} ({error}); check the routes and filters on the way"
            ),
            None if self.config.reverse_path != ReversePath::RecordedIds => format!(
                "no reply from {destination}{through}; check that {served}{responder} runs there, and whether it logs \
                 `bad_sid` for a SID that it does not know, or `bad_path` for a list that misses a router"
            ),
            None => format!(
                "no reply from {destination}{through}; check that {served}{responder} runs there, that firewalls \
                 pass UDP to and from port {port}, that any router without FALCON passes Hop-by-Hop headers, \
                 and that those, and any nodes that a \
                 long path leaves no room to record, have routes to the nodes' locators"
            ),
        }
    }
}
