//! `falcon sids`

use std::io::{self, Write};

use falcon_wire::NodeId;

use super::values::Typed;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// This router's id [default: that of the kernel's IOAM]
    #[arg(long, value_name = "N")]
    id: Option<Typed<NodeId>>,

    /// It runs `falcon node`, with that id
    #[arg(long, requires = "id")]
    falcon: bool,
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let table = falcon_agent::sid_files::import(arguments.id.map(|id| id.0), arguments.falcon)?;
    Ok(io::stdout().write_all(table.as_bytes())?)
}
