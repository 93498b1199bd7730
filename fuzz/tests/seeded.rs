//! A short run of each target, with the same inputs every time.

use falcon_fuzz::{TARGETS, mutant};
use falcon_testkit::require_root;

fn run(name: &str, inputs: usize) {
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let (mut feed, seeds, mut random) =
        ((target.start)(), (target.seeds)(), fastrand::Rng::with_seed(1));
    let useless = seeds.iter().filter(|seed| !feed(seed)).count();
    assert!(useless <= seeds.len() / 3, "{useless} of {} seeds", seeds.len());
    let used = (0..inputs).filter(|_| feed(&mutant(&mut random, &seeds))).count();
    assert!(used > inputs / 50 && used < inputs, "{used}");
}

#[test]
fn mutated_packets_break_no_role() {
    run("packets", 100_000);
    run("ipv4", 20_000);
}

#[test]
fn any_declaration_reading_or_message_is_computed_with() {
    run("fields", 5000);
}

#[test]
fn readings_are_computed_with_while_the_clock_stands_at_zero() {
    let target = TARGETS.iter().find(|target| target.name == "fields").unwrap();
    assert!((target.start)()(include_bytes!("inputs/clock-at-zero.bin")));
}

#[test]
fn mutated_packets_fare_alike_in_bpf_and_in_rust() {
    require_root!();
    run("twin", 50_000);
}

#[test]
fn mutated_messages_break_neither_the_manager_nor_a_sender() {
    run("protocol", 10_000);
    run("feedback", 50_000);
}

#[test]
fn mutated_files_are_read_or_refused() {
    run("scenario", 3000);
    run("forms", 5000);
    run("settings", 10_000);
    run("recording", 500);
}

#[test]
fn mutated_captures_are_explained_or_refused() {
    run("capture", 10_000);
}
