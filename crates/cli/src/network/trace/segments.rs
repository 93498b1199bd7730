//! The flags of `falcon trace` that choose the segment lists of probes and replies.

use std::net::Ipv6Addr;

use anyhow::ensure;
use falcon_agent::trace;
use falcon_proto::source::ReversePath;
use falcon_wire::header::MAX_HOPS;
use falcon_wire::header::extension::MAX_SUPPLIED;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Segment lists")]
pub(super) struct Arguments {
    /// Steer the probes through these segments, as the monitored traffic is
    #[arg(long, value_name = "SID[,SID]", value_delimiter = ',', conflicts_with_all = ["follow", "all_paths"])]
    segments: Vec<Ipv6Addr>,

    /// Record nothing: the responder turns --segments round, which has an End.X SID of every router
    #[arg(long, requires = "segments", group = "reverse_path")]
    derive_return: bool,

    /// Record nothing: replies come back by these SIDs, one for every router and the last router's
    /// first
    #[arg(long, value_name = "SID[,SID]", value_delimiter = ',', group = "reverse_path", conflicts_with_all = ["follow", "all_paths"])]
    return_segments: Vec<Ipv6Addr>,

    /// Have each node record its SID, so that the responder need not know its block
    #[arg(long, group = "reverse_path")]
    record_sids: bool,
}

impl Arguments {
    pub(super) fn apply(&self, config: &mut trace::Config) -> anyhow::Result<()> {
        let lists = [
            ("--segments", &self.segments, MAX_HOPS),
            ("--return-segments", &self.return_segments, MAX_SUPPLIED),
        ];
        for (flag, list, max) in lists {
            let len = list.len();
            ensure!(len <= max, "{flag} has {len} addresses, but takes at most {max}");
            for sid in list {
                ensure!(
                    !sid.is_multicast() && !sid.is_unspecified() && !sid.is_unicast_link_local(),
                    "{sid} cannot be a segment; give {flag} routable unicast addresses"
                );
            }
        }
        let has_lists = !self.segments.is_empty() || !self.return_segments.is_empty();
        ensure!(
            !(has_lists || self.derive_return || self.record_sids)
                || config.destination.ip().to_ipv4_mapped().is_none(),
            "segment lists, --derive-return and --record-sids need IPv6; give the destination's IPv6 address"
        );
        config.segments.clone_from(&self.segments);
        config.reverse_path = if self.derive_return {
            ReversePath::Derived
        } else if self.record_sids {
            ReversePath::RecordedSids
        } else if self.return_segments.is_empty() {
            ReversePath::RecordedIds
        } else {
            ReversePath::Supplied(self.return_segments.clone())
        };
        Ok(())
    }
}
