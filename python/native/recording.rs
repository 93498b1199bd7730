//! The recordings of `falcon trace`, as tables.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use falcon_view::recording::Parser;
use falcon_view::sample::{Hop, Label, Reply, Run};
use pyo3::prelude::*;

use crate::error::invalid;
use crate::table::{Column, Rows, Table, columns};

/// Which probe a row is of.
#[derive(Clone, Copy)]
struct Probe {
    time_ns: u64,
    target: usize,
    seq: u32,
}

/// Gives its first line as JSON, its probes, their hops, and a warning if it is cut off.
#[pyfunction]
pub(crate) fn read_recording(
    py: Python<'_>,
    path: PathBuf,
) -> PyResult<(String, Table, Table, Option<String>)> {
    let name = path.display().to_string();
    let file =
        File::open(&path).map_err(|cause| invalid(format!("cannot read {name}: {cause}")))?;
    let (mut parser, run) = Parser::open(BufReader::new(file), &name).map_err(invalid)?;
    let mut probes = Rows::new(|rows: &[(Probe, Option<Reply>)]| probe_columns(&run, rows));
    let mut hops = Rows::new(|rows: &[(Probe, Hop)]| hop_columns(&run, rows));
    while let Some(mut sample) = parser.next_sample().map_err(invalid)? {
        let probe = Probe { time_ns: sample.time_ns, target: sample.target, seq: sample.seq };
        for hop in sample.reply.iter_mut().flat_map(|reply| std::mem::take(&mut reply.hops)) {
            hops.push((probe, hop));
        }
        probes.push((probe, sample.reply));
        py.check_signals().and(probes.check_len()).and(hops.check_len())?;
    }
    let header = serde_json::to_string(&run).map_err(invalid)?;
    Ok((header, probes.finish(), hops.finish(), parser.warning()))
}

fn shared_columns<T>(run: &Run, rows: &[(Probe, T)]) -> Vec<Column> {
    let addresses: Vec<_> = run.targets.iter().map(|target| target.address.to_string()).collect();
    columns! { (probe, _) in rows;
        "time_ns": int = Some(probe.time_ns),
        "target": int = Some(probe.target),
        "destination": text = Some(&addresses[probe.target]),
        "direction": text = Some(run.targets[probe.target].direction()),
        "seq": int = Some(probe.seq),
    }
}

fn probe_columns(run: &Run, rows: &[(Probe, Option<Reply>)]) -> Vec<Column> {
    let own = columns! { (probe, reply) in rows;
        "dscp": int = reply.as_ref().map(|it| it.dscp).or(run.targets[probe.target].dscp),
        "answered": boolean = Some(reply.is_some()),
        "rtt_ns": int = reply.as_ref().map(|it| it.rtt_ns),
        "baseline_ns": int = reply.as_ref().map(|it| it.baseline_ns),
        "path_queue_delay_ns": int = reply.as_ref().and_then(Reply::total_ns),
        "unexplained_ns": int = reply.as_ref().and_then(|it| it.check.as_ref()?.unexplained_ns),
        "unobserved": int = reply.as_ref().map(|it| it.unobserved),
        "path_changed": boolean = reply.as_ref().map(|it| it.path_changed),
    };
    [shared_columns(run, rows), own].concat()
}

fn hop_columns(run: &Run, rows: &[(Probe, Hop)]) -> Vec<Column> {
    let name = |label: &Label| label.name.as_ref().map(ToString::to_string);
    let own = columns! { (_, hop) in rows;
        "distance": int = Some(hop.distance),
        "node": int = hop.node.id,
        "name": text = name(&hop.node),
        "egress": int = hop.egress.id,
        "egress_name": text = name(&hop.egress),
        "queue_bytes": int = hop.queue.bytes,
        "delay_ns": int = hop.queue.delay_ns,
        "utilization": float = hop.queue.utilization,
        "capacity_bps": int = hop.queue.capacity_bps,
        "drops_per_second": int = hop.queue.drops_per_second,
        "marks_per_second": int = hop.queue.marks_per_second,
        "link_queue_bytes": int = hop.queue.link_bytes,
        "bottleneck": boolean = Some(hop.bottleneck),
    };
    [shared_columns(run, rows), own].concat()
}
