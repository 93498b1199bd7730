//! The calls about a stream's path.

use std::time::Duration;

use falcon_host::{Flow, HopReport, PathReport, Protocol};

use crate::boundary::guard;
use crate::registry::with_stream;

const MAX_HOPS: usize = 32;

#[repr(C)]
struct Path {
    age_us: i64,
    baseline_rtt_us: i64,
    queue_delay_us: i64,
    bottleneck: i32,
    unobserved_hops: u16,
    hop_count: u16,
    hops: [Hop; MAX_HOPS],
}

#[repr(C)]
struct Hop {
    node: u32,
    ingress: u16,
    egress: u16,
    queue_bytes: i64,
    queue_delay_us: i64,
    capacity: i64,
    headroom_bytes: i64,
    utilization: f64,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cm_query_path(id: i32, path: *mut Path) -> i32 {
    guard(|| {
        if path.is_null() {
            return Err("path is NULL".into());
        }
        let report = with_stream(id, |entry| Ok(entry.stream.query_path()))?;
        // SAFETY: it is not NULL, and the caller passes a pointer to this type.
        unsafe { path.write(Path::of(report.as_ref())) };
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cm_setflow(id: i32, protocol: i32, from: u16, to: u16, label: i32) -> i32 {
    guard(|| {
        let protocol = match protocol {
            libc::IPPROTO_UDP => Protocol::Udp,
            libc::IPPROTO_TCP => Protocol::Tcp,
            _ => return Err("the protocol must be IPPROTO_UDP or IPPROTO_TCP".into()),
        };
        let mut flow = Flow::new(protocol, [from, to]);
        flow.label = (label != -1).then_some(label as u32);
        with_stream(id, |entry| Ok(entry.stream.set_flow(flow).map(|()| 0)?))
    })
}

impl Path {
    fn of(report: Option<&PathReport>) -> Self {
        let hops = report.map_or(&[][..], |report| &report.hops);
        Self {
            age_us: micros(report.map(|report| report.age)),
            baseline_rtt_us: micros(report.map(|report| report.baseline_rtt)),
            queue_delay_us: micros(report.and_then(|report| report.queue_delay)),
            bottleneck: (report.and_then(|report| report.bottleneck))
                .filter(|&index| index < MAX_HOPS)
                .map_or(-1, |index| index as i32),
            unobserved_hops: report.map_or(0, |report| report.unobserved_hops.into()),
            hop_count: hops.len().min(MAX_HOPS) as u16,
            hops: std::array::from_fn(|index| Hop::of(hops.get(index))),
        }
    }
}

impl Hop {
    fn of(hop: Option<&HopReport>) -> Self {
        Self {
            node: hop.map_or(0, |hop| hop.node.into()),
            ingress: hop.map_or(0, |hop| hop.ingress),
            egress: hop.map_or(0, |hop| hop.egress),
            queue_bytes: hop.and_then(|hop| hop.queue_bytes).map_or(-1, i64::from),
            queue_delay_us: micros(hop.and_then(|hop| hop.queue_delay)),
            capacity: hop.and_then(|hop| hop.capacity_bps).map_or(-1, |rate| rate as i64),
            headroom_bytes: hop.and_then(|hop| hop.headroom_bytes).map_or(-1, i64::from),
            utilization: hop.and_then(|hop| hop.utilization).map_or(-1.0, f64::from),
        }
    }
}

fn micros(span: Option<Duration>) -> i64 {
    span.map_or(-1, |span| span.as_micros() as i64)
}
