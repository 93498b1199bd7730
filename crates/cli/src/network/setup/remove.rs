//! `falcon remove`

use std::fs;
use std::io::{self, Write};

use anyhow::Context;
use falcon_lab::registry::Running;

use super::{files, services};

const DAEMONS: [&str; 4] = ["monitor", "manager", "responder", "node"];

pub(crate) fn run() -> anyhow::Result<()> {
    services::require_own_machine()?;
    let mut is_changed = false;
    let mut say = |what: String| {
        is_changed = true;
        writeln!(io::stdout(), "{what}")
    };
    for daemon in DAEMONS {
        if services::has_systemd() && services::stop(daemon)? {
            say(format!("falcon-{daemon} is stopped, and no longer starts at boot."))?;
        }
        if let Some(copy) = files::remove_settings(daemon)? {
            let file = files::settings_of(daemon);
            say(format!(
                "The settings of `falcon setup` are out of {}. {} is a copy.",
                file.display(),
                copy.display()
            ))?;
        }
    }
    if files::remove_drop_in()? {
        services::has_systemd().then(services::reload).transpose()?;
        say(format!("{} is removed.", files::DROP_IN))?;
    }
    if services::default_control().as_deref() == Some("falcon") {
        fs::write(services::DEFAULT_CONTROL, "cubic")
            .context("cannot change the default congestion control")?;
        say("The default congestion control is cubic.".to_owned())?;
    }
    for lab in Running::all()? {
        let name = lab.name().to_owned();
        lab.down()?;
        say(format!("The lab {name} is down."))?;
    }
    let opened = falcon_agent::node::detach(&[])?;
    if !opened.is_empty() {
        say(format!("The boundary filter is off {}.", opened.join(", ").escape_debug()))?;
    }
    let start = if is_changed { "Nothing else is" } else { "Nothing is" };
    Ok(writeln!(
        io::stdout(),
        "{start} left. A daemon that you started by hand takes its own along when it ends."
    )?)
}
