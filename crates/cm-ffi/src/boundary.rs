//! What crosses between C and Rust: errors, strings and addresses, and never a panic.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use falcon_host::ErrorKind;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// The values of `cm_errno`. They never change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Code {
    Invalid = 1,
    NoStream = 2,
    NoMacroflow = 3,
    NoController = 4,
    Limit = 5,
    Refused = 6,
    Unreachable = 7,
    System = 8,
    Deadlock = 9,
    Bug = 10,
}

#[derive(Debug)]
pub(crate) struct Failure(pub(crate) Code, pub(crate) String);

/// A rule that an argument breaks.
impl From<&str> for Failure {
    fn from(rule: &str) -> Self {
        Self(Code::Invalid, rule.to_owned())
    }
}

impl From<falcon_host::Error> for Failure {
    fn from(error: falcon_host::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid => Code::Invalid,
            ErrorKind::NoStream => Code::NoStream,
            ErrorKind::NoMacroflow => Code::NoMacroflow,
            ErrorKind::NoController => Code::NoController,
            ErrorKind::Limit => Code::Limit,
            ErrorKind::Unreachable => Code::Unreachable,
            ErrorKind::System => Code::System,
            _ => Code::Refused,
        };
        Self(code, error.to_string())
    }
}

impl From<falcon_cm::Error> for Failure {
    fn from(error: falcon_cm::Error) -> Self {
        falcon_host::Error::from(error).into()
    }
}

thread_local!(static LAST_FAILURE: RefCell<(i32, CString)> = RefCell::default());

/// Turns an error or a panic into -1, a code and a message.
pub(crate) fn guard(call: impl FnOnce() -> Result<i32>) -> i32 {
    const BUG: &str = "libfalcon_cm has a bug, which it has described on standard error";
    let Failure(code, message) = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => return value,
        Ok(Err(failure)) => failure,
        Err(_) => Failure(Code::Bug, BUG.to_owned()),
    };
    let failure = (code as i32, CString::new(message).unwrap_or_default());
    // A thread that is ending has no more use for it.
    let _ = LAST_FAILURE.try_with(|last| last.replace(failure));
    -1
}

pub(crate) fn last_code() -> i32 {
    LAST_FAILURE.try_with(|last| last.borrow().0).unwrap_or(0)
}

pub(crate) fn last_error() -> *const c_char {
    LAST_FAILURE.try_with(|last| last.borrow().1.as_ptr()).unwrap_or(c"".as_ptr())
}

/// As a C string, cut short between characters if it must be.
pub(crate) fn fixed_text<const N: usize>(text: &str) -> [u8; N] {
    let len = (0..N).rev().find(|&len| text.is_char_boundary(len)).unwrap_or(0);
    let mut bytes = [0; N];
    bytes[..len].copy_from_slice(&text.as_bytes()[..len]);
    bytes
}

/// `pointer` must be NULL, or a C string that outlives the result.
pub(crate) unsafe fn text<'a>(pointer: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: as the caller promises.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_str());
    Ok(text.transpose().map_err(|_| "a name is not UTF-8")?)
}

/// `pointer` must be NULL, or a socket address as long as its family says.
pub(crate) unsafe fn address(pointer: *const libc::sockaddr) -> Result<IpAddr> {
    if pointer.is_null() {
        return Err("the destination is NULL".into());
    }
    // SAFETY: as the caller promises. Each address starts with its family.
    unsafe {
        match i32::from(pointer.cast::<libc::sa_family_t>().read_unaligned()) {
            libc::AF_INET => {
                let address = pointer.cast::<libc::sockaddr_in>().read_unaligned().sin_addr;
                Ok(address.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => {
                Ok(pointer.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            family => {
                let rule = format!("the destination's family is {family}, not AF_INET or AF_INET6");
                Err(Failure(Code::Invalid, rule))
            }
        }
    }
}

/// Rounded up, so that no real span reads as none.
pub(crate) fn microseconds(span: Duration) -> u32 {
    span.as_nanos().div_ceil(1000).min(i32::MAX as u128) as u32
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        assert_eq!(guard(|| panic!("on purpose")), -1);
        assert_eq!(last_code(), Code::Bug as i32);
        // SAFETY: the message is a C string, and no later call on this thread replaces it.
        assert!(unsafe { text(last_error()) }.unwrap().unwrap().contains("has a bug"));
    }
}
