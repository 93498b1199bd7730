//! A command on a real terminal of 80x24, which is tmux.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{eventually, holds, output_of};

/// A tmux server of its own, which ends with this value.
#[derive(Debug)]
pub struct Tmux {
    directory: PathBuf,
}

impl Tmux {
    /// Runs a line of shell in `directory`, where it also keeps its files.
    pub fn run(directory: &Path, line: &str) -> Self {
        let files = (0..).map(|count| directory.join(format!("tmux-{count}")));
        let tmux = Self { directory: { files }.find(|free| !free.exists()).unwrap() };
        fs::create_dir(&tmux.directory).unwrap();
        let script = "stty -g >\"$1/before\"; sh -c \"echo \\$\\$ >'$1/pid'; exec env $2\"; status=$?; \
                      stty -g >\"$1/after\"; echo $status >\"$1/status\"; exec sleep 600";
        let mut command = tmux.command("new-session -d -x 80 -y 24");
        command.args(["sh", "-c", script, "sh"]).arg(&tmux.directory).arg(line);
        output_of(command.current_dir(directory).env_remove("NO_COLOR"));
        tmux
    }

    /// The command's process.
    pub fn pid(&self) -> i32 {
        self.await_number("pid")
    }

    /// Presses keys, given by tmux's names with spaces between.
    pub fn press(&self, keys: &str) {
        self.ask(&format!("send-keys {keys}"));
    }

    /// Gives the terminal another size.
    pub fn resize(&self, width: u16, height: u16) {
        self.ask(&format!("resize-window -x {width} -y {height}"));
    }

    /// Waits until the screen shows `text`, and gives the screen.
    #[track_caller]
    pub fn await_text(&self, text: &str) -> String {
        eventually(|| match self.ask("capture-pane -p") {
            screen if screen.contains(text) => Ok(screen),
            screen => Err(format!("no `{text}` in\n{screen}")),
        })
    }

    /// Whether any of the screen has a colour.
    pub fn has_color(&self) -> bool {
        let screen = self.ask("capture-pane -p -e");
        let styles = screen.split("\x1b[").skip(1).filter_map(|rest| rest.split_once('m'));
        let mut codes = styles.flat_map(|(codes, _)| codes.split(';')).flat_map(str::parse::<u8>);
        codes.any(|code| matches!(code, 30..=38 | 40..=48 | 90..=107))
    }

    /// Whether the alternate screen is on, or the cursor hidden.
    pub fn is_taken(&self) -> bool {
        self.ask("display-message -p #{alternate_on}#{cursor_flag}").trim() != "01"
    }

    /// Waits for the command's end, checks that it left the terminal as it was, and gives its status.
    #[track_caller]
    pub fn await_restored(&self) -> i32 {
        let status = self.await_number("status");
        let settings = |when| fs::read_to_string(self.directory.join(when)).unwrap();
        assert_eq!(settings("before"), settings("after"));
        eventually(|| holds(!self.is_taken(), "the screen is still taken"));
        status
    }

    fn await_number(&self, file: &str) -> i32 {
        eventually(|| {
            let text = fs::read_to_string(self.directory.join(file)).unwrap_or_default();
            text.trim().parse().map_err(|_| format!("no {file}:\n{}", self.ask("capture-pane -p")))
        })
    }

    fn ask(&self, words: &str) -> String {
        output_of(&mut self.command(words))
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.directory.join("socket"));
        command.args(words.split(' ')).env("LC_ALL", "C.UTF-8").env_remove("TMUX");
        command
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.command("kill-server").output();
    }
}
