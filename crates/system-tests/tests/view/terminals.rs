//! On a real terminal.

use std::fs::File;
use std::{env, io};

use falcon_testkit::Tmux;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};

use crate::terminal::Terminal;
use crate::{FALCON, recorded};

#[test]
fn a_replay_obeys_its_keys_and_ctrl_c_restores_the_terminal() {
    let here = recorded("edge1");
    let tmux = Tmux::run(here.path(), &format!("'{FALCON}' replay run.jsonl --speed 1024"));
    tmux.await_text("END 1024x 08:01:00");
    tmux.await_text("8 ms of queuing at edge1 eth2, class AF11.");
    assert!(tmux.is_taken() && tmux.has_color());

    tmux.press("f [ + [ [ ]");
    tmux.await_text("PAUSED 1024x 08:00:20");
    tmux.await_text("No queue at any FALCON node; the other routers may have one.");
    tmux.press("Tab");
    tmux.await_text("[2 Paths]");
    tmux.press("Left Down");
    tmux.await_text("Queuing at edge1 eth2");
    tmux.resize(120, 30);
    tmux.await_text("CAPACITY");
    tmux.press("?");
    tmux.await_text("Help");

    tmux.press("C-c");
    assert_eq!(tmux.await_restored(), 0);
    tmux.await_text("DSCP 10: 200 answered, 0 lost");
}

#[test]
fn no_color_is_obeyed_and_a_signal_restores_the_terminal() {
    let here = recorded("edge1");
    let command = format!("NO_COLOR=1 '{FALCON}' replay run.jsonl --speed 1024");
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        let tmux = Tmux::run(here.path(), &command);
        tmux.await_text("B bottleneck");
        assert!(tmux.is_taken() && !tmux.has_color());
        kill(Pid::from_raw(tmux.pid()), signal).unwrap();
        assert_eq!(tmux.await_restored(), 0);
    }
}

#[test]
fn a_pipe_that_has_stalled_does_not_hold_up_a_key() {
    let here = recorded("edge1");
    let pipe = here.path().join("pipe");
    mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    let tmux = Tmux::run(here.path(), &format!("'{FALCON}' replay - --speed 1024 <pipe"));
    let mut writer = File::options().write(true).open(pipe).unwrap();
    io::copy(&mut File::open(here.path().join("run.jsonl")).unwrap(), &mut writer).unwrap();
    tmux.await_text("600 answered");
    tmux.press("[ q");
    assert_eq!(tmux.await_restored(), 0);
}

#[test]
fn a_panic_restores_the_terminal_and_stays_readable() {
    const NAME: &str = "terminals::a_panic_restores_the_terminal_and_stays_readable";
    if env::var_os("PANIC_ON_TERMINAL").is_some() {
        let mut terminal = Terminal::open().unwrap();
        terminal.draw(|_| panic!("while drawing")).unwrap();
    }
    let (here, own) = (tempfile::tempdir().unwrap(), env::current_exe().unwrap());
    let command = format!(
        "PANIC_ON_TERMINAL=1 RUST_BACKTRACE=0 '{}' --exact {NAME} --nocapture",
        own.display()
    );
    let tmux = Tmux::run(here.path(), &command);
    assert_eq!(tmux.await_restored(), 101);
    tmux.await_text("\nwhile drawing\n");
}
