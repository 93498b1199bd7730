//! The summary as CSV: plain numbers in fixed units, and nothing where a value is unavailable.

use std::fmt::Display;

use falcon_config::csv_cell;

use crate::sample::Label;
use crate::{Kind, Name, Path, Row, Session, Trace};

/// A record for each row of each path, one for a target that was never answered, and one for each
/// router that was pinged.
pub fn csv(session: &Session) -> String {
    let mut records =
        vec![[COLUMNS, LAST_COLUMNS].join(",").split(',').map(str::to_owned).collect()];
    for trace in session.traces() {
        let mut add = |middle: Vec<String>, last: [String; 4]| {
            let mut record = [of_target(trace), middle].concat();
            record.resize(COLUMNS.split(',').count(), String::new());
            record.push(trace.target.direction().to_owned());
            records.push([record, last.into()].concat());
        };
        if trace.paths.is_empty() {
            add(Vec::new(), Default::default());
        }
        for path in trace.busiest_paths() {
            for row in path.rows() {
                let address = if let Kind::Node(hop) = row.kind { hop.address } else { None };
                add(
                    of_row(path, &row),
                    [field(address), String::new(), String::new(), String::new()],
                );
            }
        }
        for router in trace.routers.iter().filter(|_| trace.has_routers()) {
            let place = ["", "", "pinged", &router.distance.to_string(), "1"].map(str::to_owned);
            let [answered, lost] = [router.answered, router.lost].map(|count| count.to_string());
            add(
                place.into(),
                [field(router.address), answered, lost, microseconds(router.mean_rtt_ns)],
            );
        }
    }
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    for record in records {
        writer.write_record::<Vec<String>, _>(record).expect("writing into memory does not fail");
    }
    let bytes = writer.into_inner().expect("writing into memory does not fail");
    String::from_utf8_lossy(&bytes).into_owned()
}

fn of_target(trace: &Trace) -> Vec<String> {
    vec![
        text(trace.target.name.as_ref()),
        trace.target.address.to_string(),
        field(trace.dscp()),
        trace.answered.to_string(),
        trace.lost.to_string(),
        microseconds(trace.rtt.mean()),
    ]
}

fn of_row(path: &Path, row: &Row<'_>) -> Vec<String> {
    let nameless = Label::default();
    let (kind, hops) = match row.kind {
        Kind::Local(_) => ("local", None),
        Kind::Node(hop) => ("node", Some((hop.distance, 1))),
        Kind::Unobserved { first, last, .. } => ("unobserved", Some((first, last - first + 1))),
        Kind::Unread { stretch, .. } => {
            let first = stretch.from.unwrap_or(0);
            let last = stretch.to.map_or(path.latest.routers, |to| to.saturating_sub(1));
            ("unexplained", Some((first, last.saturating_sub(first.max(1) - 1))))
        }
        Kind::Whole => ("path", None),
    };
    let labels = match row.kind {
        Kind::Node(hop) => [&hop.node, &hop.ingress, &hop.egress],
        Kind::Local(name) => [&nameless, &nameless, &Label { id: None, name: Some(name.clone()) }],
        _ => [&nameless; 3],
    };
    let mut fields = vec![path.number.to_string(), path.replies.to_string(), kind.to_owned()];
    fields.extend([field(hops.map(|(first, _)| first)), field(hops.map(|(_, count)| count))]);
    fields.extend(labels.iter().flat_map(|label| [field(label.id), text(label.name.as_ref())]));
    if let Some(series) = row.series {
        let fraction = |share: f64| format!("{share:.4}");
        fields.push(field(series.deepest));
        fields.extend(series.delays.figures().map(microseconds));
        fields.push(field(series.mean_utilization.get().map(fraction)));
        fields.push(field(series.least_headroom));
        let share = |replies: u64| fraction(replies as f64 / path.replies as f64);
        fields.push(field(series.congested_replies().map(share)));
        fields.push(field(row.queue.capacity_bps));
        fields.extend([&series.drops, &series.marks].map(|it| field(it.get().map(fraction))));
        fields.push(field(series.deepest_link));
    }
    fields
}

fn field(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn microseconds(nanoseconds: Option<u64>) -> String {
    field(nanoseconds.map(|nanoseconds| nanoseconds as f64 / 1000.0))
}

fn text(name: Option<&Name>) -> String {
    csv_cell(&field(name)).into_owned()
}

const COLUMNS: &str = "destination,address,dscp,answered,lost,mean_rtt_us,path,path_answers,kind,\
    hop,routers,node,node_name,ingress,ingress_name,egress,egress_name,max_queue_bytes,last_delay_us,\
    mean_delay_us,p99_delay_us,max_delay_us,mean_utilization,min_headroom_bytes,congested_share,\
    capacity_bps,mean_drops_per_second,mean_marks_per_second,max_link_queue_bytes";
const LAST_COLUMNS: &str = "direction,hop_address,pings_answered,pings_lost,mean_ping_rtt_us";
