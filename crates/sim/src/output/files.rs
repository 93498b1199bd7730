//! The files that a run writes as it goes, so that none of them is held in memory.

use std::io::{self, BufWriter};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use falcon_config::csv_cell;
use falcon_output::{Finished, Kind, Output, Outputs};
use falcon_proto::{PathReport, Time};
use falcon_switch::Signal;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriter};
use serde::Serialize;

use super::Error;
use super::kinds::{self, FLOW_COLUMNS, REPORT_COLUMNS};
use crate::network::address;
use crate::observer::Completion;
use crate::{Observer, Port, Scenario};

/// An observer that writes files. A failed write stops the run, and [`Self::finish`] then says why.
///
/// No file changes before that call, so dropping this after a failed run keeps the earlier ones.
pub struct Files<'a> {
    scenario: &'a Scenario,
    outputs: Outputs,
    sinks: Sinks,
    progress: Option<&'a (dyn Fn(Time, f64) + Sync)>,
}

#[derive(Default)]
struct Sinks {
    fct: Option<Table>,
    pfc: Option<Table>,
    flows: Option<Table>,
    reports: Option<Table>,
    pcap: Option<(Port, Sink<PcapWriter<BufWriter<Output>>>)>,
    /// The first of any of them.
    error: Option<Error>,
}

struct Sink<W> {
    path: PathBuf,
    writer: W,
}

type Table = Sink<csv::Writer<Output>>;

impl<'a> Files<'a> {
    /// Writes nothing so far.
    pub fn new(scenario: &'a Scenario) -> Self {
        let mut outputs = Outputs::default();
        outputs.protect(scenario.files());
        Self { scenario, outputs, sinks: Sinks::default(), progress: None }
    }

    /// Passes [`Observer::on_progress`] on.
    pub fn report_progress(&mut self, to: &'a (dyn Fn(Time, f64) + Sync)) {
        self.progress = Some(to);
    }

    /// For further inputs and outputs of the run, so that no two share a file.
    pub fn outputs(&mut self) -> &mut Outputs {
        &mut self.outputs
    }

    /// A line for each completed flow, as the HPCC simulator writes it.
    pub fn add_fct(&mut self, path: &Path) -> Result<(), Error> {
        self.sinks.fct = Some(self.create_table(path, kinds::FCT, None)?);
        Ok(())
    }

    /// A line for each PFC frame that is received, as the HPCC simulator writes it.
    pub fn add_pfc(&mut self, path: &Path) -> Result<(), Error> {
        self.sinks.pfc = Some(self.create_table(path, kinds::PFC, None)?);
        Ok(())
    }

    /// A row for each completed flow.
    pub fn add_csv(&mut self, path: &Path) -> Result<(), Error> {
        self.sinks.flows = Some(self.create_table(path, kinds::FLOWS, Some(FLOW_COLUMNS))?);
        Ok(())
    }

    /// A row for each hop of each report that reaches a sender, with what the source makes of it.
    pub fn add_reports(&mut self, path: &Path) -> Result<(), Error> {
        self.sinks.reports = Some(self.create_table(path, kinds::REPORTS, Some(REPORT_COLUMNS))?);
        Ok(())
    }

    /// Every probe and reply that crosses a port's link, in either direction, in Ethernet frames.
    pub fn add_pcap(&mut self, port: Port, path: &Path) -> Result<(), Error> {
        let header =
            PcapHeader { ts_resolution: PcapTsResolution::NanoSecond, ..PcapHeader::default() };
        let start =
            |file| PcapWriter::with_header(BufWriter::new(file), header).map_err(io::Error::other);
        self.sinks.pcap = Some((port, self.create(path, kinds::CAPTURE, start)?));
        Ok(())
    }

    /// Puts all files in place, or gives the first error that any has had.
    pub fn finish(self) -> Result<(), Error> {
        falcon_output::commit(self.close()?)
    }

    /// Like [`Self::finish`], but leaves it to the caller to put the files in place.
    pub fn close(self) -> Result<Vec<Finished>, Error> {
        let Sinks { fct, pfc, flows, reports, pcap, error } = self.sinks;
        error.map_or(Ok(()), Err)?;
        let tables = ([fct, pfc, flows, reports].into_iter().flatten())
            .map(|sink| sink.close(|file| file.into_inner().map_err(|it| it.into_error())));
        let capture =
            pcap.map(|(_, sink)| sink.close(|file| Ok(file.into_inner().into_inner()?)));
        tables.chain(capture).collect()
    }

    fn create<W>(
        &mut self,
        path: &Path,
        kind: Kind,
        start: impl FnOnce(Output) -> io::Result<W>,
    ) -> Result<Sink<W>, Error> {
        let output = self.outputs.check(path, kind)?.open()?;
        let writer = start(output).map_err(|cause| Error::new(path, cause))?;
        Ok(Sink { path: path.to_owned(), writer })
    }

