//! Screens as snapshots, and the keys that lead to them. `INSTA_UPDATE=always` writes them anew.

use falcon_view::Session;
use falcon_view::sample::{Aggregate, Label, Queue, Reply, Run, Sample};
use falcon_view::screen::{Command, Key, Playback, View};
use insta::assert_snapshot;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier};

use crate::samples::{
    MS, backpressure, congested, dropping, reply, run, session, several, single, unexplained,
};

struct Screen {
    view: View,
    session: Session,
}

impl Screen {
    fn of(session: Session) -> Self {
        Self { view: View::new(&session, true), session }
    }

    fn after(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            self.view.press(key_of(key), &mut self.session);
        }
        self
    }

    fn buffer(&self, width: u16, height: u16) -> Buffer {
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
        self.view.draw(&self.session, &mut buffer);
        buffer
    }

    fn sized(&self, width: u16, height: u16) -> String {
        let buffer = self.buffer(width, height);
        let line = |y| (0..width).map(|x| buffer[(x, y)].symbol()).collect::<String>();
        (0..height).map(|y| line(y).trim_end().to_owned() + "\n").collect()
    }

    fn text(&self) -> String {
        self.sized(80, 24)
    }

    #[track_caller]
    fn shows(&mut self, words: &str) -> &mut Self {
        assert!(self.text().contains(words), "no `{words}` in\n{}", self.text());
        self
    }
}

fn key_of(key: char) -> Key {
    match key {
        '↑' => Key::Up,
        '↓' => Key::Down,
        '←' => Key::Left,
        '→' => Key::Right,
        '\n' => Key::Enter,
        '\x1b' => Key::Esc,
        key => Key::Char(key),
    }
}

/// Probes that take turns among three paths.
fn all_paths() -> Session {
    session(Run { all_paths: true, ..run(&[("receiver", 0)]) }, 1500, |_, tick| {
        let (spine, delay) =
            [("a", 0), ("b", tick * 4000), ("b", tick * 4000), ("", 0)][tick as usize % 4];
        let mut reply = reply(&[("leaf1", 0), (spine, delay), ("leaf2", 0)]);
        let port = [4, 5, 5, 6][tick as usize % 4];
        reply.hops[0].egress =
            Label { id: Some(port), name: Some(format!("eth{}", port - 2).into()) };
        Some(reply)
    })
}

#[test]
fn a_congested_path() {
    let mut screen = Screen::of(single(1500, congested));
    screen.shows("\n8 ms of queuing at edge1 eth2, class AF11.\n");
    assert_snapshot!("congested", screen.text());
    assert_snapshot!("congested_wide", screen.after("↓↓-").sized(132, 26));
}

#[test]
fn backpressure_has_a_root_and_victims() {
    assert_snapshot!(Screen::of(single(600, |_| backpressure())).text());
}

#[test]
fn delay_that_no_reading_shows_is_placed_and_has_a_row() {
    let mut screen = Screen::of(single(1500, unexplained));
    screen.shows("\n110 ms between edge1 and core is in no queue that we can read.\n");
    assert_snapshot!("unexplained", screen.text());
    screen.after("4").shows("between edge1 and c");
}

#[test]
fn drops_marks_and_the_links_total_have_columns() {
    let screen = Screen::of(single(600, |_| dropping()));
    assert_snapshot!("dropping", screen.text());
    assert!(screen.sized(110, 24).contains(" 180 kB "));
}

#[test]
fn an_aggregate_has_one_row() {
    let queue = Queue { bytes: Some(50_000), congested: true, ..Queue::default() };
    let bottleneck = Some(Label { id: Some(4), name: None });
    let whole = Aggregate { queue, bottleneck, longest_ns: Some(8 * MS), ..Aggregate::default() };
    let reply = Reply { hops: Vec::new(), aggregate: Some(whole), ..congested(1499) };
    assert_snapshot!(Screen::of(single(600, |_| reply.clone())).text());
}

#[test]
fn a_long_path_keeps_its_bottleneck_and_then_the_chosen_row_in_sight() {
    let names: Vec<_> = (1..=30).map(|n| format!("router-{n}.backbone.example.net")).collect();
    let routers: Vec<_> = (names.iter().zip(1..))
        .map(|(name, n)| (&**name, if n == 21 { 9 * MS } else { 0 }))
        .collect();
    let mut screen = Screen::of(single(300, |_| reply(&routers)));
    assert_snapshot!(screen.text());
    screen.after("↓↓").shows("rows 1-").shows("Queuing at router-1.backbone.example.net eth2");
}

#[test]
fn destinations_and_classes_have_tabs() {
    let mut screen = Screen::of(several());
    assert_snapshot!("classes", screen.after("3").text());
    assert_snapshot!("destinations", screen.after("→↓").text());
    screen.after("\n").shows("[1 Hops]").shows("To backup").shows("west");
    screen.after("c").shows("To backup (2001:db8::6), class EF");
    screen.after("d").shows("No FALCON reply from dark.");
    screen.after("d").shows("To receiver").shows("class EF").shows("No queue at any FALCON node;");
    screen.after("CD←").shows("[4 Destinations (3)]").shows("To dark (2001:db8::4), class AF11");
}

