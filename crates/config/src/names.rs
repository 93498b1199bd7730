//! The domain's names file: what people call the nodes and interfaces that packets give by id.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use serde::Deserialize;
use toml::Spanned;

use crate::{Error, File};

/// The names of a domain's nodes and of their interfaces. None is empty or holds a control character.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Names {
    nodes: BTreeMap<u16, Node>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Node {
    name: String,
    interfaces: BTreeMap<u16, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Typed {
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(default)]
    node: Vec<TypedNode>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TypedNode {
    id: Spanned<NonZeroU16>,
    name: Spanned<String>,
    #[serde(default)]
    interfaces: BTreeMap<String, Spanned<String>>,
}

impl Names {
    /// The environment variable that names the file, where no flag does.
    pub const VARIABLE: &str = "FALCON_NAMES";
    /// The file that is read, if it exists, where neither a flag nor [`Self::VARIABLE`] names one.
    pub const DEFAULT_PATH: &str = "/etc/falcon/names.toml";
    /// The most characters of a name.
    pub const MAX_CHARS: usize = 64;

    /// Reads `path`, or else the file of [`Self::VARIABLE`], or else [`Self::DEFAULT_PATH`] if that
    /// exists. An empty variable means no names.
    pub fn find(path: Option<&Path>) -> Result<Self, Error> {
        let default = || Some(PathBuf::from(Self::DEFAULT_PATH)).filter(|path| path.exists());
        let from_variable = || match env::var_os(Self::VARIABLE) {
            Some(path) => (!path.is_empty()).then(|| path.into()),
            None => default(),
        };
        match path.map(Path::to_owned).or_else(from_variable) {
            Some(path) => Self::parse(&File::read_up_to(&path, MAX_MEBIBYTES)?),
            None => Ok(Self::default()),
        }
    }

    /// Reads and checks a names file.
    pub fn parse(file: &File) -> Result<Self, Error> {
        let mut nodes = BTreeMap::new();
        for node in file.parse::<Typed>(VERSION)?.node {
            let mut interfaces = BTreeMap::new();
            for (id, name) in &node.interfaces {
                let wrong = |message| file.error_at(name.span(), message);
                let fix = "put the id first, as in 2 = \"eth0\"";
                let not_an_id =
                    || format!("`{}` is not an interface's id; {fix}", id.escape_debug());
                let id: u16 = id.parse().map_err(|_| wrong(not_an_id()))?;
                if interfaces.insert(id, checked(file, name)?).is_some() {
                    return Err(wrong(format!("interface {id} is listed twice; keep one")));
                }
            }
            let id = node.id.get_ref().get();
            let name = checked(file, &node.name)?;
            if nodes.insert(id, Node { name, interfaces }).is_some() {
                let message = format!("node {id} is listed twice; keep one");
                return Err(file.error_at(node.id.span(), message));
            }
        }
        Ok(Self { nodes })
    }

    /// The name of the node with this id.
    pub fn node(&self, id: u16) -> Option<&str> {
        self.nodes.get(&id).map(|node| node.name.as_str())
    }

    /// The name of one of a node's interfaces.
    pub fn interface(&self, node: u16, id: u16) -> Option<&str> {
        self.nodes.get(&node)?.interfaces.get(&id).map(String::as_str)
    }

    /// One node's part of a names file, for a program that writes one.
    pub fn entry<'a>(
        id: u16,
        name: &str,
        interfaces: impl IntoIterator<Item = (impl fmt::Display, &'a str)>,
    ) -> String {
        let quoted =
            |name: &str| format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\""));
        let interfaces: Vec<_> =
            interfaces.into_iter().map(|(id, name)| format!("{id} = {}", quoted(name))).collect();
        let interfaces = interfaces.join(", ");
        format!("[[node]]\nid = {id}\nname = {}\ninterfaces = {{ {interfaces} }}\n", quoted(name))
    }
}

fn checked(file: &File, typed: &Spanned<String>) -> Result<String, Error> {
    let name = typed.get_ref().trim();
    let complaint = if let Some(control) = name.chars().find(|c| c.is_control()) {
        format!("a name cannot hold the control character U+{:04X}; remove it", u32::from(control))
    } else if !(1..=Names::MAX_CHARS).contains(&name.chars().count()) {
        format!("a name has 1 to {} characters", Names::MAX_CHARS)
    } else {
        return Ok(name.to_owned());
    };
    Err(file.error_at(typed.span(), complaint))
}

const VERSION: u32 = 1;
/// Room for some ten thousand routers of 64 ports.
const MAX_MEBIBYTES: u64 = 16;
