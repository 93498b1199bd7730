//! Runs callbacks on the application's thread, with no lock held.

use std::os::fd::AsRawFd;
use std::task::{Context, Poll};
use std::time::Duration;

use falcon_host::{Estimate, Event};
use falcon_runtime::{clock, wait_readable};

use crate::boundary::{Result, microseconds};
use crate::calls::Calls;
use crate::registry::{Callbacks, with_stream};
use crate::wakeups::Wakeups;

/// Then the other streams, and the application's own loop, get their turn.
const EVENTS_PER_TURN: usize = 64;

pub(crate) fn descriptor() -> Result<i32> {
    Ok(Wakeups::get()?.descriptor().as_raw_fd())
}

pub(crate) fn run(timeout: Option<Duration>) -> Result<i32> {
    let wakeups = Wakeups::get()?;
    let deadline = timeout.map(|timeout| clock::now() + timeout);
    loop {
        let called: usize = wakeups.take().into_iter().map(serve).sum();
        let left = deadline.map(|deadline| deadline - clock::now());
        if called > 0 || !matches!(wait_readable([wakeups.descriptor()], left), Ok([true])) {
            return Ok(called.try_into().unwrap_or(i32::MAX));
        }
    }
}

/// Gives the number of callbacks that ran. Any of them may close the stream.
fn serve(id: i32) -> usize {
    let mut called = 0;
    for turn in 1..=EVENTS_PER_TURN {
        let Some(_call) = Calls::get().begin(id) else { break };
        let next = with_stream(id, |entry| {
            if turn == EVENTS_PER_TURN {
                entry.waker.wake_by_ref();
            }
            let event = entry.stream.poll_event(&mut Context::from_waker(&entry.waker));
            // An expired grant, or one without a callback, is of no use to the application.
            let mut callbacks = entry.callbacks;
            match event {
                Poll::Ready(Event::Grant(_)) if callbacks.send.is_none() => entry.stream.notify(0),
                Poll::Ready(Event::Grant(grant)) if grant.time_left().is_zero() => {
                    entry.stream.request(entry.segments)?;
                    callbacks.send = None;
                }
                _ => {}
            }
            Ok((event, callbacks))
        });
        let Ok((Poll::Ready(event), callbacks)) = next else { break };
        called += usize::from(call(id, event, callbacks).is_some());
    }
    called
}

fn call(id: i32, event: Event, Callbacks { send, update, mtu, argument }: Callbacks) -> Option<()> {
    // SAFETY: cm_register's caller has promised that these may be called so, with this argument.
    unsafe {
        match event {
            Event::Grant(grant) => {
                send?(argument, id, grant.bytes, microseconds(grant.time_left()))
            }
            Event::Rate(Estimate { rate, srtt, rttdev }) => {
                update?(argument, id, rate, microseconds(srtt), microseconds(rttdev))
            }
            Event::Mtu(new) => mtu?(argument, id, new),
            _ => return None,
        }
    }
    Some(())
}
