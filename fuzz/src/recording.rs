//! Recordings, through all that shows one.

use falcon_view::recording::Parser;
use falcon_view::screen::View;
use falcon_view::{Keep, Session, report, summary, text};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use crate::Feed;

/// No text of a file reaches a terminal as a control character, or a page as a script.
pub(crate) fn start() -> Feed {
    Box::new(|bytes| {
        let Ok((mut parser, run)) = Parser::open(bytes, "recording") else { return false };
        let mut session = Session::new(run, Keep::Whole);
        let is_whole = loop {
            match parser.next_sample() {
                Ok(Some(sample)) => session.add(sample),
                end => break end.is_ok(),
            }
        };
        for shown in [text::of, summary::table, summary::markdown, summary::csv] {
            assert!(shown(&session).chars().all(|c| c == '\n' || c == '\r' || !c.is_control()));
        }
        assert!(!report::page(&session, false).html().contains("<script"));
        View::new(&session, true).draw(&session, &mut Buffer::empty(Rect::new(0, 0, 100, 30)));
        is_whole
    })
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let released = include_str!("../../crates/view/tests/view/version-1.jsonl");
    let with_every_field = r#"{"format":"falcon-trace","version":1,"started_unix_ms":1800000000000,"interval_ns":10000000,"timeout_ns":2000000000,"utc_offset_s":3600,"asks_for_talkers":true,"targets":[{"name":"<script>","address":"192.0.2.6","dscp":0},{"name":null,"address":"192.0.2.6","dscp":0,"reverse":true}]}
{"time_ns":5,"target":0,"seq":1,"limited":true,"routers":[{"distance":1,"address":"192.0.2.1","answered":3,"lost":1,"rtt_ns":900,"mean_rtt_ns":800,"worst_rtt_ns":990},{"distance":2,"silent":true,"end":"prohibited"}]}
{"time_ns":10000000,"target":0,"seq":2,"answer":{"rtt_ns":90000000,"baseline_ns":20000000,"queuing_ns":30000000,"routers":3,"unobserved":2,"partial":true,"check":{"total_ns":70000000,"explained":false,"unexplained_ns":40000000,"stretch":{"from":1,"to":3},"standing":{"from":1},"at_most_ns":9,"lost":[1,4]},"hops":[{"distance":1,"node":{"id":1,"name":"r1"},"egress":{"id":4},"address":"192.0.2.1","bottleneck":true,"root":"queue","queue":{"bytes":9000,"delay_ns":30000000,"congested":true,"drops_per_second":12,"marks_per_second":3,"link_bytes":99000},"talkers":[{"protocol":6,"source":"192.0.2.9","source_port":1,"destination":"192.0.2.6","destination_port":443,"permille":700}]}]}}
{"time_ns":20000000,"target":1,"seq":1,"answer":{"rtt_ns":1,"baseline_ns":1,"routers":2,"reverse":true,"path_changed":true,"aggregate":{"queue":{"bytes":5},"bottleneck":{"id":2},"longest_ns":7,"tightest":{"id":1}}}}
"#;
    [released, with_every_field].map(Vec::from).into()
}
