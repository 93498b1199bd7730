//! A block of text that changes: redrawn in place on a terminal, and printed now and then in a pipe.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};

#[derive(Debug)]
pub(super) struct Screen {
    is_terminal: bool,
    lines_drawn: usize,
    next_frame: Instant,
    /// The terminal's settings from before its echo was switched off.
    echoing: Option<Termios>,
}

impl Screen {
    pub(super) fn new() -> Self {
        let is_terminal = io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        let first_wait = if is_terminal { Duration::ZERO } else { PIPE_PERIOD };
        Self { is_terminal, lines_drawn: 0, next_frame: Instant::now() + first_wait, echoing: None }
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// Whether the last frame has stood long enough.
    pub(super) fn is_due(&self) -> bool {
        Instant::now() >= self.next_frame
    }

    pub(super) fn draw(&mut self, text: &str) -> io::Result<()> {
        // Lines that have scrolled off the top could not be redrawn.
        let height = terminal_size::terminal_size()
            .filter(|_| self.is_terminal)
            .map(|(_, height)| usize::from(height.0));
        let text: String = text
            .split_inclusive('\n')
            .take(height.map_or(usize::MAX, |height| height.max(2) - 1))
            .collect();
        if self.is_terminal && self.lines_drawn == 0 {
            self.echoing = silence_keys();
        }
        let frame = match (self.is_terminal, self.lines_drawn) {
            (false, 0) => text.clone(),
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

impl Drop for Screen {
    fn drop(&mut self) {
        if let Some(settings) = &self.echoing {
            // The terminal may have gone.
            let _ = tcsetattr(io::stdout(), SetArg::TCSANOW, settings);
        }
    }
}

/// An echoed Enter would move the cursor from under the frame. A background job may not do this.
fn silence_keys() -> Option<Termios> {
    let before =
        tcgetattr(io::stdout()).ok().filter(|_| tcgetpgrp(io::stdout()) == Ok(getpgrp()))?;
    let mut silent = before.clone();
    silent.local_flags.remove(LocalFlags::ECHO);
    tcsetattr(io::stdout(), SetArg::TCSANOW, &silent).ok().map(|()| before)
}

const TERMINAL_PERIOD: Duration = Duration::from_millis(100);
const PIPE_PERIOD: Duration = Duration::from_secs(1);
