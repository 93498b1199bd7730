//! `libfalcon_cm`. The calls are documented in `include/cm.h`.

#![allow(missing_docs, clippy::missing_safety_doc, reason = "cm.h is the documentation")]

mod boundary;
mod calls;
mod dispatch;
mod path;
mod registry;
mod state;
mod wakeups;

use std::ffi::{c_char, c_void};
use std::time::Duration;

use falcon_host::{
    Address, Dscp, Feedback, LossMode, MacroflowId, Policy, StreamOptions, Thresholds,
};

use crate::boundary::{guard, microseconds};
use crate::registry::{Callbacks, MtuCallback, SendCallback, UpdateCallback, change, with_stream};

#[repr(C)]
pub struct StreamInfo {
    source: *const libc::sockaddr,
    destination: *const libc::sockaddr,
    protocol: i32,
    dscp: u32,
    mtu: u32,
    controller: *const c_char,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cm_connect(socket: *const c_char) -> i32 {
    guard(|| {
        // SAFETY: the caller passes NULL or a C string.
        let socket = unsafe { boundary::text(socket) }?;
        registry::connect(&socket.map(Address::from).unwrap_or_default()).map(|()| 0)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cm_open(info: *const StreamInfo) -> i32 {
    guard(|| {
        // SAFETY: the caller passes NULL or a stream_info, whose pointers are NULL or as cm.h says.
        let info = unsafe { info.as_ref() }.ok_or("stream_info is NULL")?;
        // SAFETY: as above.
        let destination = unsafe { boundary::address(info.destination) }?;
        // SAFETY: as above.
        let controller = unsafe { boundary::text(info.controller) }?;
        let mut options = StreamOptions::to(destination);
        options.dscp =
            info.dscp.try_into().ok().and_then(Dscp::new).ok_or("a DSCP must be 0 to 63")?;
        options.mtu = (info.mtu > 0).then_some(info.mtu);
        options.controller = controller.map(str::to_owned);
        registry::open(&options)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_close(id: i32) -> i32 {
    guard(|| registry::close(id).map(|()| 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_mtu(id: i32) -> i32 {
    guard(|| with_stream(id, |entry| Ok(entry.stream.mtu() as i32)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cm_register(
    id: i32,
    send: Option<SendCallback>,
    update: Option<UpdateCallback>,
    mtu: Option<MtuCallback>,
    argument: *mut c_void,
) -> i32 {
    guard(|| {
        change(id, |entry| {
            entry.callbacks = Callbacks { send, update, mtu, argument };
            if update.is_some() && !std::mem::replace(&mut entry.has_thresholds, true) {
                entry.stream.thresh(Thresholds::default());
            }
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_dispatch(timeout_ms: i32) -> i32 {
    guard(|| dispatch::run(u64::try_from(timeout_ms).ok().map(Duration::from_millis)))
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_fd() -> i32 {
    guard(dispatch::descriptor)
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_request(id: i32) -> i32 {
    cm_request_k(id, 1)
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_request_k(id: i32, k: i32) -> i32 {
    guard(|| {
        with_stream(id, |entry| {
            entry.callbacks.send.ok_or("the stream has no cmapp_send; call cm_register first")?;
            entry.stream.request(k.try_into().unwrap_or(0))?;
            entry.segments = k as u32;
            Ok(0)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_notify(id: i32, sent: u32) -> i32 {
    guard(|| change(id, |entry| entry.stream.notify(sent)))
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_update(id: i32, received: u32, lost: u32, mode: u8, rtt: i32) -> i32 {
    guard(|| {
        let rtt = (rtt != -1).then(|| u64::try_from(rtt).map(Duration::from_micros)).transpose();
        let rtt = rtt.map_err(|_| "an RTT must be -1 or a number of microseconds")?;
        let feedback = Feedback::new(received, lost, LossMode::from_bits(mode)?, rtt);
        with_stream(id, |entry| Ok(entry.stream.update(&feedback).map(|()| 0)?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cm_query(
    id: i32,
    rate: *mut i64,
    srtt: *mut i32,
    rttdev: *mut i32,
) -> i32 {
    guard(|| {
        if rate.is_null() || srtt.is_null() || rttdev.is_null() {
            return Err("rate, srtt or rttdev is NULL".into());
        }
        let estimate = with_stream(id, |entry| Ok(entry.stream.query()))?;
        // SAFETY: none is NULL, and the caller passes pointers to these types.
        unsafe {
            rate.write(estimate.map_or(-1, |it| it.rate.try_into().unwrap_or(i64::MAX)));
            srtt.write(estimate.map_or(-1, |estimate| microseconds(estimate.srtt) as i32));
            rttdev.write(estimate.map_or(-1, |estimate| microseconds(estimate.rttdev) as i32));
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_thresh(
    id: i32,
    rate_down: f32,
    rate_up: f32,
    rtt_down: f32,
    rtt_up: f32,
) -> i32 {
    guard(|| {
        let thresholds = Thresholds::new(rate_down, rate_up, rtt_down, rtt_up)?;
        change(id, |entry| {
            entry.stream.thresh(thresholds);
            entry.has_thresholds = true;
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_getmacroflow(id: i32) -> i32 {
    guard(|| with_stream(id, |entry| Ok(entry.stream.macroflow()?.0 as i32)))
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_setmacroflow(macroflow: i32, id: i32) -> i32 {
    let target = (macroflow != -1).then_some(MacroflowId(macroflow as u32));
    guard(|| with_stream(id, |entry| Ok(entry.stream.set_macroflow(target)?.0 as i32)))
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_setpolicy(id: i32, weight: u32, priority: u32) -> i32 {
    guard(|| {
        let policy = Policy::new(weight, priority)?;
        change(id, |entry| entry.stream.set_policy(policy))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_abi_version() -> u32 {
    1
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_errno() -> i32 {
    boundary::last_code()
}

#[unsafe(no_mangle)]
pub extern "C" fn cm_error() -> *const c_char {
    boundary::last_error()
}
