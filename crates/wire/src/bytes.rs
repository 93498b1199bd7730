//! Big-endian field access. Callers check the buffer's length first.

use core::net::Ipv6Addr;

use crate::Error;

/// The first `needed` bytes, or an error that names the short `part`.
pub(crate) fn take<'a>(
    bytes: &'a [u8],
    needed: usize,
    part: &'static str,
) -> Result<&'a [u8], Error> {
    bytes.get(..needed).ok_or(Error::Truncated { part, needed, present: bytes.len() })
}

/// The first `needed` bytes of an output buffer, zeroed.
pub(crate) fn reserve(out: &mut [u8], needed: usize) -> Result<&mut [u8], Error> {
    let room = out.len();
    let out = out.get_mut(..needed).ok_or(Error::NoRoom { needed, room })?;
    out.fill(0);
    Ok(out)
}

pub(crate) fn array<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut array = [0; N];
    array.copy_from_slice(&bytes[at..at + N]);
    array
}

pub(crate) fn get_u16(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes(array(bytes, at))
}

pub(crate) fn get_u32(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(array(bytes, at))
}

pub(crate) fn get_address(bytes: &[u8], at: usize) -> Ipv6Addr {
    Ipv6Addr::from(array::<16>(bytes, at))
}

pub(crate) fn put<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&value);
}
