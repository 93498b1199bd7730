//! Flows that send while `falcon trace` follows them.

use std::io::Read;
use std::net::UdpSocket;
use std::time::Duration;

use falcon_wire::follow;
use falcon_wire::ipv4::Envelope;
use nix::sys::socket::{setsockopt, sockopt};
use serde_json::Value;

use crate::net::{Net, Process};

/// The protocol and the source port of a frame, unless it is a probe or neither TCP nor UDP.
pub(crate) fn flow_of(frame: &[u8]) -> Option<(u8, u16)> {
    let packet = frame.get(14..).filter(|packet| Envelope::parse(packet).is_none())?;
    follow::Flow::of_packet(packet).map(|(flow, _)| (flow.protocol as u8, flow.ports[0]))
}

/// A connected UDP socket from `s` to `d`.
pub(crate) struct Flow<'a> {
    net: &'a Net,
    socket: UdpSocket,
}

impl Net {
    pub(crate) fn flow(&self, class: u8) -> Flow<'_> {
        let socket = self.namespace("s").run(|| UdpSocket::bind("[::]:0")).unwrap().unwrap();
        setsockopt(&socket, sockopt::Ipv6TClass, &(i32::from(class) << 2)).unwrap();
        setsockopt(&socket, sockopt::Ipv4Tos, &(i32::from(class) << 2)).unwrap();
        socket.connect(self.socket_address("d", 7000)).unwrap();
        Flow { net: self, socket }
    }

    /// Runs a trace of one probe on `node` for each of `flags`, all at once, and has the flows `send`
    /// all the while. Gives what each has printed.
    pub(crate) fn traces_while(
        &self,
        node: &str,
        flags: impl IntoIterator<Item = String>,
        mut send: impl FnMut(),
    ) -> Vec<String> {
        let start = |flags| {
            let arguments = format!("trace {} --count 1 --timeout 60s {flags}", self.address("d"));
            Process::spawn(&mut self.falcon(node, &arguments))
        };
        let mut traces: Vec<_> = flags.into_iter().map(start).collect();
        while traces.iter_mut().any(|trace| trace.child.try_wait().unwrap().is_none()) {
            send();
            std::thread::sleep(Duration::from_millis(10));
        }
        // Once more, for callers that also look at what has arrived.
        send();
        let printed = |trace: &mut Process| {
            let mut text = String::new();
            trace.child.stdout.take().unwrap().read_to_string(&mut text).unwrap();
            text
        };
        traces.iter_mut().map(printed).collect()
    }
}

impl Flow<'_> {
    pub(crate) fn port(&self) -> u16 {
        self.socket.local_addr().unwrap().port()
    }

    /// Nobody listens, so every other send only reports the last one's refusal.
    pub(crate) fn send(&self, payload: &[u8]) {
        let _ = self.socket.send(payload).or_else(|_| self.socket.send(payload));
    }

    /// What a trace on `node` prints of one probe that follows it.
    pub(crate) fn trace(&self, node: &str, flags: &str) -> String {
        let flags = format!("--follow udp:{}:7000 {flags}", self.port());
        self.net.traces_while(node, [flags], || self.send(b"x")).remove(0)
    }

    #[track_caller]
    pub(crate) fn answer(&self, node: &str, flags: &str) -> Value {
        serde_json::from_str(&self.trace(node, &format!("--json {flags}"))).unwrap()
    }
}
