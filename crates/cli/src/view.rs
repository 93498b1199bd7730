//! What `falcon trace` and `falcon replay` share: the live view, the text of a pipe, and summaries.

mod terminal;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use falcon_config::Names;
use falcon_view::screen::{Command, View};
use falcon_view::{Session, summary, text};

use self::terminal::Terminal;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(crate) struct Arguments {
    /// Print only a summary, at the end; a table unless FORMAT is given
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, default_missing_value = "table", ignore_case = true)]
    pub(crate) report: Option<Format>,

    /// Print text on a terminal too, as in a pipe
    #[arg(long)]
    plain: bool,

    /// The names of the domain's nodes and interfaces [default: those of a recording; for a trace,
    /// $FALCON_NAMES or else /etc/falcon/names.toml]
    #[arg(long, value_name = "FILE")]
    names: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    Csv,
    #[value(alias = "md")]
    Markdown,
}

/// The view, on this process's terminal.
pub(crate) struct Live {
    pub(crate) view: View,
    terminal: Terminal,
    next_frame: Instant,
}

/// Prints a session once in each second of its time, and at its end.
#[derive(Debug, Default)]
pub(crate) struct Printer {
    printed_ns: Option<u64>,
}

impl Arguments {
    pub(crate) fn is_live(&self) -> bool {
        self.report.is_none() && !self.plain && Terminal::is_available()
    }

    /// The names that the flag gives, or with `or_default` those of this host.
    pub(crate) fn names(&self, or_default: bool) -> Result<Names, falcon_config::Error> {
        match &self.names {
            None if !or_default => Ok(Names::default()),
            path => Names::find(path.as_deref()),
        }
    }
}

impl Format {
    pub(crate) fn print(self, session: &Session) -> io::Result<()> {
        let summary = match self {
            Self::Table => summary::table(session),
            Self::Csv => summary::csv(session),
            Self::Markdown => summary::markdown(session),
        };
        io::stdout().write_all(summary.as_bytes())
    }
}

impl Live {
    /// How long a key may wait for [`Self::turn`] without seeming slow.
    pub(crate) const TURN: Duration = Duration::from_millis(20);

    pub(crate) fn open(session: &Session) -> io::Result<Self> {
        let view = View::new(session, wants_color());
        Ok(Self { view, terminal: Terminal::open()?, next_frame: Instant::now() })
    }

    /// Acts on the keys up to the first that gives a command, and draws if it is time.
    pub(crate) fn turn(&mut self, session: &mut Session) -> io::Result<Option<Command>> {
        while let Some(key) = self.terminal.next_key()? {
            self.next_frame = Instant::now();
            if let Some(command) = self.view.press(key, session) {
                return Ok(Some(command));
            }
        }
        if Instant::now() >= self.next_frame {
            self.terminal.draw(|buffer| self.view.draw(session, buffer))?;
            self.next_frame = Instant::now() + FRAME;
        }
        Ok(None)
    }
}

impl Printer {
    pub(crate) fn print_if_due(&mut self, session: &Session) -> io::Result<()> {
        let is_due = session.now_ns() >= self.printed_ns.unwrap_or(0) + PRINT_PERIOD_NS;
        if is_due { self.print(session) } else { Ok(()) }
    }

    fn print(&mut self, session: &Session) -> io::Result<()> {
        let gap = if self.printed_ns.replace(session.now_ns()).is_some() { "\n" } else { "" };
        io::stdout().write_all(format!("{gap}{}", text::of(session)).as_bytes())
    }

    /// The same, and then the worst of the whole run.
    pub(crate) fn print_last(&mut self, session: &Session) -> io::Result<()> {
        self.print(session)?;
        io::stdout().write_all(text::worst(session).as_bytes())
    }
}

/// Whether `NO_COLOR` allows it.
pub(crate) fn wants_color() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

const FRAME: Duration = Duration::from_millis(100);
const PRINT_PERIOD_NS: u64 = 1_000_000_000;
