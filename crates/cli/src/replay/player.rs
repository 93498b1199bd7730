//! Plays a recording in the live view.

use std::thread;
use std::time::Instant;

use falcon_runtime::Stop;
use falcon_view::recording::RecordingReader;
use falcon_view::screen::{Command, Playback};
use falcon_view::{Keep, Session};

use crate::view::Live;

/// Returns when the user quits or a signal arrives. The last screen stays until then.
pub(super) fn play(
    reader: &mut RecordingReader,
    session: &mut Session,
    speed: f64,
) -> anyhow::Result<()> {
    let stop = Stop::on_signals()?;
    let mut live = Live::open(session)?;
    live.view.playback = Some(Playback { speed, has_ended: false });
    let mut wanted_ns = 0;
    let mut last_turn = Instant::now();
    while !stop.is_given() {
        // Reading takes about a turn at most, so that keys still work.
        let began = Instant::now();
        while began.elapsed() < Live::TURN
            && let Some(sample) = reader.next_until(wanted_ns, Live::TURN)?
        {
            session.add(sample);
        }
        let has_caught_up = reader.is_ahead();
        let has_ended = reader.has_ended();
        let is_paused = live.view.is_frozen();
        // A longer turn was spent suspended.
        let passed = last_turn.elapsed().min(MAX_TURNS * Live::TURN);
        last_turn = Instant::now();
        if let Some(playback) = &mut live.view.playback {
            playback.has_ended = has_ended;
            if has_ended {
                wanted_ns = session.now_ns();
            } else if has_caught_up {
                session.advance(wanted_ns);
                let speed = if is_paused { 0.0 } else { playback.speed };
                wanted_ns += passed.mul_f64(speed).as_nanos() as u64;
            }
        }
        match live.turn(session)? {
            Some(Command::Quit) => break,
            Some(Command::Skip(step)) if step > 0 => wanted_ns += step.unsigned_abs(),
            // Statistics cannot be undone, so skipping back replays from the start.
            Some(Command::Skip(step)) => {
                if let Some(run) = reader.rewind()? {
                    *session = Session::new(run, Keep::Recent);
                    wanted_ns = wanted_ns.saturating_add_signed(step);
                }
            }
            None if has_caught_up || has_ended => thread::sleep(Live::TURN),
            None => {}
        }
    }
    Ok(())
}

const MAX_TURNS: u32 = 25;
