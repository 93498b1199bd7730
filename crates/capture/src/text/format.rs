//! Writes values as text. With `std::fmt` for numbers and addresses, decoding takes 46% more instructions.

use std::fmt::Display;
use std::io::Write;
use std::net::Ipv6Addr;

use crate::packet::falcon::Names;
use crate::packet::{Hex, Time};

/// Writes its arguments one after another.
macro_rules! put {
    ($out:expr, $($part:expr),+) => {{ $($crate::text::format::Put::put(&$part, $out);)+ }};
}

pub(super) use put;

pub(super) trait Put {
    fn put(&self, out: &mut Vec<u8>);
}

/// A span of time, exactly, in the largest unit that keeps it at 1 or more.
pub(super) struct Nanos(pub(super) u64);
/// A rate, in the same way.
pub(super) struct BitsPerSec(pub(super) u64);
/// A fraction, to a hundredth of a percent.
pub(super) struct Percent(pub(super) f64);
/// A number with `0x` and this many digits.
pub(super) struct Digits(pub(super) u32, pub(super) u32);
/// What is rare enough to go through `std::fmt`.
pub(super) struct Shown<T>(pub(super) T);

impl Put for &str {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.as_bytes());
    }
}

macro_rules! put_as_decimal {
    ($($integer:ty),*) => {$(
        impl Put for $integer {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                whole(out, *self as u64);
            }
        }
    )*};
}

put_as_decimal!(u8, u16, u32, u64, usize);

/// A value that its writer could not give.
impl<T: Put> Put for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.put(out),
            None => out.push(b'?'),
        }
    }
}

impl<T: Display> Put for Shown<T> {
    fn put(&self, out: &mut Vec<u8>) {
        write!(out, "{}", self.0).expect("memory takes all that is written");
    }
}

impl Put for Nanos {
    fn put(&self, out: &mut Vec<u8>) {
        scaled(out, self.0, [" ns", " µs", " ms", " s"]);
    }
}

impl Put for BitsPerSec {
    fn put(&self, out: &mut Vec<u8>) {
        scaled(out, self.0, [" b/s", " kb/s", " Mb/s", " Gb/s"]);
    }
}

impl Put for Percent {
    fn put(&self, out: &mut Vec<u8>) {
        decimal::<100>(out, (self.0 * 10_000.0 + 0.5) as u64, "%");
    }
}

impl Put for Digits {
    fn put(&self, out: &mut Vec<u8>) {
        "0x".put(out);
        hexadecimal(out, self.0, self.1);
    }
}

impl<T: AsRef<[u8]>> Put for Hex<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.as_ref().iter().for_each(|&byte| hexadecimal(out, byte.into(), 2));
    }
}

impl Put for Names {
    fn put(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|name| put!(out, " ", name));
        if self.is_empty() {
            " none".put(out);
        }
    }
}

/// The time of day in UTC.
impl Put for Time {
    fn put(&self, out: &mut Vec<u8>) {
        let seconds = self.0.as_secs();
        let nanos = self.0.subsec_nanos();
        let parts = [(seconds / 3600 % 24, b':'), (seconds / 60 % 60, b':'), (seconds % 60, b'.')];
        for (part, after) in parts {
            out.extend([b'0' + part as u8 / 10, b'0' + part as u8 % 10, after]);
        }
        (&itoa::Buffer::new().format(1_000_000_000 + nanos)[1..]).put(out);
    }
}

/// As RFC 5952 §4 has it, but a mapped address as IPv4.
impl Put for Ipv6Addr {
    fn put(&self, out: &mut Vec<u8>) {
        if let Some(address) = self.to_ipv4_mapped() {
            return Shown(address).put(out);
        }
        let groups = self.segments();
        let mut gap = 0..0;
        let mut run_start = 0;
        for (index, &group) in groups.iter().enumerate() {
            if group != 0 {
                run_start = index + 1;
            } else if index + 1 - run_start > gap.len().max(1) {
                gap = run_start..index + 1;
            }
        }
        let put_groups = |out: &mut Vec<u8>, groups: &[u16]| {
            for (index, &group) in groups.iter().enumerate() {
                if index > 0 {
                    out.push(b':');
                }
                hexadecimal(out, group.into(), (group | 1).ilog2() / 4 + 1);
            }
        };
        if !gap.is_empty() {
            put_groups(out, &groups[..gap.start]);
            "::".put(out);
        }
        put_groups(out, &groups[gap.end..]);
    }
}

/// Most numbers are short, and a copy of a known length needs no call.
fn whole(out: &mut Vec<u8>, value: u64) {
    let digit = |scale: u64| b'0' + (value / scale % 10) as u8;
    match value {
        0..10 => out.push(digit(1)),
        10..100 => out.extend_from_slice(&[digit(10), digit(1)]),
        100..1000 => out.extend_from_slice(&[digit(100), digit(10), digit(1)]),
        _ => itoa::Buffer::new().format(value).put(out),
    }
}

#[inline]
fn hexadecimal(out: &mut Vec<u8>, value: u32, digits: u32) {
    for index in (0..digits).rev() {
        out.push(b"0123456789abcdef"[(value >> (4 * index) & 15) as usize]);
    }
}

fn scaled(out: &mut Vec<u8>, value: u64, [one, kilo, mega, giga]: [&str; 4]) {
    match value {
        0..1000 => put!(out, value, one),
        1000..1_000_000 => decimal::<1000>(out, value, kilo),
        1_000_000..1_000_000_000 => decimal::<1_000_000>(out, value, mega),
        _ => decimal::<1_000_000_000>(out, value, giga),
    }
}

/// `value` over a power of ten, without zeros at the end.
fn decimal<const SCALE: u64>(out: &mut Vec<u8>, value: u64, unit: &str) {
    (value / SCALE).put(out);
    if !value.is_multiple_of(SCALE) {
        let mut digits = itoa::Buffer::new();
        put!(out, ".", digits.format(SCALE + value % SCALE)[1..].trim_end_matches('0'));
    }
    unit.put(out);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(value: impl Put) -> String {
        let mut out = Vec::new();
        value.put(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn an_address_reads_as_std_writes_it_wherever_its_zeros_are() {
        for zeros in 0..=255 {
            let groups = [0x2001, 0xdb8, 0x10, 0x1, 0xf, 0x100, 0xffff, 0x1000];
            let kept: [u16; 8] = std::array::from_fn(|at| groups[at] * (zeros >> at & 1));
            let address = Ipv6Addr::from(kept);
            assert_eq!(text(address), address.to_string());
        }
    }

    #[test]
    fn quantities_are_exact() {
        assert_eq!(
            [0, 999, 1001, 8_120_000, 3_000_000_001].map(|nanos| text(Nanos(nanos))),
            ["0 ns", "999 ns", "1.001 µs", "8.12 ms", "3.000000001 s"]
        );
        assert_eq!([0.0001, 0.995, 1.0].map(|it| text(Percent(it))), ["0.01%", "99.5%", "100%"]);
    }
}
