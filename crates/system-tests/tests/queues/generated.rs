//! Set-ups that [`generator`] draws from seeds. None may be read wrong, and few may be unavailable.
//!
//! `FALCON_SEEDS` replaces the sample with seeds and ranges, as in `17` or `3,20..150`.

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};

use falcon_testkit::require_root;

use crate::truth::case::Case;
use crate::truth::verdict::Verdict;
use crate::truth::{Rig, generator, rows};

const SAMPLE: usize = 8;

#[test]
fn set_ups_for_any_kernel_are_read_right() {
    require_root!();
    assert_read(cases(|case| !case.needs_stock_kernel()));
}

#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn set_ups_of_every_kind_are_read_right() {
    require_root!();
    assert_read(cases(|_| true));
}

/// RED under an ECN-capable flood, which drops all else; a light class beside a full one under HFSC
/// and ETS, whose share no counter shows; and a short queue whose next packet a shaper holds.
#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn an_aqm_that_drops_probes_and_a_share_that_is_never_used_are_read_right() {
    require_root!();
    assert_read([52, 262, 282, 1137].map(generator::case).into());
}

fn cases(is_wanted: impl Fn(&Case) -> bool) -> Vec<Case> {
    let Some(seeds) = env::var("FALCON_SEEDS").ok().filter(|seeds| !seeds.is_empty()) else {
        return (0..).map(generator::case).filter(is_wanted).take(SAMPLE).collect();
    };
    let number = |text: &str| text.parse::<u64>().expect("FALCON_SEEDS is like 17 or 0..150");
    let range = |text: &str| match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(text)..number(text) + 1,
    };
    let seeds = seeds.split(',').flat_map(range);
    seeds.map(generator::case).filter(is_wanted).collect()
}

fn assert_read(cases: Vec<Case>) {
    let count = cases.len();
    assert_ne!(count, 0, "FALCON_SEEDS names no set-up for this kernel");
    // One pair of nodes meets them all, as a router's does when its queues are changed.
    let mut rig = Rig::up(rows::subscribers());
    let mut wrong = Vec::new();
    let mut unavailable = Vec::new();
    println!();
    for case in cases {
        let name = case.name.clone();
        // A case that cannot be built or measured fails the test, but the others are still tried.
        let Ok(outcome) = catch_unwind(AssertUnwindSafe(|| {
            rig.switch_to(case);
            rig.judge()
        })) else {
            wrong.push(name);
            continue;
        };
        println!("{outcome}");
        if count == 1 {
            println!("{}", rig.describe());
            for answer in &outcome.answers {
                println!("{}", answer.hop(rig.case.node()));
            }
            outcome.answers.last().inspect(|answer| println!("The last answer: {}", answer.line));
        }
        match outcome.verdict {
            Verdict::Right => {}
            Verdict::Unavailable => unavailable.push(name),
            Verdict::Wrong => wrong.push(name),
        }
    }
    let right = count - wrong.len() - unavailable.len();
    println!("Of {count}: {right} right, {} unavailable, {} wrong", unavailable.len(), wrong.len());
    assert!(wrong.is_empty(), "FALCON_SEEDS=N repeats one, and prints its set-up: {wrong:#?}");
    assert!(unavailable.len() <= (count / 20).max(1), "over 5% are not read: {unavailable:#?}");
}
