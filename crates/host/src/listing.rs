//! Builds the reply to a request for the status.

use crate::status::{Detail, MacroflowStatus, StreamStatus};
use crate::streams::Streams;

/// The macroflows of `user`, or of everybody.
pub(crate) fn list(
    all: &Streams,
    user: Option<u32>,
) -> impl Iterator<Item = (MacroflowStatus, Detail)> {
    let mut room = MacroflowStatus::MAX_LISTED;
    let macroflows = all.core.status(falcon_runtime::clock::now());
    let visible = macroflows.filter(move |it| user.is_none_or(|user| user == it.user));
    visible.map_while(move |macroflow| {
        room = room.checked_sub(1)?;
        let streams: Vec<_> = (macroflow.streams.iter().take(room))
            .map(|stream| StreamStatus {
                id: stream.id.0,
                pid: all.origin(stream.id).map_or(0, |origin| origin.pid),
                weight: stream.policy.weight(),
                priority: stream.policy.priority(),
                share: stream.share,
                outstanding_bytes: stream.outstanding,
                sent_bytes: stream.sent,
                clamped_bytes: stream.clamped,
                limit: stream.limit.name().to_owned(),
                destination: None,
                ports: None,
            })
            .collect();
        room -= streams.len();
        let ends = streams.iter().map(|stream| {
            let origin = all.origin(falcon_cm::StreamId(stream.id));
            (origin.map(|it| it.destination), origin.and_then(|it| Some(it.flow?.ports)))
        });
        let detail = Detail { regime: macroflow.regime.name().to_owned(), streams: ends.collect() };
        let status = MacroflowStatus {
            id: all.names.known(macroflow.id).unwrap_or(macroflow.id.0),
            destination: macroflow.destination,
            dscp: macroflow.dscp.value(),
            user: macroflow.user,
            controller: macroflow.controller,
            window_bytes: macroflow.window,
            outstanding_bytes: macroflow.outstanding,
            rate_bps: macroflow.estimate.map(|estimate| estimate.rate),
            srtt_us: macroflow.estimate.map(|estimate| estimate.srtt.as_micros() as u64),
            limit: macroflow.limit.name().to_owned(),
            stream_count: macroflow.streams.len() as u32,
            streams,
            regime: None,
        };
        Some((status, detail))
    })
}
