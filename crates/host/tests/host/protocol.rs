//! The daemon's protocol as bytes, which later releases must keep accepting.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use falcon_host::blocking::Stream;
use falcon_testkit::{eventually, holds};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::daemon::{Host, PATIENCE, options};

pub(crate) const GREETING: &[u8] = b"FALCONCM\x00\x02";
/// Handle 0 to 127.0.0.1, DSCP 0, MTU 1000, weight 1, priority 4, the default controller.
const OPEN: &[u8] = &[0, 0, 0, 127, 0, 0, 1, 0, 0xe8, 7, 1, 4, 0];
const PING: u8 = 11;
const PONG: u8 = 5;

struct Raw(UnixStream);

impl Raw {
    fn greeting(host: &Host, greeting: &[u8]) -> Self {
        let mut socket = UnixStream::connect(host.directory.path().join("socket")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(greeting).unwrap();
        let mut reply = [0; 10];
        socket.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"FALCONCM\x00\x03");
        Self(socket)
    }

    fn send(&mut self, frame: &[u8]) {
        self.0.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).unwrap();
    }

    fn receive(&mut self) -> Vec<u8> {
        let mut len = [0; 4];
        self.0.read_exact(&mut len).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(len) as usize];
        self.0.read_exact(&mut frame).unwrap();
        frame
    }

    fn ask(&mut self, frame: &[u8]) -> Vec<u8> {
        self.send(frame);
        self.receive()
    }

    fn is_refused(&mut self, frame: &[u8], reason: &str) -> bool {
        String::from_utf8_lossy(&self.ask(frame)).contains(reason)
    }
}

#[test]
fn version_1_is_refused_in_the_same_write_as_the_greeting() {
    let host = Host::new();
    let mut socket = UnixStream::connect(host.directory.path().join("socket")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    // Clients are accepted in order, so the daemon has had its chance to greet the first.
    assert_eq!(host.status(), []);
    socket.set_nonblocking(true).unwrap();
    let mut reply = [0; 256];
    assert_eq!(socket.read(&mut reply).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

    socket.set_nonblocking(false).unwrap();
    socket.write_all(b"FALCONCM\x00\x01").unwrap();
    let len = socket.read(&mut reply).unwrap();
    let text = String::from_utf8_lossy(&reply[..len]);
    assert!(text.starts_with("FALCONCM") && text.contains("protocol version 1"), "{text}");
    assert_eq!(socket.read(&mut reply).unwrap(), 0);
}

#[test]
fn version_2_is_as_specified() {
    let host = Host::new();
    let mut client = Raw::greeting(&host, GREETING);
    assert_eq!(client.ask(OPEN), [2, 0, 1, 0], "handle 0 is in macroflow 0");
    assert_eq!(client.ask(&[2, 0, 2])[..4], [0, 0, 0xd0, 0x0f], "a grant of 2000 bytes");
    // Notify 2000; update with 100 received after 1 ms; query.
    let answer = client.ask(&[3, 0, 0xd0, 0x0f, 4, 0, 100, 0, 8, 0xc0, 0x84, 0x3d, 0, 8, 0]);
    assert_eq!(
        answer,
        [2, 0, 2, 1, 0x80, 0xe8, 0x92, 0x26, 0xc0, 0x84, 0x3d, 0xa0, 0xc2, 0x1e],
        "80 Mb/s, 1 ms, 0.5 ms"
    );
    assert_eq!(client.ask(&[1, 0, PING]), [3, 0, PONG]);
}

#[test]
fn a_garbled_frame_is_refused_whole_and_changes_nothing() {
    let host = Host::new();
    let mut client = Raw::greeting(&host, GREETING);
    assert!(
        client.is_refused(&[OPEN, &[99]].concat(), "garbled")
            && client.is_refused(&OPEN[..9], "garbled")
    );
    assert_eq!(host.status(), []);

    client.ask(OPEN);
    let before = host.status();
    assert!(
        client.is_refused(OPEN, "open already")
            && client.is_refused(&[4, 0, 0, 1, 0, 0, 0], "loss mode")
    );
    assert!(
        client.is_refused(&[&[5, 0][..], &f32::NAN.to_le_bytes().repeat(4)].concat(), "threshold")
    );
    assert_eq!(host.status(), before);

    client.0.write_all(&[0xff; 4]).unwrap();
    assert!(String::from_utf8_lossy(&client.receive()).contains("exceeds the limit"));
    assert!(
        String::from_utf8_lossy(&Raw::greeting(&host, b"GET / HTTP").receive())
            .contains("does not speak")
    );
}

#[test]
fn a_client_cannot_name_anothers_stream_and_its_crash_closes_its_own() {
    let host = Host::new();
    let mut owner = Raw::greeting(&host, GREETING);
    owner.ask(OPEN);
    owner.ask(&[2, 0, 10]);
    let before = host.status();
    let mut other = Raw::greeting(&host, GREETING);
    assert!(
        other.is_refused(&[3, 0, 100], "no open stream")
            && other.is_refused(&[10, 0, 0], "no open stream")
    );
    other.ask(&[1, 0]);
    assert_eq!(host.status()[0].stream_count, before[0].stream_count);

    drop(owner);
    eventually(|| holds(host.status().is_empty(), host.status()));
}

#[test]
fn random_frames_never_stop_the_daemon() {
    let host = Host::new();
    let mut client = Raw::greeting(&host, GREETING);
    let mut sink = client.0.try_clone().unwrap();
    let drain = std::thread::spawn(move || std::io::copy(&mut sink, &mut std::io::sink()));
    let frames = prop::collection::vec(prop_oneof![3 => 0..16u8, 1 => any::<u8>()], 0..12);
    let mut runner = TestRunner::deterministic();
    for _ in 0..20_000 {
        client.send(&[OPEN, &frames.new_tree(&mut runner).unwrap().current()].concat());
    }
    client.0.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(drain.join().unwrap().unwrap() > 20_000);
    assert!(Stream::open(&host.connect(), &options()).is_ok());
}
