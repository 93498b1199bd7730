use std::process::{Command, Stdio};

use falcon_testkit::{output_of, require_root};

use crate::net::FALCON;

#[test]
fn the_demo_shows_the_load_and_ends_with_both_ages() {
    require_root!();
    let output = output_of(Command::new(FALCON).arg("demo").stdin(Stdio::null()));
    assert!(
        output.contains("Load at edge: ON")
            && output.contains("of queuing at node 1, interface 3."),
        "{output}"
    );

    let ages = |router: &str| -> Vec<f64> {
        let row = output.lines().rfind(|line| line.starts_with(&format!("  {router} "))).unwrap();
        row.split_whitespace().filter_map(|word| word.parse().ok()).collect()
    };
    // Only bounds that no slowness can break: neither signal beats its path, and FALCON beats the echo.
    for (router, one_way) in [("edge", 1.0), ("core", 20.0), ("far", 90.0)] {
        let [shown, falcon, echo] = ages(router)[..] else { panic!("{output}") };
        assert!(shown == one_way && falcon >= one_way && echo >= 200.0 - one_way, "{output}");
        assert!(router != "edge" || falcon < echo, "{output}");
    }
}
