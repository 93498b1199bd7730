//! The files of a provisioned table (F8), which are read again whenever one changes.

mod import;

pub use import::import;

use std::net::Ipv6Addr;
use std::num::NonZeroU16;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use falcon_config::File;
use falcon_proto::receiver::Config;
use falcon_proto::sid_table::{Conflict, EndX, Interface, SidTable};
use falcon_wire::{InterfaceId, NodeId};
use serde::{Deserialize, Deserializer, de};
use toml::Spanned;

/// The most files of one table.
pub const MAX_FILES: usize = 1024;
const VERSION: u32 = 1;

#[derive(Debug)]
pub(crate) struct SidFiles {
    paths: Vec<PathBuf>,
    /// The inode, length and time of change of each, when it was last read.
    stamps: Vec<Option<(u64, u64, i64, i64)>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    #[serde(rename = "version")]
    _version: Option<u32>,
    /// Required, so that a file which is still being written does not empty the table.
    router: Vec<Router>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Router {
    id: NonZeroU16,
    #[serde(default)]
    falcon: bool,
    #[serde(default)]
    interface: Vec<Port>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Port {
    id: Spanned<u16>,
    #[serde(default)]
    addresses: Vec<Address>,
    #[serde(default)]
    end_x: Vec<Adjacency>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Adjacency {
    sid: Spanned<Address>,
    via: Option<Address>,
}

struct Address(Ipv6Addr);

impl SidFiles {
    pub(crate) fn new(paths: Vec<PathBuf>) -> Self {
        Self { paths, stamps: Vec::new() }
    }

    /// The table, if a file has changed since the last call. Each SID must be in the domain of `config`.
    pub(crate) fn read_if_changed(
        &mut self,
        config: &Config,
    ) -> Result<Option<SidTable>, falcon_config::Error> {
        let stamp =
            |file: std::fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        let stamps: Vec<_> =
            self.paths.iter().map(|path| path.metadata().ok().map(stamp)).collect();
        if std::mem::replace(&mut self.stamps, stamps) == self.stamps {
            return Ok(None);
        }
        let mut table = SidTable::default();
        for path in &self.paths {
            add(&mut table, &File::read(path)?, config)?;
        }
        Ok(Some(table))
    }
}

/// Adds one file to a table.
pub fn add(table: &mut SidTable, file: &File, config: &Config) -> Result<(), falcon_config::Error> {
    for router in file.parse::<Table>(VERSION)?.router {
        for port in &router.interface {
            let mut end_x = Vec::new();
            for adjacency in &port.end_x {
                let sid = adjacency.sid.get_ref().0;
                if !config.is_in_domain(sid) {
                    let message = format!(
                        "{sid} is outside the domain's SIDs; name its block with --other-blocks"
                    );
                    return Err(file.error_at(adjacency.sid.span(), message));
                }
                end_x.push(EndX { sid, via: adjacency.via.as_ref().map(|via| via.0) });
            }
            let node = NodeId(router.id.get());
            let id = InterfaceId(*port.id.get_ref());
            let addresses = port.addresses.iter().map(|address| address.0).collect();
            let interface = Interface { node, is_falcon: router.falcon, id, addresses, end_x };
            let twice = match table.insert(interface) {
                Ok(()) => continue,
                Err(Conflict::Sid(sid)) => format!("the SID {sid}"),
                Err(_) => format!("interface {id} of router {node}"),
            };
            return Err(file.error_at(port.id.span(), format!("{twice} is listed twice; keep one")));
        }
    }
    Ok(())
}

/// An address may have a length after it, as `ip` and FRR show it.
impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let with_length = || text.trim().parse().map(|prefix: ipnet::Ipv6Net| prefix.addr());
        text.trim().parse().or_else(|_| with_length()).map(Self).map_err(|_| {
            de::Error::custom(format!("`{}` is not an IPv6 address", text.escape_debug()))
        })
    }
}
