//! Turns the arguments of `falcon perf` into a test.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use anyhow::{Context, anyhow, bail, ensure};
use falcon_host::udp::{self, Answering, Receiver, Sender};
use falcon_host::{Config, Manager, Policy, StreamOptions};
use falcon_perf::Limit;
use falcon_runtime::Stop;

use super::{Arguments, table};
use crate::values::{at_most, untyped};

pub(super) async fn client(destination: &str, arguments: &Arguments) -> anyhow::Result<()> {
    let address = resolve(destination)?;
    let port = arguments.port.get();
    let manager = manager(arguments)?;
    let mut senders = Vec::new();
    for &weight in arguments.weights.iter().cycle().take(arguments.streams.into()) {
        let options = options(address, weight, arguments)?;
        senders.push(match arguments.in_band {
            Some(sampling) => {
                let mut in_band = udp::InBand::new(sampling.0);
                in_band.namespace = arguments.namespace.map_or(in_band.namespace, |id| id.0);
                in_band.keys = crate::daemon::read_keys(arguments.keys.as_deref())?;
                Sender::connect_in_band(&manager, &options, port, in_band).await?
            }
            None => Sender::connect(&manager, &options, port).await?,
        });
    }
    let stop = Stop::on_interrupt()?;
    if !arguments.json {
        let whose = if manager.is_shared() { "the host's" } else { "an embedded" };
        writeln!(io::stdout(), "Sending to {address}, port {port}, with {whose} manager")?;
        writeln!(io::stdout(), "{}", table::HEADING)?;
    }
    let limit = arguments.bytes.map_or(Limit::Time(arguments.time.0), |size| Limit::Bytes(size.0));
    let print = |report: &_| table::print(report, arguments.json);
    let server = SocketAddr::new(address, port);
    let interval = arguments.interval.0;
    let summary =
        falcon_perf::send(&manager, server, senders, limit, interval, &stop, print).await?;
    if !arguments.json {
        writeln!(io::stdout(), "In all:")?;
    }
    Ok(print(&summary)?)
}

pub(super) async fn server(arguments: &Arguments) -> anyhow::Result<()> {
    let port = arguments.port.get();
    let bound = match arguments.bind {
        Some(address) => Receiver::bind(SocketAddr::new(address, port)),
        // A host may have no IPv6 at all.
        None => Receiver::bind((Ipv6Addr::UNSPECIFIED, port).into())
            .or_else(|_| Receiver::bind((Ipv4Addr::UNSPECIFIED, port).into())),
    };
    let mut receiver = bound.map_err(|error| {
        anyhow!("cannot listen on UDP port {port} ({error}); choose another --port or --bind")
    })?;
    if !arguments.allow.is_empty() {
        at_most("allow", arguments.allow.len(), 1024, "prefixes")?;
        let mut settings = Answering::new(untyped(&arguments.allow));
        settings.keys = crate::daemon::read_keys(arguments.keys.as_deref())?;
        settings.namespace = arguments.namespace.map_or(settings.namespace, |id| id.0);
        settings.block = arguments.block.map_or(settings.block, |block| block.0);
        receiver.answer_probes(settings).context("cannot answer probes")?;
    }
    let stop = Stop::on_interrupt()?;
    eprintln!("Listening on {}.", receiver.local_addr()?);
    let print = |received| table::print_received(received, arguments.json);
    Ok(falcon_perf::receive(receiver, arguments.interval.0, &stop, print).await?)
}

fn resolve(destination: &str) -> anyhow::Result<IpAddr> {
    let host = destination.trim_start_matches('[').trim_end_matches(']');
    let found = (host, 0).to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    let Some(address) = found.map(|found| found.ip()) else {
        let host = host.escape_debug();
        bail!("`{host}` is neither an address nor a known host name; check its spelling");
    };
    ensure!(
        !address.is_multicast() && !address.is_unspecified(),
        "{address} is not one host's address; give the server's"
    );
    Ok(address)
}

fn manager(arguments: &Arguments) -> Result<Manager, falcon_host::Error> {
    let address = crate::manager::address(arguments.manager.as_deref());
    // Only an embedded manager takes in-band readings.
    let is_embedded =
        arguments.embedded || (arguments.in_band.is_some() && arguments.manager.is_none());
    match (!is_embedded).then(|| Manager::connect(&address)) {
        Some(connected) if connected.is_ok() || arguments.manager.is_some() => connected,
        _ => Manager::embedded(Config::default()),
    }
}

fn options(to: IpAddr, weight: u32, arguments: &Arguments) -> anyhow::Result<StreamOptions> {
    let mut options = StreamOptions::to(to);
    options.dscp = arguments.dscp.0;
    options.controller = arguments.cc.clone();
    options.policy = Policy::new(weight, arguments.priority)?;
    options.mtu =
        arguments.length.map(|length| u32::from(length) + (udp::OVERHEAD - udp::HEADER_LEN) as u32);
    Ok(options)
}
