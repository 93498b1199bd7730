//! Every test that `docs/conformance.md` names exists.

use std::fs;
use std::path::Path;

#[test]
fn each_row_names_tests_that_exist() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let page = fs::read_to_string(root.join("docs/conformance.md")).unwrap();
    let is_id = |cell: &str| cell.get(1..).is_some_and(|number| number.parse::<u8>().is_ok());
    let rows: Vec<Vec<_>> =
        page.lines().map(|line| line.split('|').map(str::trim).collect()).collect();
    let rows: Vec<_> = rows.iter().filter(|cells| cells.len() == 5 && is_id(cells[1])).collect();
    assert_eq!(
        rows.iter().map(|cells| cells[1]).collect::<Vec<_>>(),
        (1..=36)
            .map(|id| format!("F{id}"))
            .chain((1..=26).map(|id| format!("C{id}")))
            .collect::<Vec<_>>()
    );

    for cells in rows {
        let links: Vec<_> =
            cells[3].split("[`").skip(1).map(|link| link.split_once("`](").unwrap()).collect();
        assert!(!links.is_empty(), "{} shows nothing", cells[1]);
        for (test, rest) in links {
            let source =
                fs::read_to_string(root.join("docs").join(rest.split(')').next().unwrap()))
                    .unwrap();
            let before = source.split_once(&format!("fn {test}(")).map_or("", |found| found.0);
            let lines = before.trim_end_matches("async ").trim_end().lines().rev().map(str::trim);
            assert!(
                lines.take_while(|line| line.starts_with("#[")).any(|line| line.ends_with("test]")),
                "{}: there is no test {test}",
                cells[1]
            );
        }
    }
}
