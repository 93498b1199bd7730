//! The text of a pipe, and `--report` in each format.

use falcon_view::sample::{Check, Reply, Stretch};
use falcon_view::{summary, text};
use insta::assert_snapshot;

use crate::samples::{
    MS, backpressure, dropping, reply, run, session, several, single, unexplained,
};

#[test]
fn each_format_has_every_target() {
    let session = several();
    assert_snapshot!("pipe", text::of(&session));
    assert_snapshot!("table", summary::table(&session));
    assert_snapshot!("csv", summary::csv(&session));
    assert_snapshot!("markdown", summary::markdown(&session));
}

#[test]
fn backpressure_that_has_passed_is_still_reported() {
    let idle = reply(&[("leaf1", 0), ("spine", 0), ("leaf2", 0)]);
    let table =
        summary::table(&single(100, |tick| if tick < 25 { backpressure() } else { idle.clone() }));
    assert!(
        table.ends_with(
            "Backpressure showed in 25% of the replies; the last came from leaf2 eth2 and held up leaf1, spine.\n\
             Up to 42 ms of queuing at spine eth2, class AF11; 10.5 ms on average.\n\n\
             Worst of the run: 42 ms of queuing at spine eth2, at 08:00:00.\n"
        ),
        "{table}"
    );
}

#[test]
fn nothing_says_no_queue_beside_drops_unexplained_delay_or_a_doubt() {
    let with = |check| Reply { check: Some(check), ..unexplained(0) };
    let stretch = Stretch { from: None, to: Some(3) };
    let standing =
        Check { standing: Some(stretch), at_most_ns: Some(130 * MS), ..Check::default() };
    for (reply, words) in [
        (dropping(), "1650 a second at edge1 eth2, class AF11."),
        (unexplained(400), "110 ms between edge1 and core "),
        (with(standing), "A queue of up to 130 ms may stand between this host and core;"),
        (with(Check { lost: Some([9, 16]), ..Check::default() }), "9 of the last 16 check probes"),
        (with(Check { other_path: true, ..Check::default() }), "takes another path"),
        (with(Check { pending: true, ..Check::default() }), "Check probes are late"),
    ] {
        let session = single(10, |_| reply.clone());
        for text in [text::of(&session), summary::table(&session)] {
            assert!(text.contains(words) && !text.contains("No queue"), "{text}");
        }
    }
}

#[test]
fn a_pipe_gets_marks_and_the_links_total_in_sentences() {
    let text = text::of(&single(1, |_| dropping()));
    assert!(text.contains("\nECN marks: 37 a second at core eth2, class AF11.\n"), "{text}");
    assert!(text.contains("together have 180 kB queued at core eth2.\n"), "{text}");
}

#[test]
fn unobserved_routers_are_cleared_only_by_a_check() {
    let unchecked = Reply { check: Some(Check::default()), ..unexplained(0) };
    let table = summary::table(&single(1, |_| unchecked.clone()));
    assert!(table.contains("No queue at any FALCON node; the other routers may have one.\n"));
    let path = table.lines().find(|line| line.contains(" path ")).unwrap();
    assert!(!path.contains("0 ms"), "{path}");
    let checked = summary::table(&single(1, unexplained));
    assert!(checked.contains("and check probes meet none elsewhere.\n"), "{checked}");
}

#[test]
fn a_summary_keeps_drops_and_unexplained_delay_that_have_passed() {
    let idle = reply(&[("edge1", 0), ("core", 0)]);
    let dropped = single(100, |tick| if tick < 25 { dropping() } else { idle.clone() });
    let waited = single(800, |tick| unexplained(799 - tick));
    let printed = [summary::table, summary::csv].map(|print| print(&dropped) + &print(&waited));
    assert_snapshot!("passed", printed.join("\n"));
}

fn named(name: &str) -> falcon_view::Session {
    session(run(&[(name, 0)]), 1, |_, _| Some(reply(&[(name, MS)])))
}

#[test]
fn a_name_is_no_formula_and_stays_in_its_field() {
    for (name, field) in [
        ("=1+1", "'=1+1"),
        ("+A1", "'+A1"),
        ("-1+A1", "'-1+A1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("a;=1", "a;'=1"),
        ("\t=1\r\n", r"\t=1\r\n"),
        ("a,\"b\"", "a,\"b\""),
        ("edge-1", "edge-1"),
    ] {
        let csv = summary::csv(&named(name));
        let node = csv::Reader::from_reader(csv.as_bytes()).records().nth(1).unwrap().unwrap();
        assert_eq!([&node[0], &node[12]], [field, field]);
    }
}

#[test]
fn a_name_is_no_markdown() {
    let markdown = summary::markdown(&named("<b>|[a](http://b)`*_\\&www.c\n#"));
    let escaped = r"\<b>\|\[a\](http\://b)\`\*\_\\\&www\.c\\n\#";
    assert_eq!(markdown.matches(escaped).count(), 4, "{markdown}");
}

#[test]
fn a_name_is_no_escape_sequence() {
    let session = named("\x1b[2J\u{9b}2J\r");
    for print in [text::of, summary::table, summary::csv, summary::markdown] {
        let text = print(&session);
        assert!(
            text.contains("2J") && text.chars().all(|c| c == '\n' || !c.is_control()),
            "{text:?}"
        );
    }
}
