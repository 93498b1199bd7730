//! What crosses between C and Rust: errors, strings and addresses, and never a panic.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

/// Turns an error or a panic into -1 and a message.
pub(crate) fn guard(call: impl FnOnce() -> Result<i32>) -> i32 {
    let message = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => return value,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "libfalcon_cm has a bug, which it has described on standard error".to_owned(),
    };
    // A thread that is ending has no more use for the message.
    let _ = LAST_ERROR.try_with(|last| last.replace(CString::new(message).unwrap_or_default()));
    -1
}

pub(crate) fn last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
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
                Err(format!("the destination's family is {family}, not AF_INET or AF_INET6").into())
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
        // SAFETY: the message is a C string, and no later call on this thread replaces it.
        assert!(unsafe { text(last_error()) }.unwrap().unwrap().contains("has a bug"));
    }
}
