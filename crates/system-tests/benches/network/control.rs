//! The `falcon` controller on real packets, beside the kernel's BBR and CUBIC, and quinn's CUBIC.
//!
//! `FALCON_REPEATS` says how often each section runs, and `FALCON_PLOTS` names a directory for the plots
//! of the first run. With `FALCON_TRANSPORT=quic`, the controller drives QUIC where it would drive TCP.

pub(crate) mod beside;
pub(crate) mod fair;
pub(crate) mod kill;
pub(crate) mod loads;
pub(crate) mod site;
pub(crate) mod wave;

mod connections;
mod quic;
mod sheet;

use std::path::Path;
use std::time::Duration;
use std::{env, thread};

use falcon_lab::trial::{self, Transfer};
use falcon_lab::{Error, Lab, Topology};
use falcon_linux::Stop;

use crate::net::{FALCON, unique_name};

/// A transport with its congestion control.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Contender {
    Falcon,
    Bbr,
    Cubic,
    QuicFalcon,
    QuicCubic,
}

impl Contender {
    /// FALCON first and CUBIC last, with BBR if the kernel has it.
    fn all() -> Vec<Self> {
        let falcon = match env::var("FALCON_TRANSPORT").as_deref() {
            Ok("quic") => Self::QuicFalcon,
            Ok("tcp") | Err(_) => Self::Falcon,
            Ok(other) => panic!("FALCON_TRANSPORT must be tcp or quic, not `{other}`"),
        };
        if !trial::is_available("bbr") {
            println!("  this kernel has no BBR");
            return vec![falcon, Self::Cubic];
        }
        vec![falcon, Self::Bbr, Self::Cubic]
    }

    fn name(self) -> &'static str {
        match self {
            Self::Falcon => "FALCON",
            Self::Bbr => "BBR",
            Self::Cubic => "CUBIC",
            Self::QuicFalcon => "FALCON in quinn",
            Self::QuicCubic => "quinn's CUBIC",
        }
    }

    fn is_falcon(self) -> bool {
        matches!(self, Self::Falcon | Self::QuicFalcon)
    }

    /// A new lab, so that no run learns from another, with what this contender needs on `senders`.
    fn lab(self, mut topology: Topology, senders: &[&str]) -> Lab {
        if self.is_falcon() {
            trial::add_managers(&mut topology, senders);
        }
        Lab::up(&unique_name(), topology, Path::new(FALCON), &Stop::new().unwrap()).unwrap()
    }

    fn start(self, lab: &Lab, ends: [&str; 2], length: Duration) -> Result<Transfer, Error> {
        match self {
            Self::Falcon => trial::tcp(lab, ends, "falcon", length),
            Self::Bbr => trial::tcp(lab, ends, "bbr", length),
            Self::Cubic => trial::tcp(lab, ends, "cubic", length),
            Self::QuicFalcon | Self::QuicCubic => quic::start(lab, ends, self.is_falcon(), length),
        }
    }
}

/// Runs each case in a lab of its own, all at once. Three labs take little more than one core.
fn at_once<C: Copy + Send, T: Send>(cases: &[C], run: impl Fn(C) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let run = &run;
        let threads: Vec<_> = cases.iter().map(|&case| scope.spawn(move || run(case))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn milliseconds(span: Duration) -> f64 {
    span.as_secs_f64() * 1e3
}
