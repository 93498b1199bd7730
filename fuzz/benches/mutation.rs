//! Ten million mutated packets through the BPF node and its twin, a receiver and two sources. Needs root.

use falcon_fuzz::mutant;
use falcon_fuzz::roles::{self, Roles};

const NAME: &str = "security-mutation";
const PACKETS: u64 = 10_000_000;

fn main() {
    let wanted = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    if !NAME.contains(&wanted.unwrap_or_default()) {
        return;
    }
    println!("{NAME}");
    let (mut all, seeds, mut random) =
        (Roles::new(true), roles::seeds(), fastrand::Rng::with_seed(2));
    for _ in 0..PACKETS {
        all.feed(&mutant(&mut random, &seeds));
    }
    println!(
        "  {PACKETS} packets: no crash, no difference between the twins, and no answer astray"
    );
    println!("  node: {}\n  receiver: {}", all.at_node, all.at_receiver);
    println!("  sources: reports={} {}", all.reports, all.rejected);
}
