use std::process::{Command, Stdio};

use falcon_testkit::{output_of, require_root};

use crate::net::FALCON;

#[test]
fn the_demo_shows_the_load_and_both_ages_and_ends_with_three_controls() {
    require_root!();
    let output = output_of(Command::new(FALCON).arg("demo").stdin(Stdio::null()));
    assert!(
        output.contains("Load at edge: ON") && output.contains("of queuing at edge eth1."),
        "{output}"
    );

    let numbers = |name: &str| -> Vec<f64> {
        let row = output.lines().rfind(|line| line.starts_with(&format!("  {name} "))).unwrap();
        row.split_whitespace().filter_map(|word| word.parse().ok()).collect()
    };
    // Only bounds that no slowness can break: neither signal beats its path, and FALCON beats the echo.
    for (router, one_way) in [("edge", 1.0), ("core", 20.0), ("far", 90.0)] {
        let [shown, falcon, echo] = numbers(router)[..] else { panic!("{output}") };
        assert!(shown == one_way && falcon >= one_way && echo >= 200.0 - one_way, "{output}");
        assert!(router != "edge" || falcon < echo, "{output}");
    }
    // Nor does any queue pass its buffer.
    for control in ["falcon", "bbr", "cubic"] {
        if control == "bbr" && !falcon_lab::trial::is_available(control) {
            continue;
        }
        let [median, p99, goodput] = numbers(control)[..] else { panic!("{output}") };
        assert!(median <= p99 && p99 <= 120.0 && goodput > 0.0, "{output}");
    }
}
