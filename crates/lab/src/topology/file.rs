//! The topology file, as it is typed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;

use falcon_config::{Rate, Size, Span};
use falcon_switch::config::FlowControl;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::{Family, Kind, ShapeOn};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Topology {
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(default)]
    pub(super) family: Family,
    #[serde(default)]
    pub(super) node: Vec<Node>,
    #[serde(default)]
    pub(super) link: Vec<Link>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Node {
    pub(super) name: Spanned<String>,
    pub(super) kind: Kind,
    pub(super) id: Option<Spanned<u16>>,
    pub(super) ioam_namespace: Option<Spanned<u16>>,
    pub(super) hash_policy: Option<Spanned<u8>>,
    pub(super) responder: Option<bool>,
    pub(super) manager: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Link {
    pub(super) between: Spanned<Vec<Spanned<String>>>,
    pub(super) delay: Option<Spanned<Span>>,
    pub(super) rate: Option<Spanned<Rate>>,
    pub(super) buffer: Option<Spanned<Buffer>>,
    pub(super) priority: Option<Spanned<bool>>,
    pub(super) classes: Option<Spanned<Vec<Class>>>,
    pub(super) tc: Option<Spanned<String>>,
    pub(super) nft: Option<Spanned<String>>,
    pub(super) rings: Option<Spanned<u32>>,
    pub(super) encapsulation: Option<Spanned<String>>,
    pub(super) shape_on: Option<Spanned<ShapeOn>>,
    pub(super) shaped_from: Option<Spanned<Vec<Spanned<String>>>>,
    #[serde(default)]
    pub(super) flow_control: FlowControl,
    #[serde(default)]
    pub(super) cost_from: BTreeMap<Spanned<String>, Spanned<u32>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Class {
    pub(super) dscp: Spanned<u8>,
    pub(super) weight: Option<Spanned<u32>>,
    pub(super) ceiling: Option<Spanned<Rate>>,
    pub(super) buffer: Option<Spanned<Buffer>>,
}

/// A buffer in bytes, or by how long it takes to drain.
#[derive(Debug, Clone, Copy)]
pub(super) enum Buffer {
    Size(Size),
    Time(Span),
}

/// Where a setting stands in the file, if it does.
pub(super) fn span<T>(setting: &Option<Spanned<T>>) -> Option<Range<usize>> {
    setting.as_ref().map(Spanned::span)
}

impl FromStr for Buffer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fix = "write a size such as `750KB`, or a time such as `120ms`";
        (text.parse().map(Self::Size).or_else(|_| text.parse().map(Self::Time)))
            .map_err(|_| format!("`{}` is not a buffer: {fix}", text.escape_debug()))
    }
}

impl<'de> Deserialize<'de> for Buffer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        falcon_config::from_text(deserializer)
    }
}
