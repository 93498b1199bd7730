//! The Congestion Manager's `falcon` controller, with its gains as parameters.

use falcon_cm::controller::{Falcon, Gains};
use falcon_wire::Fields;

use super::{Scheme, Setting, Signal};

type Gain = fn(&mut Gains) -> &mut f64;

/// Each with its minimum and maximum.
const GAINS: [(&str, Gain, f64, f64); 6] = [
    ("fill", |gains| &mut gains.fill, 0.0, 2.0),
    ("drain", |gains| &mut gains.drain, 0.0, 10.0),
    ("queue", |gains| &mut gains.queue, 1.0, 1e9),
    ("window", |gains| &mut gains.window, 0.5, 100.0),
    ("spacing", |gains| &mut gains.spacing, 1.0, 1e6),
    ("floor", |gains| &mut gains.floor, 0.001, 0.5),
];

const REMOVED_GAINS: &[&str] = &[
    "cut",
    "fade",
    "tolerance",
    "fairness",
    "push",
    "give",
    "calm",
    "lossless_queue",
    "foresight",
    "smoothing",
    "least_packets",
    "join",
    "youth",
    "margin",
    "headroom",
];

pub(super) fn scheme() -> Scheme {
    let make = |setting: &Setting| {
        let mut gains = Gains::default();
        GAINS.iter().for_each(|(name, gain, ..)| *gain(&mut gains) = setting.parameter(name));
        Falcon::with_gains(setting.start, gains)
    };
    let scheme = Scheme::new("falcon", make)
        .managed()
        .without_base_rtt()
        .with_readings(Signal::Falcon)
        .needing(Fields::DEPTH | Fields::CAPACITY | Fields::TIMESTAMP | Fields::LINK_SENT);
    let scheme = Scheme {
        removed_parameters: REMOVED_GAINS,
        declares: true,
        uses_acknowledgments: false,
        ..scheme
    };
    GAINS.iter().fold(scheme, |scheme, &(name, gain, min, max)| {
        scheme.with_parameter(name, *gain(&mut Gains::default()), min..=max)
    })
}
