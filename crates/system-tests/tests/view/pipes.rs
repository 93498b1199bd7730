//! Without a terminal.

use std::fs::{self, File};
use std::io;
use std::process::Command;

use falcon_testkit::output_of;

use crate::{falcon, recorded};

/// The exit status, standard output and standard error.
fn outcome(command: &mut Command) -> (i32, String, String) {
    let (output, text) = (command.output().unwrap(), |bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn a_replay_prints_each_recorded_second_or_a_summary() {
    let here = recorded("edge1");
    let text = output_of(&mut falcon(&here, "replay run.jsonl"));
    assert_eq!(text.matches("To to-edge1 (2001:db8::7), DSCP 10: ").count(), 60);
    let worst = "Worst of the run: 8 ms of queuing at edge1 eth2, at 08:00:30.\n";
    assert!(
        text.ends_with(&format!("8 ms of queuing at edge1 eth2, class AF11.\n{worst}")),
        "{text}"
    );

    fs::write(here.path().join("names.toml"), "node = [{ id = 1, name = 'renamed' }]").unwrap();
    for (flags, words) in [
        ("--report", "Up to 8 ms of queuing at edge1 eth2, class AF11; 4 ms on average.\n"),
        (
            "--report csv",
            ",node,1,1,1,edge1,,,4,eth2,,8000,4000,8000,8000,1.0000,,0.5000,,,,,forward,,,,\n",
        ),
        ("--report=markdown --names names.toml", "|   1 | renamed    | ->eth2 |"),
    ] {
        let recording = File::open(here.path().join("run.jsonl")).unwrap();
        let summary = output_of(falcon(&here, &format!("replay - {flags}")).stdin(recording));
        assert!(summary.contains(words), "{summary}");
    }
}

#[test]
fn a_reader_that_has_seen_enough_is_no_error() {
    let here = recorded("edge1");
    for arguments in ["replay run.jsonl", "replay run.jsonl --report csv", "report run.jsonl -o -"]
    {
        let (_, closed) = io::pipe().unwrap();
        assert_eq!(outcome(falcon(&here, arguments).stdout(closed)), (0, "".into(), "".into()));
    }
}

#[test]
fn a_recording_that_was_cut_off_opens_with_a_warning() {
    let here = recorded("edge1");
    let file = File::options().write(true).open(here.path().join("run.jsonl")).unwrap();
    file.set_len(file.metadata().unwrap().len() - 20).unwrap();
    for arguments in ["replay run.jsonl --report", "report run.jsonl --html -"] {
        let (status, output, errors) = outcome(&mut falcon(&here, arguments));
        assert!(status == 0 && output.contains("599 answered"), "{output}");
        assert!(errors.starts_with("falcon: warning: run.jsonl:601: the recording was cut off"));
    }
}

#[test]
fn what_cannot_work_is_refused_and_no_recording_is_overwritten() {
    let here = recorded("edge1");
    let recording = fs::read(here.path().join("run.jsonl")).unwrap();
    fs::write(here.path().join("other.html"), &recording).unwrap();
    fs::write(here.path().join("notes"), "version = 1\n").unwrap();
    for (arguments, expected, complaint) in [
        ("replay absent", 1, "absent: cannot be read: No such file"),
        ("replay .", 1, ".: cannot be read: Is a directory"),
        ("report notes", 1, "notes:1: this is not a recording"),
        ("replay run.jsonl --names absent", 1, "absent: cannot be read"),
        ("report other.html", 1, "cannot write other.html"),
        ("report run.jsonl -o other.html", 1, "other.html: it exists and is not a report"),
        ("report run.jsonl -o absent/r.html", 1, "cannot write absent/r.html"),
        ("replay run.jsonl --speed 0", 2, "write a factor from 0.0625 to 1024"),
        ("replay run.jsonl --report cvs", 2, "csv"),
    ] {
        let (status, _, errors) = outcome(&mut falcon(&here, arguments));
        assert!(status == expected && errors.contains(complaint), "{arguments}: {status} {errors}");
    }
    assert_eq!(fs::read(here.path().join("other.html")).unwrap(), recording);
}
