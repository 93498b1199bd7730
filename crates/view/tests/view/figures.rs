//! What the probes add up to.

use std::collections::HashMap;

use falcon_view::sample::{Reply, Router, Sample};
use falcon_view::{History, Keep, Session, summary, text};

use crate::samples::{MS, reply, run, samples, single};

/// The first router's line of the CSV.
fn first_hop(session: &Session) -> HashMap<String, String> {
    let csv = summary::csv(session);
    csv::Reader::from_reader(csv.as_bytes()).deserialize().nth(1).unwrap().unwrap()
}

#[test]
fn last_mean_p99_and_worst_are_those_of_the_readings() {
    // 1 to 1000 ms, shuffled.
    let hop = first_hop(&single(1000, |tick| reply(&[("a", (tick * 7 % 1000 + 1) * MS)])));
    let figure = |name: &str| hop[&format!("{name}_delay_us")].parse::<f64>().unwrap();
    assert_eq!(["last", "mean", "max"].map(figure), [994_000.0, 500_500.0, 1_000_000.0]);
    assert!((990_000.0..999_900.0).contains(&figure("p99")), "{hop:?}");
    assert_eq!((&*hop["congested_share"], &*hop["max_queue_bytes"]), ("0.9990", "6250000"));
}

#[test]
fn an_unavailable_delay_is_not_zero() {
    let hop = first_hop(&single(2, |tick| {
        let mut reply = reply(&[("a", 4 * MS)]);
        reply.hops[0].queue.delay_ns.take_if(|_| tick == 1);
        reply
    }));
    assert_eq!((&*hop["last_delay_us"], &*hop["mean_delay_us"]), ("", "4000"));
}

#[test]
fn only_later_probes_make_readings_old_and_refused_ones_are_no_loss() {
    let mut session = single(10, |_| reply(&[("a", 0)]));
    let mut time_out = |seq, limited| {
        session.add(Sample { routers: None, time_ns: 0, target: 0, seq, limited, reply: None });
        text::of(&session)
    };
    assert!(!time_out(4, false).contains("old"));
    assert!(time_out(11, true).contains("has refused 1 more"));
    time_out(12, false);
    let text = time_out(13, false);
    assert!(text.contains("10 answered, 3 lost") && text.contains("The last 2 probes"), "{text}");
}

#[test]
fn an_outdated_answer_changes_no_figure() {
    let late = Reply { outdated: true, ..reply(&[("a", 9 * MS)]) };
    let session = single(2, |tick| if tick == 0 { reply(&[("a", 0)]) } else { late.clone() });
    let hop = first_hop(&session);
    assert_eq!((&*hop["answered"], &*hop["max_delay_us"]), ("2", "0"));
}

#[test]
fn a_whole_history_keeps_a_single_burst_in_its_place() {
    let run = run(&[("d", 0)]);
    let mut session = Session::new(run.clone(), Keep::Whole);
    let burst = |_, tick| Some(reply(&[("a", if tick == 1234 { 5 * MS } else { 0 })]));
    samples(&run, 20_000, burst).into_iter().for_each(|sample| session.add(sample));
    let slot = session.slot_ns();
    let rows = session.traces()[0].path().unwrap().rows();
    assert_eq!(slot, 640 * MS);
    let mut expected = vec![Some(0); 313];
    expected[12_340 / 640] = Some(5 * MS);
    expected.resize(History::SLOTS as usize, None);
    assert_eq!(rows[1].series.unwrap().delays.history.columns(0, slot, expected.len()), expected);
}

#[test]
fn the_paths_unused_for_longest_are_forgotten() {
    let session = single(2200, |tick| {
        let mut reply = reply(&[("a", 0)]);
        reply.hops[0].egress.id = Some((tick % 2 * tick) as u16);
        reply
    });
    let paths = session.traces()[0].busiest_paths();
    assert_eq!((paths.len(), paths[0].number, paths[1].number), (1024, 1, 79));
    assert!(text::of(&session).contains("forgotten for lack of room: 77."));
}

#[test]
fn a_page_draws_an_outage_when_its_probes_left_and_no_line_across_it() {
    let page = |outage: std::ops::Range<u64>| {
        let run = run(&[("d", 0)]);
        let mut all = samples(&run, 1000, |_, tick| {
            (!outage.contains(&tick)).then(|| reply(&[("a", 4 * MS)]))
        });
        all.iter_mut().filter(|it| it.reply.is_none()).for_each(|it| it.time_ns += run.timeout_ns);
        all.sort_by_key(|sample| sample.time_ns);
        let mut session = Session::new(run, Keep::Whole);
        all.into_iter().for_each(|sample| session.add(sample));
        falcon_view::report::page(&session, false).html()
    };
    let (whole, broken) = (page(0..0), page(300..500));
    let lines = |page: &str| page.matches("<polyline").count();
    // Queuing, utilization and the RTT each have a line that breaks.
    assert!(lines(&broken) >= lines(&whole) + 3, "{}, {}", lines(&broken), lines(&whole));
    assert!(broken.contains("from 08:00:03.00 to 08:00:05.00</title>"), "{broken}");
}

#[test]
fn a_queue_that_only_pings_meet_is_in_the_last_line_and_on_the_page() {
    let run = run(&[("d", 0)]);
    let mut session = Session::new(run.clone(), Keep::Whole);
    for mut sample in samples(&run, 1000, |_, _| Some(reply(&[("a", 0)]))) {
        let round = sample.seq / 100;
        let queue = if round == 6 { 80 } else { 0 };
        // The first router is slow to answer once, which delays nothing.
        let rtts = [if round == 2 { 300 } else { 1 }, 10 + queue, 12 + queue];
        let router = |(rtt, distance): (u64, u8)| Router {
            distance,
            address: Some([192, 0, 2, distance].into()),
            answered: round + 1,
            rtt_ns: Some(rtt * MS),
            ..Router::default()
        };
        sample.routers = Some(rtts.into_iter().zip(1..).map(router).collect());
        session.add(sample);
    }
    let page = falcon_view::report::page(&session, false);
    let worst = "hop 2 (192.0.2.2) added between 0 ms and 89 ms to pings, the most at 08:00:05; nothing answers pings beyond hop 3";
    assert!(page.notes[1].contains(worst), "{}", page.notes[1]);
    assert_eq!(page.charts.last().unwrap().lines.len(), 3);
}
