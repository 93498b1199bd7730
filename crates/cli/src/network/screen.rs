//! A block of text that changes: redrawn in place on a terminal, and printed now and then in a pipe.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

#[derive(Debug)]
pub(super) struct Screen {
    is_terminal: bool,
    lines_drawn: usize,
    next_frame: Instant,
}

impl Screen {
    pub(super) fn new() -> Self {
        let is_terminal = io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        let first_wait = if is_terminal { Duration::ZERO } else { PIPE_PERIOD };
        Self { is_terminal, lines_drawn: 0, next_frame: Instant::now() + first_wait }
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// Whether the last frame has stood long enough.
    pub(super) fn is_due(&self) -> bool {
        Instant::now() >= self.next_frame
    }

    pub(super) fn draw(&mut self, text: &str) -> io::Result<()> {
        let frame = match (self.is_terminal, self.lines_drawn) {
            (false, 0) => text.to_owned(),
            (false, _) => format!("\n{text}"),
            (true, lines) => {
                let rewind = if lines > 0 { format!("\r\x1b[{lines}A") } else { String::new() };
                // Wrapping is off meanwhile, or a narrow terminal would spoil the count of lines.
                format!("\x1b[?7l{rewind}{}\x1b[J\x1b[?7h", text.replace('\n', "\x1b[K\n"))
            }
        };
        self.lines_drawn = text.lines().count();
        self.next_frame =
            Instant::now() + if self.is_terminal { TERMINAL_PERIOD } else { PIPE_PERIOD };
        let mut out = io::stdout().lock();
        out.write_all(frame.as_bytes())?;
        out.flush()
    }
}

const TERMINAL_PERIOD: Duration = Duration::from_millis(100);
const PIPE_PERIOD: Duration = Duration::from_secs(1);
