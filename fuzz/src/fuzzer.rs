//! The program that `scripts/fuzz` runs. `FALCON_FUZZ` names the target, so that one build serves all.

#![no_main]

use std::cell::RefCell;

use falcon_fuzz::{Feed, Target};

thread_local!(static FEED: RefCell<Feed> = RefCell::new((target().start)()));

fn target() -> &'static Target {
    let name = std::env::var("FALCON_FUZZ").unwrap_or_default();
    let found = falcon_fuzz::TARGETS.iter().find(|target| target.name == name);
    found.expect("FALCON_FUZZ must name a target")
}

/// Puts the target's own examples in the corpus, which is the last argument.
fn sow() {
    let corpus = std::env::args().next_back().map(std::path::PathBuf::from);
    for corpus in corpus.iter().filter(|path| path.is_dir()) {
        for (number, seed) in (target().seeds)().iter().enumerate() {
            std::fs::write(corpus.join(format!("seed-{number}")), seed).expect("it is writable");
        }
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |bytes: &[u8]| {
    FEED.with_borrow_mut(|feed| feed(bytes));
});
