//! `falcon manager` moving streams among paths, on real packets.

use std::collections::BTreeSet;
use std::time::Duration;

use falcon_linux::Worker;
use falcon_linux::socket::FrameSocket;
use falcon_testkit::{eventually, holds, require_root};

use crate::net::{Net, Process};
use crate::tcp::Transfer;

const CHOOSING: &str = "s:host:manager=['--choose-paths','--tcp']";
const SHORT: &str = "rate = '10Mbit', buffer = '1MB'";
/// A packet on the short path would overtake those that left by this one in the last 15 ms.
const LONG: &str = "rate = '10Mbit', buffer = '1MB', delay = '15ms'";

/// A data packet.
#[derive(Debug, Clone, Copy)]
struct Seen {
    label: u32,
    /// Its number in the stream, or its TCP sequence number.
    place: u32,
    has_segments: bool,
}

/// What arrives at one interface.
struct Tap {
    socket: FrameSocket,
    data: Vec<Seen>,
    probe_labels: BTreeSet<u32>,
}

impl Tap {
    fn new(net: &Net, node: &str, interface: &str) -> Self {
        let socket = net.namespace(node).run(|| FrameSocket::open(interface, 16 << 20));
        Self { socket: socket.unwrap().unwrap(), data: Vec::new(), probe_labels: BTreeSet::new() }
    }

    fn read(&mut self) -> &[Seen] {
        let mut buffer = [0; 256];
        while let Some(frame) = self.socket.receive(&mut buffer) {
            let word = |at: usize| u32::from_be_bytes(frame[at..at + 4].try_into().unwrap());
            let (label, has_segments) = (word(14) & 0xf_ffff, frame[20] == 43);
            let (protocol, at) = if has_segments {
                (frame[54], 62 + 8 * usize::from(frame[55]))
            } else {
                (frame[20], 54)
            };
            let place = match protocol {
                0 if !has_segments => {
                    self.probe_labels.insert(label);
                    continue;
                }
                _ if frame.len() < 256 => continue,
                // A bare probe has no data offset.
                6 if frame[at + 12] != 0 => word(at + 4),
                17 if frame[at + 8] == 0xc1 => word(at + 20),
                _ => continue,
            };
            self.data.push(Seen { label, place, has_segments });
        }
        &self.data
    }

    /// Waits for more packets of the stream.
    #[track_caller]
    fn await_data(&mut self, more: usize) {
        let goal = self.read().len() + more;
        eventually(|| holds(self.read().len() >= goal, self.data.len()));
    }

    /// How often the label has changed.
    fn moves(&self) -> usize {
        self.data.windows(2).filter(|pair| pair[0].label != pair[1].label).count()
    }

    /// A repeat is no reordering, but a packet that comes first after a later one is.
    #[track_caller]
    fn assert_in_order(&self) {
        let mut known = BTreeSet::new();
        let first = self.data.iter().filter(|seen| known.insert(seen.place));
        let places: Vec<_> =
            first.map(|seen| seen.place.wrapping_sub(self.data[0].place)).collect();
        assert_eq!(places.windows(2).find(|pair| pair[1] < pair[0]), None);
    }
}

/// Takes three quarters of the link between two routers.
fn load(net: &Net, from: &str, to: &str) -> Worker {
    net.sender(from, to, 0).start(7_500_000, Duration::from_secs(120)).unwrap()
}

fn udp(net: &Net) -> Process {
    Process::spawn(&mut net.perf("--cc falcon --time 120s"))
}

/// Streams are started until one has begun on the loaded link.
fn assert_it_leaves_the_loaded_link<S>(start: impl Fn(&Net) -> S, end: impl Fn(S)) {
    let links = ["s a", &format!("a b; {LONG}"), &format!("a b; {SHORT}"), "b d"];
    let net = Net::up(&format!("{CHOOSING} a:falcon:hash_policy=0 b:falcon d:host"), &links);
    net.sh("a", &format!("ip -6 route replace {} via fd00:fa1c:2::3", net.address("b")));
    let (_load, _server) = (load(&net, "a", "b"), net.perf_server());
    for _ in 0..40 {
        let (mut loaded, mut free) = (Tap::new(&net, "b", "eth0"), Tap::new(&net, "b", "eth1"));
        let (mut receiver, stream) = (Tap::new(&net, "d", "eth0"), start(&net));
        receiver.await_data(1);
        if loaded.read().is_empty() {
            end(stream);
            // The next stream's taps must not see this one's last packets.
            eventually(|| holds(net.backlog("a", "eth2", "20:") == 0, "a queue"));
            continue;
        }
        free.await_data(1500);
        receiver.read();
        assert_eq!(receiver.moves(), 1);
        receiver.assert_in_order();
        return end(stream);
    }
    panic!("no stream began on the loaded link");
}

