//! The whole terminal, taken for a while and given back as it was, even by a panic.

use std::io::{self, BufWriter, IsTerminal, Stdout};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::{env, mem, panic, thread};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{getpgrp, tcgetpgrp};
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::crossterm::{cursor, execute, terminal};

pub(crate) struct Terminal {
    /// Never dropped, since it would then panic over a terminal that has gone.
    screen: mem::ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    keys: Receiver<KeyEvent>,
}

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

impl Terminal {
    /// A background job would be stopped for taking its terminal.
    pub(crate) fn is_available() -> bool {
        io::stdout().is_terminal()
            && env::var_os("TERM").is_none_or(|name| name != "dumb")
            && tcgetpgrp(io::stdout()) == Ok(getpgrp())
    }

    /// A process does this once.
    pub(crate) fn open() -> io::Result<Self> {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        let screen = ratatui::Terminal::new(CrosstermBackend::new(BufWriter::new(io::stdout())))?;
        let (sender, keys) = mpsc::sync_channel(WAITING_KEYS);
        let terminal = Self { screen: mem::ManuallyDrop::new(screen), keys };
        take()?;
        // Reading can block for good, as on half an escape sequence, so nothing waits for this thread.
        thread::Builder::new().name("keys".to_owned()).spawn(move || {
            while let Ok(event) = event::read() {
                if let Event::Key(key) = event
                    && sender.send(key).is_err()
                {
                    break;
                }
            }
        })?;
        Ok(terminal)
    }

    pub(crate) fn draw(&mut self, draw: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        // Another thread may have panicked, and its message must stay readable.
        if IS_TAKEN.load(Ordering::SeqCst) {
            self.screen.draw(|frame| draw(frame.buffer_mut()))?;
        }
        Ok(())
    }

    /// The next key that has been pressed, without waiting.
    pub(crate) fn next_key(&mut self) -> io::Result<Option<KeyCode>> {
        while let Ok(KeyEvent { code, modifiers, .. }) = self.keys.try_recv() {
            match (code, modifiers.contains(KeyModifiers::CONTROL)) {
                // A raw terminal does not turn it into a signal.
                (KeyCode::Char('c'), true) => return Ok(Some(KeyCode::Char('q'))),
                (KeyCode::Char('z'), true) => self.suspend()?,
                (KeyCode::Char('l'), true) => self.redraw()?,
                (KeyCode::Char(_), true) => {}
                _ => return Ok(Some(code)),
            }
        }
        Ok(None)
    }

    /// Stops the whole job, as the terminal would have.
    fn suspend(&mut self) -> io::Result<()> {
        restore();
        killpg(getpgrp(), Signal::SIGTSTP)?;
        take()?;
        self.redraw()
    }

    fn redraw(&mut self) -> io::Result<()> {
        let size = self.screen.size()?;
        self.screen.resize(size.into())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

fn take() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, Ordering::SeqCst);
    let clear = terminal::Clear(terminal::ClearType::All);
    execute!(io::stdout(), terminal::EnterAlternateScreen, clear, cursor::Hide)
}

fn restore() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        // The terminal may have gone.
        let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}

const WAITING_KEYS: usize = 256;
