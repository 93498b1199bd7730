//! The live view: what is shown, and what each key does to that.

mod chart;
mod frame;
mod grid;
mod help;
mod hops;
mod lists;
mod tone;

use ratatui::buffer::Buffer;
pub use ratatui::crossterm::event::KeyCode as Key;

use crate::sample::Target;
use crate::{History, Path, Session, Trace};

/// The state of the screen.
#[derive(Debug, Clone, Default)]
pub struct View {
    /// How a recording is being played; `None` while live.
    pub playback: Option<Playback>,
    has_color: bool,
    tab: Tab,
    /// The index of the shown target.
    target: usize,
    choice: Choice,
    /// An index into [`WINDOWS`].
    window: usize,
    shows_help: bool,
    is_frozen: bool,
    /// What is shown while a live run goes on behind a frozen screen.
    still: Option<Session>,
}

/// What is shown of the target.
#[derive(Debug, Clone, Copy, Default)]
struct Choice {
    /// The number of the shown path; `None` for the one that probes take.
    path: Option<usize>,
    /// The index of the charted row; `None` for the one that says most.
    row: Option<usize>,
}

/// The state of a replay.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Playback {
    /// Recorded seconds for each real one.
    pub speed: f64,
    /// Whether the last sample has been shown.
    pub has_ended: bool,
}

/// What a key asks the view's caller to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command {
    /// End.
    Quit,
    /// Move through the recording by this many nanoseconds.
    Skip(i64),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Tab {
    #[default]
    Hops,
    Paths,
    Classes,
    Destinations,
}

impl Playback {
    /// The lowest and the highest speed.
    pub const SPEEDS: (f64, f64) = (1.0 / 16.0, 1024.0);
}

impl View {
    /// The first screen of a session. Without `has_color`, letters, bold and reverse video say it all.
    pub fn new(session: &Session, has_color: bool) -> Self {
        let tab = if session.run().all_paths { Tab::Paths } else { Tab::Hops };
        Self { has_color, tab, window: 1, ..Self::default() }
    }

    /// Whether the screen stands still. A replay should then pause.
    pub fn is_frozen(&self) -> bool {
        self.is_frozen
    }

    /// Draws into a blank buffer of any size.
    pub fn draw(&self, session: &Session, buffer: &mut Buffer) {
        frame::draw(self, self.still.as_ref().unwrap_or(session), buffer);
    }

    /// Acts on a key.
    pub fn press(&mut self, key: Key, session: &mut Session) -> Option<Command> {
        if std::mem::take(&mut self.shows_help) && key != Key::Char('q') {
            return None;
        }
        match key {
            Key::Char('q') => return Some(Command::Quit),
            Key::Char('?' | 'h') => self.shows_help = true,
            Key::Char('f' | ' ') => {
                self.is_frozen = !self.is_frozen;
                self.still = (self.is_frozen && self.playback.is_none()).then(|| session.clone());
            }
            Key::Char('r') => {
                session.reset();
                self.choice = Choice::default();
                self.is_frozen = false;
                self.still = None;
            }
            Key::Char('+' | '=') => self.window = self.window.saturating_sub(1),
            Key::Char('-') => self.window = (self.window + 1).min(WINDOWS.len() - 1),
            Key::Char(key @ ('<' | '>')) => {
                let playback = self.playback.as_mut()?;
                let (slowest, fastest) = Playback::SPEEDS;
                let factor = if key == '>' { 2.0 } else { 0.5 };
                playback.speed = (playback.speed * factor).clamp(slowest, fastest);
            }
            Key::Char(key @ ('[' | ']')) => {
                let step = (WINDOWS[self.window] * session.slot_ns()) as i64;
                return self.playback.map(|_| Command::Skip(if key == ']' { step } else { -step }));
            }
            _ => {
                let still = self.still.take();
                self.navigate(key, still.as_ref().unwrap_or(session));
                self.still = still;
            }
        }
        None
    }

    fn navigate(&mut self, key: Key, session: &Session) {
        let next_tab = |is_forward| TABS[step_index(self.tab as usize, TABS.len(), is_forward)];
        match key {
            Key::Char(digit @ '1'..='4') => self.tab = TABS[digit as usize - '1' as usize],
            Key::Left | Key::BackTab => self.tab = next_tab(false),
            Key::Right | Key::Tab => self.tab = next_tab(true),
            Key::Enter => self.tab = Tab::Hops,
            Key::Esc => self.choice = Choice::default(),
            Key::Down | Key::Char('j') => self.step(self.tab, true, session),
            Key::Up | Key::Char('k') => self.step(self.tab, false, session),
            Key::Char(key @ ('p' | 'P')) => self.step(Tab::Paths, key == 'p', session),
            Key::Char(key @ ('c' | 'C')) => self.step(Tab::Classes, key == 'c', session),
            Key::Char(key @ ('d' | 'D')) => self.step(Tab::Destinations, key == 'd', session),
            _ => {}
        }
    }

