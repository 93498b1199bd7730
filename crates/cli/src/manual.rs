//! `falcon completions` and `falcon man`, which describe the arguments that this build has.

#[cfg(all(test, feature = "linux"))]
mod tests;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Print a shell's completions for this program
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Write a man page for each command
    Man {
        /// Where they go, such as /usr/local/share/man/man1
        directory: PathBuf,
    },
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let mut falcon = crate::Arguments::command();
        match self {
            Self::Completions { shell } => {
                // The generator panics if it cannot write.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut falcon, "falcon", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
            Self::Man { directory } => {
                let mut falcon = falcon.disable_help_subcommand(true);
                falcon.build();
                fs::create_dir_all(&directory)
                    .and_then(|()| write_pages(&falcon, &directory))
                    .with_context(|| format!("cannot write to {}", directory.display()))
            }
        }
    }
}

fn write_pages(command: &clap::Command, directory: &Path) -> io::Result<()> {
    let man = Man::new(command.clone())
        // An empty date would be left out, and the next two would each move up a place.
        .date(" ")
        .source(concat!("Falcon ", env!("CARGO_PKG_VERSION")))
        .manual("Falcon Manual");
    let mut page = Vec::new();
    man.render(&mut page)?;
    page.extend(CLOSING_SECTIONS.bytes());
    fs::write(directory.join(man.get_filename()), page)?;
    (command.get_subcommands().filter(|command| !command.is_hide_set()))
        .try_for_each(|command| write_pages(command, directory))
}

const CLOSING_SECTIONS: &str = r#".SH "EXIT STATUS"
0 on success, 2 for arguments that cannot be parsed, and 1 for any other failure.
.SH "SEE ALSO"
.BR falcon (1)
lists the commands. The package has the guides and the reference in
.IR /usr/share/doc/falcon\-net .
"#;
