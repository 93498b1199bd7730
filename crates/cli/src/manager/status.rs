//! `falcon manager status`

use std::io::{self, Write};
use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use falcon_config::{Rate, Size, Span};
use falcon_host::{MAX_LEFT_OUT, MacroflowStatus, Manager, StreamStatus};

#[derive(Debug, Clone, clap::Args)]
pub(super) struct Arguments {
    /// The manager's socket (by default `@falcon/manager`)
    #[arg(long, value_name = "SOCKET")]
    socket: Option<String>,

    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let address = super::address(arguments.socket.as_deref());
    let macroflows = Manager::status(&address)?;
    let left_out = Manager::left_out(&address)?;
    let is_cut = macroflows.iter().map(|macroflow| 1 + macroflow.streams.len()).sum::<usize>()
        == MacroflowStatus::MAX_LISTED;
    let mut out = io::stdout().lock();
    if arguments.json {
        let status = serde_json::json!({
            "version": 1,
            "cut": is_cut,
            "macroflows": macroflows,
            "left_out": {
                "peers": Vec::from_iter(left_out.iter().map(Ipv6Addr::to_canonical)),
                "cut": left_out.len() == MAX_LEFT_OUT,
                "fix": (!left_out.is_empty()).then_some(HOW_TO_ADD),
            },
        });
        return Ok(writeln!(out, "{status}")?);
    }
    if macroflows.is_empty() {
        writeln!(out, "The manager has no macroflows.")?;
    }
    for (index, macroflow) in macroflows.iter().enumerate() {
        write!(out, "{}", if index > 0 { "\n" } else { "" })?;
        describe(&mut out, macroflow)?;
    }
    if is_cut {
        writeln!(out, "\nThe listing ends at its limit; there may be more macroflows.")?;
    }
    Ok(describe_left_out(&mut out, &left_out)?)
}

fn describe_left_out(out: &mut impl Write, peers: &[Ipv6Addr]) -> io::Result<()> {
    if peers.is_empty() {
        return Ok(());
    }
    writeln!(out, "\nThese peers are outside --probe, so `falcon` is its fallback towards them:")?;
    for peer in peers.iter().take(PEERS_SHOWN) {
        writeln!(out, "  {}", peer.to_canonical())?;
    }
    if peers.len() > PEERS_SHOWN {
        let at_least = if peers.len() == MAX_LEFT_OUT { "at least " } else { "" };
        writeln!(out, "  and {at_least}{} more; see --json", peers.len() - PEERS_SHOWN)?;
    }
    writeln!(out, "{HOW_TO_ADD}")
}

fn describe(out: &mut impl Write, macroflow: &MacroflowStatus) -> io::Result<()> {
    let MacroflowStatus { id, destination, dscp, user, .. } = macroflow;
    let controller = macroflow.controller.escape_debug();
    let regime = (macroflow.regime.as_ref().filter(|_| macroflow.controller == "falcon"))
        .map_or(String::new(), |regime| format!(", {}", regime.escape_debug()));
    writeln!(
        out,
        "Macroflow {id} to {destination}, DSCP {dscp}, user {user}, {controller}{regime}"
    )?;
    let path = match macroflow.rate_bps.zip(macroflow.srtt_us) {
        Some((rate, srtt)) => format!("{} over {}", Rate(rate), Span(Duration::from_micros(srtt))),
        None => "No RTT yet".to_owned(),
    };
    let outstanding = Size(macroflow.outstanding_bytes);
    let window = Size(macroflow.window_bytes);
    let limit = macroflow.limit.escape_debug();
    writeln!(out, "  {path}; {outstanding} of {window} outstanding; limit: {limit}")?;
    if !macroflow.streams.is_empty() {
        writeln!(out, "{STREAM_HEADING}")?;
    }
    for stream in &macroflow.streams {
        let StreamStatus { id, pid, weight, priority, share, .. } = stream;
        write!(out, "  {id:>10} {pid:>7} {weight:>6} {priority:>4} {:>4.0}%", 100.0 * share)?;
        let [outstanding, sent, clamped] =
            [stream.outstanding_bytes, stream.sent_bytes, stream.clamped_bytes].map(Size);
        let limit = stream.limit.escape_debug().to_string();
        let address = stream.destination.unwrap_or(*destination);
        let to = match stream.ports {
            Some([from, to]) => format!("{} from port {from}", SocketAddr::new(address, to)),
            None => address.to_string(),
        };
        writeln!(out, " {outstanding:>11} {sent:>8} {clamped:>8}  {limit:<11}  {to}")?;
    }
    match (macroflow.stream_count as usize).saturating_sub(macroflow.streams.len()) {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more streams"),
    }
}

const STREAM_HEADING: &str =
    "      STREAM     PID WEIGHT PRIO SHARE OUTSTANDING     SENT  CLAMPED  LIMIT        TO";
const PEERS_SHOWN: usize = 20;
const HOW_TO_ADD: &str = "Add the prefixes of those in your domain, as in --probe private,on-link,PREFIX, or to `probe` in the manager's file.";
