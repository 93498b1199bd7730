//! How flags spell their values. A configuration file spells them the same way.

use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use falcon_proto::address::mapped_prefix;
use falcon_view::class_name;
use falcon_wire::{Block, Dscp, Namespace};
use ipnet::{IpNet, Ipv6Net};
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
    let name = if text.eq_ignore_ascii_case("CS0") { "0" } else { text };
    let is_meant =
        |dscp: u8| number(text) == Some(dscp.into()) || class_name(dscp).eq_ignore_ascii_case(name);
    let fix = "a number from 0 to 63, or a name such as AF11, EF or CS6";
    Dscp::all().find(|dscp| is_meant(dscp.value())).ok_or_else(|| wrong(text, "a DSCP", fix))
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

// IPv4 is mapped.
spelling!(Ipv6Net, |text| {
    let prefix = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    prefix.map(mapped_prefix).map_err(|_| {
        wrong(text, "a prefix", "one such as 192.0.2.0/24 or 2001:db8::/32, or a single address")
    })
});

/// Refuses a list of more than `max` of these `things`.
pub(crate) fn at_most(key: &'static str, len: usize, max: usize, things: &str) -> Checked<()> {
    let excess = || BadSetting::of_flag(key, format!(" takes at most {max} {things}; merge some"));
    (len <= max).then_some(()).ok_or_else(excess)
}

/// Refuses a value outside `range`.
pub(crate) fn within<T>(key: &'static str, value: T, range: RangeInclusive<T>) -> Checked<T>
where
    T: PartialOrd + Display,
{
    if range.contains(&value) {
        return Ok(value);
    }
    let (min, max) = range.into_inner();
    Err(BadSetting::of_flag(key, format!(" is {value}, but must be {min} to {max}")))
}

type Checked<T> = Result<T, BadSetting>;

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
