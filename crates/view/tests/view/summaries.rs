//! The text of a pipe, and `--report` in each format.

use falcon_view::{summary, text};
use insta::assert_snapshot;

use crate::samples::{MS, answer, backpressure, run, session, several, single};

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
    let idle = answer(&[("leaf1", 0), ("spine", 0), ("leaf2", 0)]);
    let table =
        summary::table(&single(100, |tick| if tick < 25 { backpressure() } else { idle.clone() }));
    assert!(
        table.ends_with(
            "Backpressure showed in 25% of the answers; the last came from leaf2 eth2 and held up leaf1, spine.\n\
             Up to 42 ms of queuing at spine eth2, class AF11; 10.5 ms on average.\n"
        ),
        "{table}"
    );
}

fn named(name: &str) -> falcon_view::Session {
    session(run(&[(name, 0)]), 1, |_, _| Some(answer(&[(name, MS)])))
}

#[test]
fn a_name_is_no_formula_and_stays_in_its_field() {
    for (name, field) in [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("a;=1", "a;'=1"),
        ("\t=1\r\n", r"\u{9}=1\u{d}\u{a}"),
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
    let escaped = r"\<b>\|\[a\](http\://b)\`\*\_\\\&www\.c\\u{a}\#";
    assert_eq!(markdown.matches(escaped).count(), 3, "{markdown}");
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
