//! The daemon's protocol for the fuzzer, without a daemon.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use falcon_cm::Time;

use crate::daemon::{Sharing, Streams};
use crate::protocol::{Command, Notice, Wire};
use crate::session::Session;
pub use crate::udp::fuzzing::feedback;

/// Takes `bytes` as what a client says, and also as what a daemon does. Gives the commands carried out.
pub fn protocol(bytes: &[u8]) -> usize {
    read::<Notice>(bytes);
    let mut config = crate::Config::default();
    config.has_prober = true;
    let mut streams = Streams::new(config, Sharing::Nobody).expect("the defaults are valid");
    let mut session = Session { max_streams: 64, ..Session::default() };
    let mut now = Time::ZERO;
    let commands = read::<Command>(bytes);
    let count = commands.len();
    for command in commands {
        // A ping stands for a pause, so that timers fire too.
        now = now + Duration::from_micros(if command == Command::Ping { 300_000 } else { 50 });
        streams.execute(now, &mut session, command);
        while streams.poll(now).is_some() || streams.next_extension_event().is_some() {}
    }
    streams.end(now, &mut session);
    assert!(streams.core.status(now).all(|macroflow| macroflow.streams.is_empty()));
    count
}

fn read<M: serde::de::DeserializeOwned>(bytes: &[u8]) -> Vec<M> {
    let (mut peer, own) = UnixStream::pair().expect("there are descriptors");
    let mut wire = Wire::new(own).expect("it is a socket");
    let mut messages = Vec::new();
    for part in bytes.chunks(1000) {
        peer.write_all(part).expect("the last part has been read");
        if wire.receive(&mut messages).is_err() {
            break;
        }
    }
    messages
}