#[test]
fn a_udp_stream_leaves_a_loaded_path_once_and_in_order() {
    require_root!();
    assert_it_leaves_the_loaded_link(udp, drop);
}

#[test]
fn a_tcp_socket_leaves_a_loaded_path_once_and_in_order() {
    require_root!();
    assert_it_leaves_the_loaded_link(|net| Transfer::start(net, "s", "d"), Transfer::finish);
}

#[test]
fn a_stream_stays_when_the_root_is_on_every_path() {
    require_root!();
    let wide = "a b; rate = '100Mbit'";
    let net = Net::up(
        &format!("{CHOOSING} a:falcon:hash_policy=0 b:falcon c:falcon d:host"),
        &["s a", wide, wide, &format!("b c; {SHORT}"), "c d"],
    );
    let (_server, mut receiver) = (net.perf_server(), Tap::new(&net, "d", "eth0"));
    let _stream = udp(&net);
    eventually(|| {
        receiver.read();
        holds(receiver.probe_labels.len() > 20, &receiver.probe_labels)
    });
    assert_eq!(receiver.moves(), 0);
}

#[test]
fn a_stream_leaves_a_path_that_has_gone_silent() {
    require_root!();
    let (link, nodes) =
        (format!("a b; {SHORT}"), format!("{CHOOSING} a:falcon:hash_policy=0 b:falcon d:host"));
    let net = Net::up(&nodes, &["s a", &link, &link, "b d"]);
    net.sh("b", &format!("ip -6 route replace {} via fd00:fa1c:2::2", net.address("s")));
    let mut taps = ["eth0", "eth1"].map(|interface| Tap::new(&net, "b", interface));
    let (_server, _stream) = (net.perf_server(), udp(&net));
    let used =
        eventually(|| taps.iter_mut().position(|tap| tap.read().len() > 200).ok_or(String::new()));
    // Only the way out fails, and no route shows it.
    net.sh("a", &format!("tc qdisc replace dev eth{} root handle 99: pfifo limit 0", used + 1));
    taps[1 - used].await_data(200);
}

#[test]
fn a_stream_takes_a_configured_segment_list_and_gives_it_up_with_its_manager() {
    require_root!();
    let (loaded, free) = (format!("a m; {LONG}"), format!("a n; {SHORT}, cost_from = {{ a = 2 }}"));
    let net = Net::up(
        "s:host a:falcon m:falcon n:falcon b:falcon d:host",
        &["s a", &loaded, &free, "m b", "n b", "b d"],
    );
    for node in ["n", "d"] {
        net.sh(node, "for i in /proc/sys/net/ipv6/conf/*/seg6_enabled; do echo 1 > $i; done");
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let (to, via) = (net.address("d"), net.address("n"));
    std::fs::write(
        &file,
        format!("version = 1\n[[paths]]\nto = '{to}/64'\nsegments = [['{via}']]"),
    )
    .unwrap();
    let manager = net.daemon("s", &format!("manager --config {}", file.path().display()));
    let (mut detour, mut receiver) = (Tap::new(&net, "b", "eth1"), Tap::new(&net, "d", "eth0"));
    let (_load, _server, _stream) = (load(&net, "a", "m"), net.perf_server(), udp(&net));
    detour.await_data(1500);
    assert_eq!((receiver.read().last().unwrap().has_segments, receiver.moves()), (true, 1));
    receiver.assert_in_order();
    let first = detour.data[0].place as usize;
    let before = receiver.data.iter().rfind(|seen| !seen.has_segments).unwrap().place as usize;
    assert_eq!(first, before + 1, "no datagram is too long for its segments");

    drop(manager);
    eventually(|| holds(!receiver.read().last().unwrap().has_segments, "segments"));
}

#[test]
fn segment_lists_that_cannot_work_are_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (entry, complaint) in [
        ("to = 'fd00::/16', segments = []", "must have 1 to 64 segment lists"),
        ("to = 'fd00::/16', segments = [[]]", "must have 1 to 8 segments"),
        ("to = 'fd00::/16', segments = [['ff02::1']]", "ff02::1 cannot be a segment"),
        ("to = '10.0.0.0/8', segments = [['fd00::1']]", "segment lists need IPv6"),
    ] {
        std::fs::write(&file, format!("version = 1\npaths = [{{ {entry} }}]")).unwrap();
        let mut manager = std::process::Command::new(crate::net::FALCON);
        let socket = file.path().with_extension("socket");
        manager.args(["manager", "--config"]).arg(file.path()).arg("--socket").arg(socket);
        let log = String::from_utf8(manager.output().unwrap().stderr).unwrap();
        assert!(log.contains(complaint) && log.contains(":2"), "{log}");
    }
}
