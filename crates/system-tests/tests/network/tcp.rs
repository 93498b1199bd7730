//! `falcon manager --tcp` and the kernel's sockets, on real packets.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use falcon_linux::socket::FrameSocket;
use falcon_linux::tcp::Sockets;
use falcon_testkit::{eventually, holds, require_root};
use nix::libc;
use nix::sys::signal::Signal;
use nix::sys::socket::{setsockopt, sockopt};
use serde_json::Value;

use crate::net::{Net, Process, number};
use crate::probing::{BY_READINGS, await_regime, macroflows};

pub(crate) const SLOW: &str = "rate = '10Mbit', delay = '5ms', buffer = '40ms'";
const SYN: u8 = 2;
pub(crate) const MANAGED: &str = "s:host:manager=['--tcp']";

/// Sends a known sequence of bytes until it is finished, and checks each as it arrives.
pub(crate) struct Transfer {
    port: u16,
    received: Arc<AtomicUsize>,
    is_ended: Arc<AtomicBool>,
    sender: JoinHandle<usize>,
    receiver: JoinHandle<()>,
}

fn byte_at(place: usize) -> u8 {
    ((place as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

impl Transfer {
    pub(crate) fn start(net: &Net, from: &str, to: &str) -> Self {
        let transfer = |socket: &TcpStream| {
            setsockopt(socket, sockopt::TcpCongestion, &"falcon".into()).unwrap();
        };
        Self::with(net, from, to, transfer)
    }

    fn with(net: &Net, from: &str, to: &str, prepare: impl FnOnce(&TcpStream)) -> Self {
        let bind = || TcpListener::bind(format!("[{}]:0", net.address(to))).unwrap();
        let listener = net.namespace(to).run(bind).unwrap();
        let connect = || TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut sending = net.namespace(from).run(connect).unwrap();
        let (mut receiving, peer) = listener.accept().unwrap();
        setsockopt(&sending, sockopt::SndBuf, &100_000).unwrap();
        prepare(&sending);
        let (received, is_ended) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        let (count, must_end) = (received.clone(), is_ended.clone());
        let sender = thread::spawn(move || {
            let mut sent = 0;
            while !must_end.load(Relaxed) && Arc::strong_count(&must_end) > 1 {
                let chunk: Vec<_> = (sent..sent + 10_000).map(byte_at).collect();
                sending.write_all(&chunk).unwrap();
                sent += chunk.len();
            }
            sent
        });
        let receiver = thread::spawn(move || {
            let mut chunk = [0; 1 << 14];
            while let len @ 1.. = receiving.read(&mut chunk).unwrap() {
                let start = count.fetch_add(len, Relaxed);
                assert!(chunk[..len].iter().copied().eq((start..start + len).map(byte_at)));
            }
        });
        Self { port: peer.port(), received, is_ended, sender, receiver }
    }

    /// Waits for more bytes than the path and its buffers hold.
    #[track_caller]
    fn await_progress(&self) {
        let goal = self.received.load(Relaxed) + 300_000;
        eventually(|| holds(self.received.load(Relaxed) >= goal, &self.received));
    }

    pub(crate) fn finish(self) {
        self.is_ended.store(true, Relaxed);
        let sent = self.sender.join().unwrap();
        self.receiver.join().unwrap();
        assert_eq!(self.received.load(Relaxed), sent);
    }

    /// Its stream and that stream's macroflow, as the manager on `s` lists them.
    fn listed_in(&self, macroflows: &[Value]) -> Result<(Value, Value), String> {
        let find = |macroflow: &Value| {
            let streams = macroflow["streams"].as_array()?;
            let stream = streams.iter().find(|stream| stream["ports"][0] == self.port)?;
            Some((stream.clone(), macroflow.clone()))
        };
        macroflows.iter().find_map(find).ok_or_else(|| format!("{macroflows:?}"))
    }
}

#[test]
fn sockets_in_two_classes_of_one_interface_each_fill_their_own() {
    require_root!();
    let net = Net::up(&format!("{MANAGED} r:falcon d:host"), &["s r; delay = '5ms'", "r d"]);
    net.sh(
        "r",
        "tc qdisc replace dev eth1 root handle 1: htb default 1
         tc class add dev eth1 parent 1: classid 1:1 htb rate 20mbit
         tc class add dev eth1 parent 1: classid 1:2 htb rate 4mbit",
    );
    let [fast, slow] = [(); 2].map(|()| Transfer::start(&net, "s", "d"));
    let filter = format!("protocol ipv6 u32 match ip6 sport {} 0xffff flowid 1:2", slow.port);
    net.sh("r", &format!("tc filter add dev eth1 parent 1: {filter}"));
    eventually(|| {
        let listed = macroflows(&net, "s");
        let [fast, slow] = [fast.listed_in(&listed)?.1, slow.listed_in(&listed)?.1];
        let rates = [&fast, &slow].map(|it| it["rate_bps"].as_u64().unwrap_or(0) / 1_000_000);
        holds(fast["id"] != slow["id"] && rates[0] >= 16 && (3..6).contains(&rates[1]), &listed)
    });
    fast.finish();
    slow.finish();
}

#[test]
fn busy_sockets_split_the_share_of_a_linux_node_equally_and_idle_ones_hold_none() {
    require_root!();
    let net = Net::up(
        &format!("{MANAGED} r:falcon d:host"),
        &["s r; delay = '1ms'", &format!("r d; {SLOW}")],
    );
    let listener = net.namespace("d").run(|| TcpListener::bind("[::]:7000")).unwrap().unwrap();
    let connect = || TcpStream::connect(format!("[{}]:7000", net.address("d"))).unwrap();
    let mut idle: Vec<_> = (0..20).map(|_| net.namespace("s").run(connect).unwrap()).collect();
    idle.iter()
        .for_each(|socket| setsockopt(socket, sockopt::TcpCongestion, &"falcon".into()).unwrap());
    let transfers = [(); 3].map(|()| Transfer::start(&net, "s", "d"));
    await_regime(&net, "s", &["guided"]);
    let received = || transfers.each_ref().map(|it| it.received.load(Relaxed));
    eventually(|| {
        idle.iter_mut().for_each(|socket| socket.write_all(b"x").unwrap());
        let before = received();
        transfers[0].await_progress();
        let after = received();
        let parts = [0, 1, 2].map(|index| (after[index] - before[index]) as f64);
        let hop = net.answer("")["hops"][0].take();
        let is_full =
            hop["utilization"].as_f64() > Some(0.9) && hop["queue_bytes"].as_u64() < Some(15_000);
        holds(
            is_full && parts.iter().all(|part| (part / parts[0] - 1.0).abs() < 0.15),
            (parts, hop),
        )
    });
    drop(listener);
    transfers.into_iter().for_each(Transfer::finish);
}

#[test]
fn sockets_that_keep_to_a_rate_of_their_own_leave_the_window_to_another() {
    require_root!();
    let net = Net::up(
        &format!("{MANAGED} r:falcon d:host"),
        &["s r; delay = '1ms'", "r d; rate = '10Mbit', delay = '20ms', buffer = '40ms'"],
    );
    let capped = |socket: &TcpStream| {
        setsockopt(socket, sockopt::TcpCongestion, &"falcon".into()).unwrap();
        let rate: u32 = 15_000;
        // SAFETY: the option is an integer of that size.
        let outcome = unsafe {
            let (level, name) = (libc::SOL_SOCKET, libc::SO_MAX_PACING_RATE);
            libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const rate).cast(), 4)
        };
        assert_eq!(outcome, 0);
    };
    let _slow = [(); 12].map(|()| Transfer::with(&net, "s", "d", capped));
    let bulk = Transfer::start(&net, "s", "d");
    // An equal part of the window would be a dozen packets, of the 28 that the rest of the link holds.
    eventually(|| {
        let socket = net.sh("s", &format!("ss -tin sport = :{}", bulk.port));
        let in_flight =
            socket.split("unacked:").nth(1).and_then(|it| it.split(' ').next()?.parse().ok());
        let is_guided = macroflows(&net, "s").iter().all(|it| it["regime"] == "guided");
        holds(
            is_guided && in_flight >= Some(24u32) && bulk.received.load(Relaxed) > 2_000_000,
            socket,
        )
    });
}

#[test]
fn a_socket_is_a_stream_of_its_user_and_class_until_it_closes() {
    require_root!();
    let net = Net::up(&format!("{MANAGED} r:falcon d:host"), &["s r", &format!("r d; {SLOW}")]);
    net.sh("s", "echo falcon >/proc/sys/net/ipv4/tcp_congestion_control");
    let transfer = Transfer::with(&net, "s", "d", |socket| {
        std::os::unix::fs::fchown(socket, Some(4321), None).unwrap();
        setsockopt(socket, sockopt::Ipv6TClass, &(10 << 2)).unwrap();
    });
    await_regime(&net, "s", &BY_READINGS);
    transfer.await_progress();
    eventually(|| {
        let (stream, macroflow) = transfer.listed_in(&macroflows(&net, "s"))?;
        assert_eq!(stream["destination"], net.address("d"));
        assert!(macroflow["user"] == 4321 && macroflow["dscp"] == 10, "{macroflow}");
        let is_fed =
            number(&stream["sent_bytes"]) > 300_000 && macroflow["srtt_us"].as_u64() > Some(9000);
        holds(is_fed, macroflow)
    });
    transfer.finish();
    eventually(|| {
        let all = macroflows(&net, "s");
        holds(all.iter().all(|macroflow| macroflow["stream_count"] == 0), all)
    });
}

#[test]
fn a_transfer_outlives_the_responder_the_node_and_the_manager_and_is_guided_again() {
    require_root!();
    let net = Net::up("s:host r:plain d:host:responder=false", &["s r", &format!("r d; {SLOW}")]);
    let daemons = [
        ("d", "responder --allow ::/0"),
        ("r", "node --id 1 --interface eth0,eth1"),
        ("s", "manager --tcp"),
    ];
    let running = daemons.map(|(node, arguments)| net.daemon(node, arguments));
    let transfer = Transfer::start(&net, "s", "d");
    let kill_and_restart = |(daemon, (node, arguments)): (Process, (&str, &str))| {
        await_regime(&net, "s", &BY_READINGS);
        daemon.end(Signal::SIGKILL);
        if node != "s" {
            await_regime(&net, "s", &["blind"]);
        }
        transfer.await_progress();
        net.daemon(node, arguments)
    };
    let _restarted: Vec<_> = running.into_iter().zip(daemons).map(kill_and_restart).collect();
    await_regime(&net, "s", &BY_READINGS);
    transfer.await_progress();
    transfer.finish();
}

#[test]
fn managers_of_two_namespaces_keep_to_their_own_sockets_and_outlive_each_other() {
    require_root!();
    let net = Net::up("s:host t:host r:falcon d:host", &["s r", "t r", &format!("r d; {SLOW}")]);
    let first = net.daemon("t", "manager --tcp");
    // There is no manager on `s` yet.
    let (of_s, of_t) = (Transfer::start(&net, "s", "d"), Transfer::start(&net, "t", "d"));
    of_s.await_progress();
    let _second = net.daemon("s", "manager --tcp");
    for (node, transfer) in [("s", &of_s), ("t", &of_t)] {
        await_regime(&net, node, &BY_READINGS);
        let all = macroflows(&net, node);
        assert!(transfer.listed_in(&all).is_ok());
        assert_eq!(all.iter().map(|macroflow| number(&macroflow["stream_count"])).sum::<u64>(), 1);
    }
    let mut third = Process::spawn(&mut net.falcon("s", "manager --tcp --socket @other"));
    third.await_log("runs in this network namespace already");

    assert!(first.end(Signal::SIGTERM).0);
    let later = Transfer::start(&net, "s", "d");
    eventually(|| later.listed_in(&macroflows(&net, "s")));
    of_t.await_progress();
    [of_s, of_t, later].into_iter().for_each(Transfer::finish);
}

#[test]
fn two_destinations_behind_one_full_link_share_a_macroflow() {
    require_root!();
    let nodes = format!("{MANAGED} a:falcon b:falcon d:host e:host");
    let net = Net::up(&nodes, &["s a", &format!("a b; {SLOW}"), "b d", "b e"]);
    let transfers = ["d", "e"].map(|to| Transfer::start(&net, "s", to));
    eventually(|| {
        let all = macroflows(&net, "s");
        holds(transfers[0].listed_in(&all)?.1 == transfers[1].listed_in(&all)?.1, &all)
    });
    transfers.iter().for_each(Transfer::await_progress);
    transfers.into_iter().for_each(Transfer::finish);
}

#[test]
fn a_new_socket_on_a_known_path_sends_more_than_a_first_window_before_any_acknowledgment() {
    require_root!();
    let link = "r d; rate = '20Mbit', delay = '50ms', buffer = '40ms'";
    let net = Net::up(&format!("{MANAGED} r:falcon d:host"), &["s r", link]);
    let first = Transfer::start(&net, "s", "d");
    await_regime(&net, "s", &["guided"]);
    first.await_progress();
    eventually(|| {
        let tap = net.namespace("s").run(|| FrameSocket::open("eth0", 8 << 20)).unwrap().unwrap();
        let (second, mut bytes) = (Transfer::start(&net, "s", "d"), 0);
        let port = second.port.to_be_bytes();
        eventually(|| {
            let mut frame = [0; 68];
            while let Some(frame) = tap.receive(&mut frame) {
                let is_tcp = frame.len() == 68 && frame[20] == 6;
                if is_tcp && frame[54..56] == port {
                    bytes += u32::from(u16::from_be_bytes([frame[18], frame[19]]));
                } else if is_tcp && frame[56..58] == port && frame[67] & SYN == 0 {
                    return Ok(());
                }
            }
            Err("nothing is acknowledged yet".to_owned())
        });
        second.finish();
        holds(bytes > 40_000, bytes)
    });
    first.finish();
}

#[test]
fn one_destination_over_two_equal_paths_has_a_macroflow_for_each() {
    require_root!();
    let (nodes, link) =
        (format!("{MANAGED} a:falcon:hash_policy=0 b:falcon d:host"), format!("a b; {SLOW}"));
    let net = Net::up(&nodes, &["s a", &link, &link, "b d"]);
    let tap = |name| net.namespace("b").run(|| FrameSocket::open(name, 1 << 20)).unwrap().unwrap();
    // The source ports of the TCP packets that each link carries from now on.
    let watch_links = || {
        let mut taps = ["eth0", "eth1"].map(|name| (tap(name), BTreeSet::new()));
        move |port: u16| {
            taps.iter_mut().position(|(tap, ports)| {
                while let Some(frame) = tap.receive(&mut [0; 64]) {
                    ports.extend(
                        (frame[20] == 6).then(|| u16::from_be_bytes([frame[54], frame[55]])),
                    );
                }
                ports.contains(&port)
            })
        }
    };
    let mut transfers = Vec::new();
    eventually(|| {
        // All of them may have hashed to one link.
        if transfers.len() < 40 {
            transfers.extend((0..2).map(|_| Transfer::start(&net, "s", "d")));
        }
        // A timeout gives a socket another label, so each attempt looks at the links anew.
        let ways = eventually(|| {
            let (mut link_of, mut ways) = (watch_links(), BTreeSet::new());
            let all = macroflows(&net, "s");
            for transfer in &transfers {
                let link = eventually(|| link_of(transfer.port).ok_or("unseen".to_owned()));
                ways.insert((link, number(&transfer.listed_in(&all)?.1["id"])));
            }
            let (links, ids): (BTreeSet<_>, BTreeSet<_>) = ways.iter().copied().unzip();
            holds(links.len() == ways.len() && ids.len() == ways.len(), &ways).map(|()| ways)
        });
        holds(ways.len() == 2 && transfers.len() >= 6, ways)
    });
    transfers.iter().for_each(|transfer| transfer.is_ended.store(true, Relaxed));
    transfers.into_iter().for_each(Transfer::finish);
}

#[test]
fn a_socket_counts_a_timeout_for_silence_but_not_for_a_smaller_path_mtu() {
    require_root!();
    let net = Net::up("s:host r:plain d:host", &["s r", "r d"]);
    net.sh("r", "ip link set eth1 mtu 1400");
    net.namespace("s").run(|| watch_timeouts(&net)).unwrap();
}

fn watch_timeouts(net: &Net) {
    let mut sockets = Sockets::open().unwrap();
    // A loaded machine may bring a real timeout.
    let (transfer, slot) = eventually(|| {
        net.sh("s", "ip -6 route flush cache");
        let transfer = Transfer::start(net, "s", "d");
        transfer.await_progress();
        let events = sockets.take_events();
        let is_own = |&slot: &_| {
            sockets.slot(slot).description().is_some_and(|it| it.source.port() == transfer.port)
        };
        let slot = events.into_iter().find(is_own).ok_or("it has not events")?;
        let counts = sockets.slot(slot).counts();
        holds(counts.lost > 0 && counts.timeouts == 0, counts).map(|()| (transfer, slot))
    });
    net.sh("r", &format!("ip route add blackhole {} metric 1", net.address("d")));
    eventually(|| holds(sockets.slot(slot).counts().timeouts >= 2, sockets.slot(slot).counts()));
    net.sh("r", &format!("ip route del blackhole {} metric 1", net.address("d")));
    transfer.finish();
}
