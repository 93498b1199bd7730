//! `falcon perf`

mod run;
mod table;

use std::net::IpAddr;
use std::num::NonZeroU16;

use anyhow::Context;
use falcon_config::{Size, Span};
use falcon_proto::{Sampler, Sampling};
use falcon_wire::{Block, Dscp, Namespace};
use ipnet::Ipv6Net;

use crate::values::{Typed, spelling, wrong};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// An IPv4 or IPv6 address or a host name, where `falcon perf --server` runs
    #[arg(value_name = "DEST", required_unless_present = "server", conflicts_with = "server")]
    destination: Option<String>,

    /// Receive instead, until Ctrl-C
    #[arg(long, short)]
    server: bool,

    /// The server's address [default: all]
    #[arg(long, value_name = "ADDRESS", requires = "server")]
    bind: Option<IpAddr>,

    /// The server's UDP port
    #[arg(long, short, default_value = "31261")]
    port: NonZeroU16,

    /// How many streams to send, 1 to 256
    #[arg(long, short = 'P', default_value = "1", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    streams: u16,

    /// How long to send
    #[arg(long, short, default_value = "10s", value_name = "TIME")]
    time: Span,

    /// Send until this much has arrived on each stream, instead
    #[arg(long, value_name = "SIZE", conflicts_with = "time")]
    bytes: Option<Size>,

    /// The controller: aimd, bbr, cubic, or falcon, which needs `falcon manager` or --in-band [default: the manager's]
    #[arg(long, value_name = "NAME")]
    cc: Option<String>,

    /// The streams' weights, 1 to 255, repeated as needed
    #[arg(long, default_value = "1", value_name = "W[,W]", value_delimiter = ',')]
    weights: Vec<u32>,

    /// The streams' priority under the priority scheduler, 0 (first) to 7
    #[arg(long, default_value = "4", value_name = "P")]
    priority: u32,

    /// The bytes in each UDP datagram, with this tool's header of 16 [default: all that the path carries]
    #[arg(long, short, value_name = "BYTES", value_parser = clap::value_parser!(u16).range(40..=65_507))]
    length: Option<u16>,

    /// The class to send in
    #[arg(long, default_value = "0", value_name = "D")]
    dscp: Typed<Dscp>,

    /// Use the `falcon manager` on this socket, and fail without it [default: the host's, if it runs]
    #[arg(long, value_name = "SOCKET", num_args = 0..=1, require_equals = true, default_missing_value = "default")]
    manager: Option<String>,

    /// Use a manager of this process's own, even if the host's runs
    #[arg(long, conflicts_with = "manager")]
    embedded: bool,

    /// Probe with a sample of the data: once in a TIME or a SIZE, or N times an RTT. It needs IPv6
    /// and CAP_NET_RAW, and implies --embedded unless --manager is given
    #[arg(long, value_name = "TIME|SIZE|N/rtt", conflicts_with = "server")]
    in_band: Option<Typed<Sampling>>,

    /// Answer the in-band probes of these sources, which needs CAP_NET_RAW
    #[arg(
        long,
        value_name = "PREFIX[,PREFIX]",
        value_delimiter = ',',
        conflicts_with = "destination"
    )]
    allow: Vec<Typed<Ipv6Net>>,

    /// The domain's IOAM namespace, for in-band probes [default: 0x7A1C]
    #[arg(long, value_name = "ID")]
    namespace: Option<Typed<Namespace>>,

    /// The domain's keys, with which the replies to them are sealed
    #[arg(long, value_name = "FILE")]
    keys: Option<std::path::PathBuf>,

    /// The domain's SID block, for the replies to them [default: 5f00::/32]
    #[arg(long, value_name = "PREFIX", requires = "allow")]
    block: Option<Typed<Block>>,

    /// The time between reports, at least 10ms
    #[arg(long, short, default_value = "1s", value_name = "TIME")]
    interval: Span,

    /// Print one line of JSON for each interval, and one for the whole
    #[arg(long)]
    json: bool,
}

spelling!(Sampling, |text| {
    let count = match text.to_ascii_lowercase().as_str() {
        "rtt" => "1".parse().ok(),
        other => other.strip_suffix("/rtt").and_then(|count| count.trim().parse().ok()),
    };
    let time = text.parse().ok().filter(|Span(time)| *time >= Sampler::MIN_GAP);
    let size = text.parse().ok().filter(|_| text.ends_with(['B', 'b']));
    let bytes = size.and_then(|Size(bytes)| bytes.try_into().ok());
    let fix = "a time of at least 100us, a size such as 64KB, or a count such as 4/rtt";
    (count.map(Sampling::PerRoundTrip))
        .or(time.map(|Span(time)| Sampling::Time(time)))
        .or(bytes.map(Sampling::Bytes))
        .ok_or_else(|| wrong(text, "a sampling", fix))
});

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    anyhow::ensure!(
        arguments.interval.0.as_millis() >= 10,
        "--interval is {}, but must be at least 10 ms",
        arguments.interval
    );
    anyhow::ensure!(
        arguments.in_band.is_some()
            || !arguments.allow.is_empty()
            || (arguments.namespace.is_none() && arguments.keys.is_none()),
        "--namespace and --keys are for in-band probes; add --in-band or --allow, or give them to `falcon manager`"
    );
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    match &arguments.destination {
        Some(destination) => runtime.block_on(run::client(destination, arguments)),
        None => runtime.block_on(run::server(arguments)),
    }
}
