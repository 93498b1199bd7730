//! The flags that a topology gives `falcon manager`, which only this command knows.

use clap::Parser;
use falcon_config::{Error, File};
use serde::Deserialize;
use toml::Spanned;

#[derive(Deserialize)]
struct Topology {
    node: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    manager: Option<Spanned<Vec<String>>>,
}

/// Refuses at its line what would otherwise end a daemon once the lab is half built.
pub(super) fn check(file: &File) -> Result<(), Error> {
    let topology: Topology = file.parse(falcon_lab::topology::VERSION)?;
    for flags in topology.node.iter().filter_map(|node| node.manager.as_ref()) {
        let words = ["falcon", "manager"].into_iter().chain(flags.get_ref().iter().map(|it| &**it));
        if let Err(usage) = crate::Arguments::try_parse_from(words) {
            let text = usage.to_string();
            let said = text.lines().filter_map(|line| {
                line.strip_prefix("error: ").or_else(|| line.trim_start().strip_prefix("tip: "))
            });
            let said: Vec<_> = said.chain(["`falcon manager --help` lists its flags"]).collect();
            return Err(file.error_at(flags.span(), said.join("; ")));
        }
    }
    Ok(())
}
