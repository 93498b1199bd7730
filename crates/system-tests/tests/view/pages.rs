//! The HTML reports, in a browser.

use std::fs;

use falcon_testkit::output_of;
use serde_json::json;

use crate::browser::{Browser, Visit};
use crate::{falcon, recorded};

/// It would show as a request, a message or an element if it became markup anywhere.
const MARKUP: &str = r#""></title></text></svg><img src=x><script>console.log(1)</script>"#;

#[test]
fn both_reports_open_without_a_message_or_a_request() {
    let here = recorded(MARKUP);
    output_of(&mut falcon(&here, "report run.jsonl"));
    output_of(&mut falcon(&here, "sim run --html sim.html"));
    let mut browser = Browser::start();

    fs::write(here.path().join("control.html"), format!("<!doctype html>{MARKUP}")).unwrap();
    let control = browser.visit(&here.path().join("control.html"));
    assert!(control.requests.len() == 1 && !control.messages.is_empty(), "{control:?}");

    for (page, least_figures) in [("sim.html", 5), ("run.html", 4)] {
        assert_eq!(browser.visit(&here.path().join(page)), Visit::default(), "{page}");
        let drawn =
            "[...document.querySelectorAll('figure > svg')].filter(it => it.getBBox().height > 99)";
        assert!(
            browser.evaluate(&format!("{drawn}.length")).as_u64() >= Some(least_figures),
            "{page}"
        );
        assert_eq!(browser.evaluate("document.querySelectorAll('img, script').length"), 0);
    }

    assert_eq!(browser.evaluate("document.title"), format!("Queues on the way to to-{MARKUP}"));
    assert_eq!(browser.evaluate("document.querySelectorAll('td')[1].textContent"), MARKUP);
    let cells =
        "[...document.querySelectorAll('rect > title')].map(it => it.textContent).slice(0, 3)";
    assert_eq!(
        browser.evaluate(cells),
        json!([
            format!("1: {MARKUP} eth2: up to 0, from 08:00:00.0 to 08:00:30.0"),
            format!("1: {MARKUP} eth2: up to 8 ms, from 08:00:30.0 to 08:01:00.2"),
            "These routers report nothing, from 08:00:00.0 to 08:01:00.2",
        ])
    );
}
