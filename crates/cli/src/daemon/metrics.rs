//! `--metrics [ADDR]`

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use serde::Deserialize;

use crate::values::wrong;

/// Where a daemon is to serve its metrics.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) enum Listen {
    Nowhere,
    /// Without a port, at the daemon's own.
    At(IpAddr, Option<u16>),
}

impl Listen {
    pub(crate) const LOOPBACK: Self = Self::At(LOOPBACK, None);

    pub(crate) fn at(self, own_port: u16) -> Option<SocketAddr> {
        match self {
            Self::Nowhere => None,
            Self::At(address, port) => Some(SocketAddr::new(address, port.unwrap_or(own_port))),
        }
    }
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let text = typed.trim();
        let bare = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text);
        let port = text.strip_prefix("localhost:").unwrap_or(text);
        match (text, port.parse(), bare.parse(), text.parse::<SocketAddr>()) {
            ("true" | "localhost", ..) => Ok(Self::LOOPBACK),
            ("false", ..) => Ok(Self::Nowhere),
            (_, Ok(port), ..) => Ok(Self::At(LOOPBACK, Some(port))),
            (_, _, Ok(address), _) => Ok(Self::At(address, None)),
            (.., Ok(both)) => Ok(Self::At(both.ip(), Some(both.port()))),
            _ => Err(wrong(
                text,
                "an address to listen on",
                "a port such as 9100 for this host only, or an address such as [::]:9100",
            )),
        }
    }
}

impl TryFrom<toml::Value> for Listen {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value {
            toml::Value::String(text) => text.parse(),
            toml::Value::Boolean(_) | toml::Value::Integer(_) => value.to_string().parse(),
            _ => Err(format!("expected true, false, a port or an address, not {value}")),
        }
    }
}

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_named_address_opens_the_page_to_other_hosts() {
        for (text, address) in [
            ("true", "127.0.0.1:7"),
            ("9100", "127.0.0.1:9100"),
            ("localhost:9100", "127.0.0.1:9100"),
            ("::", "[::]:7"),
            ("[::1]", "[::1]:7"),
            (" [::]:9100 ", "[::]:9100"),
            ("0.0.0.0", "0.0.0.0:7"),
        ] {
            assert_eq!(text.parse::<Listen>().unwrap().at(7), address.parse().ok(), "{text}");
        }
        assert_eq!("false".parse::<Listen>().unwrap().at(7), None);
        for text in [":9100", "65536", "-1", "", "yes", "example.org:80"] {
            assert!(text.parse::<Listen>().unwrap_err().contains("[::]:9100"), "{text}");
        }
    }
}
