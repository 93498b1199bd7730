//! A lab to test or measure in.

use std::io::{BufRead, BufReader, Read};
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use falcon_config::File;
use falcon_lab::load::Sender;
use falcon_lab::topology::Family;
use falcon_lab::{Lab, Topology};
use falcon_linux::socket::Batch;
use falcon_linux::{NetworkNamespace, Stop, wait_readable};
use falcon_testkit::{eventually, holds, output_of};
use falcon_wire::udp::Udp;
use falcon_wire::{Datagram, Dscp};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

pub(crate) const FALCON: &str = env!("CARGO_BIN_EXE_falcon-under-test");

pub(crate) const FAMILIES: [Family; 2] = [Family::Ipv6, Family::Ipv4];

pub(crate) struct Net(pub(crate) Lab);

/// A lab name that no other test has.
pub(crate) fn unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("test-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A topology in short. `nodes` is like `s:host r:falcon d:host:responder=false`, and each link like
/// `s r`, with any settings after a semicolon.
pub(crate) fn topology(nodes: &str, links: &[&str]) -> String {
    let mut text = String::from("node = [\n");
    for node in nodes.split_whitespace() {
        let parts: Vec<_> = node.split(':').collect();
        let settings: String = parts[2..].iter().map(|setting| format!(", {setting}")).collect();
        text += &format!("{{ name = '{}', kind = '{}'{settings} }},\n", parts[0], parts[1]);
    }
    text += "]\nlink = [\n";
    for link in links {
        let (ends, settings) = link
            .split_once(';')
            .map_or((*link, String::new()), |(ends, settings)| (ends, format!(",{settings}")));
        text += &format!(
            "{{ between = {:?}{settings} }},\n",
            ends.split_whitespace().collect::<Vec<_>>()
        );
    }
    text + "]\n"
}

impl Net {
    pub(crate) fn up(nodes: &str, links: &[&str]) -> Self {
        Self::of(&topology(nodes, links))
    }

    pub(crate) fn over(family: Family, nodes: &str, links: &[&str]) -> Self {
        let family = if family == Family::Ipv4 { "ipv4" } else { "ipv6" };
        Self::of(&format!("family = '{family}'\n{}", topology(nodes, links)))
    }

    pub(crate) fn of(text: &str) -> Self {
        Self::of_topology(Topology::parse(&File::new("test", text)).unwrap())
    }

    pub(crate) fn of_topology(topology: Topology) -> Self {
        Self(Lab::up(&unique_name(), topology, Path::new(FALCON), &Stop::new().unwrap()).unwrap())
    }

    pub(crate) fn namespace(&self, node: &str) -> &NetworkNamespace {
        self.0.node(node).unwrap().0
    }

    pub(crate) fn address(&self, node: &str) -> String {
        self.0.node(node).unwrap().1.to_canonical().to_string()
    }

    /// A port of a node, as an IPv6 socket reaches it.
    pub(crate) fn socket_address(&self, node: &str, port: u16) -> SocketAddr {
        (self.0.node(node).unwrap().1, port).into()
    }

    #[track_caller]
    pub(crate) fn sh(&self, node: &str, script: &str) -> String {
        output_of(self.namespace(node).command("sh").args(["-ec", script]))
    }

    pub(crate) fn falcon(&self, node: &str, arguments: &str) -> Command {
        let mut command = self.namespace(node).command(FALCON);
        command.args(arguments.split_whitespace());
        command
    }

    /// Starts a daemon and waits until it is ready.
    pub(crate) fn daemon(&self, node: &str, arguments: &str) -> Process {
        let mut daemon = Process::spawn(&mut self.falcon(node, arguments));
        daemon.await_log(" ready");
        daemon
    }

    /// What a command that must fail says.
    #[track_caller]
    pub(crate) fn refusal(&self, node: &str, arguments: &str) -> String {
        let output = self.falcon(node, arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{arguments}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// The lines of `falcon trace --json` from `s` to `d`, whatever its exit status.
    pub(crate) fn trace(&self, arguments: &str) -> Vec<Value> {
        let output = self
            .falcon("s", &format!("trace {} --json {arguments}", self.address("d")))
            .output()
            .unwrap();
        output.stdout.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
    }

    /// The first answered probe from `s` to `d` that satisfies `condition`.
    #[track_caller]
    pub(crate) fn answer_where(
        &self,
        arguments: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Value {
        eventually(|| {
            let lines = self.trace(&format!("--count 1 {arguments}"));
            holds(
                lines.first().is_some_and(|line| line["status"] == "ok" && condition(line)),
                &lines,
            )?;
            Ok(lines[0].clone())
        })
    }

    #[track_caller]
    pub(crate) fn answer(&self, arguments: &str) -> Value {
        self.answer_where(arguments, |_| true)
    }

    /// `falcon perf --server` on `d`.
    pub(crate) fn perf_server(&self) -> Process {
        let mut server = Process::spawn(&mut self.falcon("d", "perf --server --interval 1h"));
        server.await_log("Listening");
        server
    }

    /// `falcon perf --json` from `s` to `d`.
    pub(crate) fn perf(&self, arguments: &str) -> Command {
        self.falcon("s", &format!("perf {} --json {arguments}", self.address("d")))
    }

    pub(crate) fn perf_summary(&self, arguments: &str) -> Value {
        serde_json::from_str(output_of(&mut self.perf(arguments)).lines().last().unwrap()).unwrap()
    }

    pub(crate) fn sender(&self, from: &str, to: &str, class: u8) -> Sender {
        Sender::new(&self.0, from, to, Dscp::new(class).unwrap()).unwrap()
    }

    /// What `tc -s` shows in a qdisc.
    pub(crate) fn backlog(&self, node: &str, interface: &str, handle: &str) -> u64 {
        number(&self.qdisc(node, interface, handle)["backlog"])
    }

    pub(crate) fn qdisc(&self, node: &str, interface: &str, handle: &str) -> Value {
        let qdiscs: Vec<Value> =
            serde_json::from_str(&self.sh(node, &format!("tc -s -j qdisc show dev {interface}")))
                .unwrap();
        qdiscs.into_iter().find(|qdisc| qdisc["handle"] == handle).unwrap()
    }

    pub(crate) fn ifindex(&self, node: &str, interface: &str) -> u32 {
        self.sh(node, &format!("ip -o link show {interface}"))
            .split(':')
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }
}

#[track_caller]
pub(crate) fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// A packet for a responder's port, as a source would send it.
pub(crate) fn datagram(
    source: Ipv6Addr,
    segments: &[Ipv6Addr],
    hop_by_hop: &[u8],
    payload_len: usize,
) -> Vec<u8> {
    let udp = Udp {
        source_port: 1,
        destination_port: falcon_wire::DEFAULT_PORT,
        payload: &vec![0; payload_len],
    };
    let datagram = Datagram {
        source,
        segments,
        dscp: Dscp::PRIORITY,
        flow_label: 0,
        hop_limit: 64,
        hop_by_hop,
        udp,
    };
    let mut packet = vec![0; Batch::PACKET_LEN];
    let len = datagram.emit(&mut packet).unwrap();
    packet.truncate(len);
    packet
}

/// One field of each hop.
pub(crate) fn column(line: &Value, field: &str) -> Value {
    line["hops"].as_array().unwrap().iter().map(|hop| hop[field].clone()).collect()
}

/// A child that does not outlive its test.
pub(crate) struct Process {
    pub(crate) child: Child,
    errors: BufReader<std::process::ChildStderr>,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { errors: BufReader::new(child.stderr.take().unwrap()), child }
    }

    /// Reads standard error through the next line that holds `text`.
    #[track_caller]
    pub(crate) fn await_log(&mut self, text: &str) {
        let (mut log, deadline) = (String::new(), Instant::now() + Duration::from_secs(120));
        while !log.contains(text) {
            let left = deadline.saturating_duration_since(Instant::now());
            let has_more = !self.errors.buffer().is_empty()
                || wait_readable([self.errors.get_ref().as_fd()], Some(left)).unwrap()[0];
            assert!(has_more && !left.is_zero(), "it never logged `{text}`: {log}");
            assert_ne!(
                self.errors.read_line(&mut log).unwrap(),
                0,
                "it ended without `{text}`: {log}"
            );
        }
    }

    pub(crate) fn output(&mut self) -> impl Iterator<Item = String> + use<> {
        BufReader::new(self.child.stdout.take().unwrap()).lines().map(Result::unwrap)
    }

    /// Has a daemon read its settings again, and waits until it logs `outcome`.
    #[track_caller]
    pub(crate) fn reload(&mut self, outcome: &str) {
        kill(Pid::from_raw(self.child.id() as i32), Signal::SIGHUP).unwrap();
        self.await_log(outcome);
    }

    /// One value of `/proc/PID/status`, without its unit.
    pub(crate) fn status(&self, name: &str) -> String {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.split(':').next() == Some(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().to_owned()
    }

    /// Sends `signal`, and gives whether the process then succeeded, and the rest of its log.
    pub(crate) fn end(mut self, signal: Signal) -> (bool, String) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
        let mut log = String::new();
        self.errors.read_to_string(&mut log).unwrap();
        (self.child.wait().unwrap().success(), log)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
