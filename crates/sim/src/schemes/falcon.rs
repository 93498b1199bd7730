//! The Congestion Manager's `falcon` controller, with its gains as parameters.

use falcon_cm::controller::{Falcon, Gains};
use falcon_wire::Fields;

use super::{Scheme, Setting, Signal};

type Gain = fn(&mut Gains) -> &mut f64;

/// Each with its minimum and maximum.
const GAINS: [(&str, Gain, f64, f64); 20] = [
    ("fill", |gains| &mut gains.fill, 0.0, 2.0),
    ("cut", |gains| &mut gains.cut, 0.0, 2.0),
    ("drain", |gains| &mut gains.drain, 0.0, 10.0),
    ("fade", |gains| &mut gains.fade, 0.0, 10.0),
    ("tolerance", |gains| &mut gains.tolerance, 0.0, 100.0),
    ("fairness", |gains| &mut gains.fairness, 0.0, 2.0),
    ("push", |gains| &mut gains.push, 0.0, 2.0),
    ("give", |gains| &mut gains.give, 0.0, 2.0),
    ("calm", |gains| &mut gains.calm, 0.0, 1.0),
    ("queue", |gains| &mut gains.queue, 1.0, 1e9),
    ("lossless_queue", |gains| &mut gains.lossless_queue, 1.0, 1e9),
    ("foresight", |gains| &mut gains.foresight, 0.0, 2.0),
    ("smoothing", |gains| &mut gains.smoothing, 0.0, 10.0),
    ("least_packets", |gains| &mut gains.least_packets, 0.0, 1000.0),
    ("join", |gains| &mut gains.join, 0.0, 1.0),
    ("youth", |gains| &mut gains.youth, 0.0, 100.0),
    ("margin", |gains| &mut gains.margin, 0.0, 0.9),
    ("headroom", |gains| &mut gains.headroom, 0.0, 100.0),
    ("window", |gains| &mut gains.window, 0.5, 100.0),
    ("spacing", |gains| &mut gains.spacing, 1.0, 1e6),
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
    GAINS.iter().fold(scheme, |scheme, &(name, gain, min, max)| {
        scheme.with_parameter(name, *gain(&mut Gains::default()), min..=max)
    })
}
