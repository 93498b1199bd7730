//! The call that tells what steers a stream.

use falcon_host::Regime;

use crate::boundary::{fixed_text, guard};
use crate::registry::with_stream;

#[repr(C)]
struct State {
    manager: i32,
    mode: i32,
    reason: i32,
    controller: [u8; 68],
    text: [u8; 512],
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cm_query_state(id: i32, out: *mut State) -> i32 {
    guard(|| {
        if out.is_null() {
            return Err("state is NULL".into());
        }
        let state = with_stream(id, |entry| Ok(entry.stream.state()?))?;
        let state = State {
            manager: state.manager as i32,
            mode: match state.mode {
                Regime::Guided => 1,
                Regime::Competing => 2,
                _ => 0,
            },
            reason: state.reason as i32,
            controller: fixed_text(&state.controller),
            text: fixed_text(&state.to_string()),
        };
        // SAFETY: it is not NULL, and the caller passes a pointer to this type.
        unsafe { out.write(state) };
        Ok(0)
    })
}
