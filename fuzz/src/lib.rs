//! The fuzzer's targets. Each panics if Falcon does, or breaks a promise.

pub mod roles;

mod capture;
mod fields;
mod files;
mod host;
#[allow(dead_code, reason = "the data plane's tests use the rest")]
#[path = "../../crates/linux/tests/dataplane/twin/pair.rs"]
mod pair;
mod recording;
#[allow(dead_code, reason = "the data plane's tests use the rest")]
#[path = "../../crates/linux/tests/dataplane/rig.rs"]
mod rig;

/// Takes one input, and says whether Falcon made any use of it.
pub type Feed = Box<dyn FnMut(&[u8]) -> bool>;

/// One kind of input.
#[derive(Debug)]
pub struct Target {
    /// What `scripts/fuzz` calls it.
    pub name: &'static str,
    /// Sets it up on this thread.
    pub start: fn() -> Feed,
    /// Good inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Only `twin` needs root.
pub static TARGETS: [Target; 11] = [
    Target { name: "packets", start: || roles::start(false), seeds: roles::seeds },
    Target { name: "ipv4", start: || roles::start(false), seeds: roles::ipv4_seeds },
    Target { name: "fields", start: fields::start, seeds: fields::seeds },
    Target { name: "twin", start: || roles::start(true), seeds: roles::seeds },
    Target { name: "protocol", start: host::protocol, seeds: host::protocol_seeds },
    Target { name: "feedback", start: host::feedback, seeds: host::feedback_seeds },
    Target { name: "scenario", start: files::scenario, seeds: files::scenario_seeds },
    Target { name: "forms", start: files::forms, seeds: files::form_seeds },
    Target { name: "recording", start: recording::start, seeds: recording::seeds },
    Target { name: "settings", start: files::settings, seeds: files::settings_seeds },
    Target { name: "capture", start: capture::start, seeds: capture::seeds },
];

/// One of `seeds` with a few changes, as a fuzzer without feedback would make them.
pub fn mutant(random: &mut fastrand::Rng, seeds: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = seeds[random.usize(..seeds.len())].clone();
    for _ in 0..random.usize(1..=3) {
        let other = &seeds[random.usize(..seeds.len())];
        let (at, from) = (random.usize(..bytes.len()), random.usize(..other.len()));
        match random.u8(..8) {
            0..=1 => bytes[at] ^= 1 << random.u8(..8),
            2 => bytes[at] = random.u8(..),
            3 => bytes[at] = [0, 1, 0x7f, 0x80, 0xff, b'0', b'9', b'-'][random.usize(..8)],
            4 => bytes[at] = bytes[at].wrapping_add_signed(random.i8(-4..=4)),
            5 => bytes[at..]
                .iter_mut()
                .zip(&other[from..])
                .take(16)
                .for_each(|(to, from)| *to = *from),
            6 => bytes.insert(at, other[from]),
            _ => bytes.truncate(at + 1),
        }
    }
    bytes
}