    /// CSV, or without `columns` one of the HPCC simulator's lists, which have blanks and no header.
    fn create_table(
        &mut self,
        path: &Path,
        kind: Kind,
        columns: Option<&str>,
    ) -> Result<Table, Error> {
        let mut builder = csv::WriterBuilder::new();
        builder.has_headers(false).delimiter(if columns.is_some() { b',' } else { b' ' });
        self.create(path, kind, |file| {
            let mut writer = builder.from_writer(file);
            columns.map_or(Ok(()), |columns| writer.write_record(columns.split(',')))?;
            Ok(writer)
        })
    }
}

impl Observer for Files<'_> {
    fn on_progress(&mut self, now: Time, done: f64) -> ControlFlow<()> {
        self.progress.inspect(|progress| progress(now, done));
        if self.sinks.error.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn on_flow(&mut self, flow: &Completion) {
        let [from, to] = [flow.from, flow.to].map(|node| self.scenario.network.node(node));
        let times = (flow.start.as_nanos(), flow.time.as_nanos(), flow.ideal.as_nanos());
        if let Some(sink) = &mut self.sinks.fct {
            let addresses = [from, to].map(|node| format!("{:08x}", address(node.number)));
            let ports = [flow.source_port, flow.destination_port];
            sink.add_row(&mut self.sinks.error, (addresses, ports, flow.size, times));
        }
        if let Some(sink) = &mut self.sinks.flows {
            let names = [from, to].map(|node| csv_cell(&node.name));
            let slowdown = format!("{:.4}", flow.slowdown());
            sink.add_row(&mut self.sinks.error, (flow.flow, names, flow.size, times, slowdown));
        }
    }

    fn on_report(&mut self, now: Time, flow: u64, report: &PathReport) {
        let Some(sink) = &mut self.sinks.reports else { return };
        for hop in &report.hops {
            let role = super::role(report, hop).unwrap_or_default();
            let port = self.scenario.egress_name(hop);
            let [delay, until] = [hop.queue_delay, hop.until_throttling]
                .map(|span| span.map(|span| span.as_nanos()));
            let which = (now.as_nanos(), flow, hop.hop.distance, csv_cell(&port));
            let reading = (hop.reading.depth, delay, hop.reading.headroom, until);
            sink.add_row(&mut self.sinks.error, (which, reading, role));
        }
    }

    fn on_throttle(&mut self, now: Time, port: Port, signal: Signal) {
        if let (Some(sink), Signal::Pause | Signal::Resume) = (&mut self.sinks.pfc, signal) {
            let network = &self.scenario.network;
            let [is_switch, is_pause] =
                [!network.is_host(port.node), signal == Signal::Pause].map(u8::from);
            let node = network.node(port.node).number;
            let row = (now.as_nanos(), node, is_switch, port.index + 1, is_pause);
            sink.add_row(&mut self.sinks.error, row);
        }
    }

    fn wants_probes(&self) -> bool {
        self.sinks.pcap.is_some()
    }

    fn on_probe(&mut self, now: Time, port: Port, packet: &[u8]) {
        let peer = self.scenario.peer(port);
        let tap = self.sinks.pcap.as_mut().filter(|(tapped, _)| [port, peer].contains(tapped));
        let Some((_, sink)) = tap else { return };
        let mac =
            |port: Port| [[2, 0], port.node.to_be_bytes(), (port.index + 1).to_be_bytes()].concat();
        let frame = [&mac(peer), &mac(port), &IPV6[..], packet].concat();
        sink.write(&mut self.sinks.error, |file| {
            let record = PcapPacket::new(now - Time::ZERO, frame.len() as u32, &frame);
            file.write_packet(&record.map_err(io::Error::other)?)
                .map(drop)
                .map_err(io::Error::other)
        });
    }
}

impl Table {
    /// Nested tuples are flattened.
    fn add_row(&mut self, error: &mut Option<Error>, row: impl Serialize) {
        self.write(error, |file| Ok(file.serialize(row)?));
    }
}

impl<W> Sink<W> {
    fn close(self, flush: impl FnOnce(W) -> io::Result<Output>) -> Result<Finished, Error> {
        flush(self.writer).map_err(|cause| Error::new(&self.path, cause))?.finish()
    }

    fn write(&mut self, error: &mut Option<Error>, write: impl FnOnce(&mut W) -> io::Result<()>) {
        if let Err(cause) = write(&mut self.writer) {
            error.get_or_insert(Error::new(&self.path, cause));
        }
    }
}

const IPV6: [u8; 2] = [0x86, 0xdd];
