//! How flags spell their values. A configuration file spells them the same way.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use falcon_wire::{Block, Dscp, Namespace};
use ipnet::Ipv6Net;
use serde::{Deserialize, Deserializer};

use crate::daemon::BadSetting;

/// A value of another crate's type, with this command's spelling.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Typed<T>(pub(crate) T);

impl<'de, T> Deserialize<'de> for Typed<T>
where
    Self: FromStr<Err = String>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        falcon_config::from_text(deserializer)
    }
}

macro_rules! spelling {
    ($type:ty, $parse:expr) => {
        impl std::str::FromStr for $crate::values::Typed<$type> {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let parse: fn(&str) -> Result<$type, String> = $parse;
                parse(text.trim()).map(Self)
            }
        }
    };
}

pub(crate) use spelling;

spelling!(Dscp, |text| {
    let value = number(text).or_else(|| named_dscp(&text.to_ascii_uppercase()));
    let fix = "a number from 0 to 63, or a name such as AF11, EF or CS6";
    value.and_then(|it| Dscp::new(it.try_into().ok()?)).ok_or_else(|| wrong(text, "a DSCP", fix))
});

spelling!(Namespace, |text| {
    (number(text).and_then(|id| id.try_into().ok()).map(Namespace))
        .ok_or_else(|| wrong(text, "an IOAM namespace", "a number from 0 to 65535, such as 0x7A1C"))
});

spelling!(Block, |text| {
    (text.parse::<Ipv6Net>().ok())
        .filter(|prefix| prefix.prefix_len() == Block::PREFIX_LEN && *prefix == prefix.trunc())
        .filter(|prefix| !prefix.addr().is_multicast() && !prefix.addr().is_unspecified())
        .map(|prefix| Block((prefix.addr().to_bits() >> 96) as u32))
        .ok_or_else(|| {
            wrong(text, "a SID block", "a unicast IPv6 prefix of 32 bits, such as 5f00::/32")
        })
});

spelling!(Ipv6Net, |text| {
    if text.split('/').next().is_some_and(|address| address.parse::<Ipv4Addr>().is_ok()) {
        return Err(format!(
            "`{text}` is IPv4, but FALCON runs over IPv6 only; give an IPv6 prefix"
        ));
    }
    (text.parse().or_else(|_| text.parse::<Ipv6Addr>().map(Ipv6Net::from)))
        .map_err(|_| wrong(text, "a prefix", "one such as 2001:db8::/32, or a single address"))
});

/// Refuses a list of more than `max` of these `things`.
pub(crate) fn at_most<T>(
    key: &'static str,
    list: &[T],
    max: usize,
    things: &str,
) -> Result<(), BadSetting> {
    let excess = || BadSetting::of_flag(key, format!(" takes at most {max} {things}; merge some"));
    (list.len() <= max).then_some(()).ok_or_else(excess)
}

/// Takes a list's values out of their wrappers.
pub(crate) fn untyped<T: Clone>(list: &[Typed<T>]) -> Vec<T> {
    list.iter().map(|Typed(value)| value.clone()).collect()
}

pub(crate) fn wrong(text: &str, what: &str, fix: &str) -> String {
    format!("`{}` is not {what}: write {fix}", text.escape_debug())
}

fn number(text: &str) -> Option<u32> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u32::from_str_radix(hex, 16)).ok()
}

/// The names of RFC 2474, RFC 2597 and RFC 3246.
fn named_dscp(name: &str) -> Option<u32> {
    let digit = |byte: u8| u32::from(byte - b'0');
    match *name.as_bytes() {
        [b'E', b'F'] => Some(46),
        [b'C', b'S', class @ b'0'..=b'7'] => Some(8 * digit(class)),
        [b'A', b'F', class @ b'1'..=b'4', drop @ b'1'..=b'3'] => {
            Some(8 * digit(class) + 2 * digit(drop))
        }
        _ => None,
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn parse<T>(text: &str) -> Result<T, String>
    where
        Typed<T>: FromStr<Err = String>,
    {
        text.parse().map(|Typed(value)| value)
    }

    #[test]
    fn a_dscp_is_a_number_or_a_name() {
        for (text, value) in
            [("10", 10), ("0x2e", 46), ("af11", 10), ("AF43", 38), ("EF", 46), ("cs6", 48)]
        {
            assert_eq!(parse::<Dscp>(text).map(Dscp::value), Ok(value), "{text}");
        }
        for text in ["64", "256", "-1", "AF51", "CS8", ""] {
            assert!(parse::<Dscp>(text).unwrap_err().contains("0 to 63"), "{text}");
        }
    }
}
