//! The demo's end: the kernel's TCP under FALCON, BBR and CUBIC, each on a copy of one path.

use std::fmt::Write;
use std::{panic, thread};

use falcon_lab::trial::{self, BUFFER, Bottleneck, Outcome};
use falcon_lab::{Error, Lab};
use falcon_linux::Stop;

pub(super) const INTRODUCTION: &str = "\
Now congestion control acts on those readings. One TCP connection crosses each of three copies of:

  sender ---- first --30ms-- last ---- receiver
                |   50 Mb/s, 120 ms of buffer
            neighbour

The neighbour sends UDP at half the link, a second on and a second off.
";
const CONTROLS: [&str; 3] = ["falcon", "bbr", "cubic"];
const CYCLES: u32 = 2;

/// Runs them at once, and gives the table.
pub(super) fn run(stop: &Stop) -> anyhow::Result<String> {
    let falcon = super::super::lab::own_path()?;
    let run = |control: &str| {
        if control != "falcon" && !trial::is_available(control) {
            return Ok(None);
        }
        let name = format!("demo-{}-{control}", std::process::id());
        let mut topology = trial::long_path(Bottleneck::First, BUFFER);
        if control == "falcon" {
            trial::add_managers(&mut topology, &["sender"]);
        }
        let lab = Lab::up(&name, topology, &falcon, stop)?;
        let start = |length| trial::tcp(&lab, ["sender", "receiver"], control, length);
        Outcome::beside_square_wave(&lab, CYCLES, stop, start).map(Some)
    };
    let outcomes: [Result<_, Error>; 3] = thread::scope(|scope| {
        let threads = CONTROLS.map(|control| scope.spawn(|| run(control)));
        threads.map(|thread| thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
    });

    let mut text = String::from("  CONTROL  QUEUING DELAY: MEDIAN         P99       GOODPUT\n");
    for (control, outcome) in CONTROLS.iter().zip(outcomes) {
        let Some(outcome) = outcome? else {
            writeln!(text, "  {control:<7}  is not in this kernel")?;
            continue;
        };
        let [median, p99] = [50, 99].map(|percent| outcome.delay(percent).as_secs_f64() * 1e3);
        let goodput = outcome.goodput() / 1e6;
        writeln!(text, "  {control:<7} {median:>19.1} ms {p99:>8.1} ms {goodput:>8.1} Mb/s")?;
    }
    writeln!(text, "\nThe delay is the router's own backlog, after the first 2 s.")?;
    writeln!(text, "For your own TCP, run `falcon manager --tcp` and then `iperf3 -C falcon`.")?;
    Ok(text)
}
