//! Captures in, text and JSON out.

mod containers;
mod dissector;
mod files;
mod kinds;
mod others;
mod packets;
mod wireshark;

use falcon_capture::{Counts, Error, Options, decode};
use serde_json::Value;

/// All that is printed, whether or not the capture is read to its end.
fn run(capture: &[u8], options: &Options) -> (String, Result<Counts, Error>) {
    let mut out = Vec::new();
    let outcome = decode(capture, &mut out, options);
    (String::from_utf8(out).unwrap(), outcome)
}

fn as_json() -> Options {
    let mut options = Options::default();
    options.is_json = true;
    options
}

#[track_caller]
fn lines_with(capture: &[u8], options: &Options) -> Vec<Value> {
    let (text, outcome) = run(capture, options);
    outcome.unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn lines(capture: &[u8]) -> Vec<Value> {
    lines_with(capture, &as_json())
}

/// The line of one IPv6 packet.
#[track_caller]
fn line_of(packet: &[u8]) -> Value {
    lines(&files::pcap(files::RAW, &[packet])).remove(0)
}

/// One field of each item of a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}