    /// Chooses the next or the previous of what a tab lists.
    fn step(&mut self, tab: Tab, is_forward: bool, session: &Session) {
        let trace = self.trace(session);
        let path = self.shown_path(session);
        match (tab, path) {
            (Tab::Hops, Some(_)) => {
                let shown = self.directions(session);
                let rows = shown.iter().map(|(_, path)| path.rows().len()).sum();
                self.choice.row = Some(step_index(self.charted_row(&shown), rows, is_forward));
            }
            (Tab::Paths, Some(path)) => {
                let index = trace.paths.iter().position(|other| other.number == path.number);
                let next = step_index(index.unwrap_or(0), trace.paths.len(), is_forward);
                self.choice = Choice { path: Some(trace.paths[next].number), row: None };
            }
            (Tab::Hops | Tab::Paths, None) => {}
            (Tab::Classes | Tab::Destinations, _) => {
                let targets = self.targets(tab, session);
                let index = targets.iter().position(|&target| target == self.target).unwrap_or(0);
                self.target = targets[step_index(index, targets.len(), is_forward)];
                self.choice = Choice::default();
            }
        }
    }

    fn trace<'a>(&self, session: &'a Session) -> &'a Trace {
        &session.traces()[self.target]
    }

    /// Probes that take turns among paths would make the latest flicker, so the first is shown.
    fn shown_path<'a>(&self, session: &'a Session) -> Option<&'a Path> {
        let trace = self.trace(session);
        let chosen = trace.paths.iter().find(|path| Some(path.number) == self.choice.path);
        chosen.or(if session.run().all_paths { trace.paths.first() } else { trace.path() })
    }

    /// The shown path, and that of the other direction if it is read too. The way out comes first.
    fn directions<'a>(&self, session: &'a Session) -> Vec<(&'a Trace, &'a Path)> {
        let shown = self.trace(session);
        let other = Target { reverse: !shown.target.reverse, ..shown.target.clone() };
        let other = session.traces().iter().find(|trace| trace.target == other);
        let mut both: Vec<_> = [
            Some(shown).zip(self.shown_path(session)),
            other.and_then(|it| Some((it, it.path()?))),
        ]
        .into_iter()
        .flatten()
        .collect();
        both.sort_by_key(|(trace, _)| trace.target.reverse);
        both
    }

    /// Among the rows of all `directions`. Unless one has been chosen, it is of the worse direction.
    fn charted_row(&self, directions: &[(&Trace, &Path)]) -> usize {
        let mut before = 0;
        let mut main = (None, 0);
        for (_, path) in directions {
            let (rows, index) = (path.rows(), path.main_row());
            let mean = rows[index].series.and_then(|series| series.delays.mean());
            if before == 0 || mean > main.0 {
                main = (mean, before + index);
            }
            before += rows.len();
        }
        self.choice.row.unwrap_or(main.1).min(before - 1)
    }

    /// The indexes of the shown destination's classes, or of the shown class's destinations.
    fn targets(&self, tab: Tab, session: &Session) -> Vec<usize> {
        let all = &session.run().targets;
        let shown = &self.trace(session).target;
        let is_listed = |&index: &usize| match (tab, &all[index]) {
            (Tab::Classes, other) => Target { dscp: shown.dscp, ..other.clone() } == *shown,
            (_, other) => other.dscp == shown.dscp,
        };
        (0..all.len()).filter(is_listed).collect()
    }

    /// The highest values of `history` in the shown span of time, as `count` columns of whole slots.
    /// They keep their bounds as time passes, so that a picture moves but does not flicker.
    fn columns(&self, session: &Session, history: &History, count: usize) -> Vec<Option<u64>> {
        let width = WINDOWS[self.window].div_ceil(count.max(1) as u64) * session.slot_ns();
        let start = (session.now_ns() / width + 1) as i64 - count as i64;
        history.columns(start * width as i64, width, count)
    }
}

/// The index after or before `index`, wrapping around.
fn step_index(index: usize, count: usize, is_forward: bool) -> usize {
    (index + if is_forward { 1 } else { count - 1 }) % count
}

const TABS: [Tab; 4] = [Tab::Hops, Tab::Paths, Tab::Classes, Tab::Destinations];
/// The spans of time that can be shown, in slots.
const WINDOWS: [u64; 4] = [50, 150, 300, History::SLOTS];
