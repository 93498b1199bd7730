//! `falcon completions` and `falcon man`, which describe the arguments that this build has.

#[cfg(all(test, feature = "linux"))]
mod tests;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use falcon_output::{Finished, Kind, Outputs};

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
                falcon_output::create_directory(&directory)?;
                Ok(falcon_output::commit(write_pages(&falcon, &directory)?)?)
            }
        }
    }
}

fn write_pages(command: &clap::Command, directory: &Path) -> anyhow::Result<Vec<Finished>> {
    let man = Man::new(command.clone())
        // An empty date would be left out, and the next two would each move up.
        .date(" ")
        .source(concat!("Falcon ", env!("CARGO_PKG_VERSION")))
        .manual(MANUAL);
    let mut page = Vec::new();
    man.render(&mut page)?;
    page.extend(CLOSING_SECTIONS.bytes());
    let path = directory.join(man.get_filename());
    let mut pages = vec![Outputs::default().check(&path, PAGE)?.write(page)?];
    for command in command.get_subcommands().filter(|command| !command.is_hide_set()) {
        pages.extend(write_pages(command, directory)?);
    }
    Ok(pages)
}

const MANUAL: &str = "Falcon Manual";
const PAGE: Kind = Kind {
    name: "a man page of this program",
    recognizes: |head| {
        let is_title = |line: &str| line.starts_with(".TH ") && line.contains(MANUAL);
        String::from_utf8_lossy(head).lines().any(is_title)
    },
};

const CLOSING_SECTIONS: &str = r#".SH "EXIT STATUS"
0 on success, 2 for arguments that cannot be parsed, and 1 for any other failure.
.SH "SEE ALSO"
.BR falcon (1)
lists the commands. The package has the guides and the reference in
.IR /usr/share/doc/falcon\-net .
"#;