#[test]
fn paths_have_a_tab() {
    let mut screen = Screen::of(all_paths());
    assert_snapshot!(screen.after("↓").text());
    screen.after("\n").shows("path 2").shows("of queuing at b eth2.");
    screen.after("p").shows("path 3").shows("unobserved router");
}

#[test]
fn a_path_that_probes_have_left_says_so() {
    let mut screen = Screen::of(single(500, |tick| match tick {
        ..300 => congested(1499),
        _ => Reply { path_changed: tick == 300, ..reply(&[("west", 0)]) },
    }));
    screen.shows("path 2").shows("Path changes: 1.");
    screen.after("p").shows("Probes left this path 2 s ago").shows("edge1");
    screen.after("\x1b").shows("west");
}

#[test]
fn help_lists_the_keys_of_a_trace_or_of_a_replay() {
    let mut screen = Screen::of(single(1, congested));
    assert_snapshot!(screen.after("?").text());
    screen.after("r").shows("1 answered");
    screen.view.playback = Some(Playback { speed: 1.0, has_ended: false });
    screen.after("h").shows("Skip back").shows("A value that is unavailable");
}

#[test]
fn a_frozen_screen_stands_still_while_probes_are_counted() {
    let mut screen = Screen::of(single(1500, congested));
    let frozen = screen.after("f").shows("FROZEN 0:14").text();
    let reply = Some(congested(0));
    screen.session.add(Sample {
        routers: None,
        time_ns: 20_000 * MS,
        target: 0,
        seq: 1501,
        limited: false,
        reply,
    });
    assert_eq!(screen.text(), frozen);
    screen.after(" ").shows("live 0:20").shows("1501 answered");
    screen.after("r").shows("0 answered").shows("Waiting for a reply.");
}

#[test]
fn a_replay_has_a_speed_and_can_skip() {
    let Screen { view, session } = &mut Screen::of(single(1500, congested));
    assert_eq!(view.press(Key::Char(']'), session), None);
    view.playback = Some(Playback { speed: 1.0, has_ended: false });
    assert_eq!(view.press(Key::Char('['), session), Some(Command::Skip(-15_000_000_000)));
    assert_eq!(view.press(Key::Char('q'), session), Some(Command::Quit));
    let mut screen = Screen { view: view.clone(), session: session.clone() };
    screen.after(">>").shows("replay 4x 08:00:14");
    screen.after(&">".repeat(20)).after("f").shows("PAUSED 1024x");
}

#[test]
fn without_colour_the_same_rows_stand_out() {
    let mut screen = Screen::of(single(600, |_| backpressure()));
    let colored = screen.buffer(80, 24);
    let text = screen.text();
    let row_of = |name| text.lines().position(|line| line.contains(name)).unwrap() as u16;
    let rows = ["1 leaf1", "3 leaf2", "local"].map(|name| (8, row_of(name)));
    assert_eq!(rows.map(|at| colored[at].fg), [Color::Yellow, Color::Magenta, Color::Reset]);

    screen.view = View::new(&screen.session, false);
    let plain = screen.buffer(80, 24);
    assert_eq!(screen.text(), text);
    assert!(plain.content.iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset)));
    assert_eq!(rows.map(|at| plain[at].modifier.contains(Modifier::BOLD)), [true, true, false]);
    assert!(plain[(8, row_of("    path"))].modifier.contains(Modifier::REVERSED));
}

#[test]
fn a_name_cannot_command_the_terminal() {
    let name = "\x1b]0;x\x07\u{9b}\u{202e}";
    let mut screen = Screen::of(session(run(&[(name, 0)]), 1, |_, _| Some(reply(&[(name, MS)]))));
    screen.shows(r"1 ms of queuing at \u{1b}]0;x\u{7}\u{9b}\u{202e} eth2.");
}

#[test]
fn any_keys_at_any_size_draw_without_a_panic() {
    let keys: Vec<_> = "1234←→↑↓\n\x1bpPcCdD+-f?<>[]".chars().collect();
    let mut random = fastrand::Rng::with_seed(1);
    let wide = single(10, |_| reply(&[("東京-核心-路由器-一号機", u64::MAX / 2), ("", 0)]));
    for session in [several(), all_paths(), wide, single(0, congested)] {
        let mut screen = Screen::of(session);
        for turn in 0..600 {
            screen.after(
                &if turn == 550 { 'r' } else { keys[random.usize(..keys.len())] }.to_string(),
            );
            screen.buffer(random.u16(..140), random.u16(..40));
        }
    }
    assert!(Screen::of(several()).sized(39, 24).starts_with("Enlarge the window to 40x10"));
}
