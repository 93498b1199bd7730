//! The congestion control `falcon` on a loopback connection, with the test as its manager.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use falcon_linux::socket::FrameSocket;
use falcon_linux::tcp::{Guidance, SlotId, Sockets};
use falcon_linux::{NetworkNamespace, clock};
use falcon_testkit::{eventually, holds, output_of, require_root};
use nix::sys::socket::{setsockopt, sockopt};

/// Held for writing by a test that needs to be the only holder of the registration.
static REGISTRATION: RwLock<()> = RwLock::new(());

/// Runs `test` in a namespace of its own.
fn on_a_host(test: impl FnOnce() + Send) {
    let namespace = NetworkNamespace::new().unwrap();
    output_of(namespace.command("ip").args("link set lo up mtu 1500".split(' ')));
    namespace.run(test).unwrap();
}

fn beside_others(test: impl FnOnce() + Send) {
    let _shared = REGISTRATION.read().unwrap_or_else(PoisonError::into_inner);
    on_a_host(test);
}

struct Connection(TcpStream, TcpStream);

impl Connection {
    fn to(address: &str) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let sending = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        setsockopt(&sending, sockopt::TcpCongestion, &"falcon".into()).unwrap();
        Self(sending, listener.accept().unwrap().0)
    }

    fn exchange(&mut self) {
        self.0.write_all(&[7; 10_000]).unwrap();
        self.1.read_exact(&mut [0; 10_000]).unwrap();
    }

    fn await_slot(&mut self, sockets: &mut Sockets) -> SlotId {
        let port = self.0.local_addr().unwrap().port();
        eventually(|| {
            self.exchange();
            let is_own = |sockets: &Sockets, id| {
                sockets.slot(id).description().is_some_and(|own| own.source.port() == port)
            };
            let events = sockets.take_events();
            events.into_iter().find(|&id| is_own(sockets, id)).ok_or("it has not events".to_owned())
        })
    }

    /// `tcpi_snd_cwnd` and `tcpi_pacing_rate`.
    fn window_and_rate(&self) -> (u32, u64) {
        let (mut info, mut len) = ([0u8; 112], 112);
        // SAFETY: the pointer and the length describe `info`, which outlives the call.
        let status = unsafe {
            let socket = self.0.as_raw_fd();
            libc::getsockopt(
                socket,
                libc::SOL_TCP,
                libc::TCP_INFO,
                info.as_mut_ptr().cast(),
                &mut len,
            )
        };
        assert_eq!(status, 0);
        let window = u32::from_ne_bytes(*info[80..].first_chunk().unwrap());
        (window, u64::from_ne_bytes(*info[104..].first_chunk().unwrap()))
    }

    /// Guides it to 77 packets and 1000 a second, each of which has 1428 bytes of payload.
    fn await_obedience(&mut self, sockets: &Sockets, slot: SlotId) {
        eventually(|| {
            let expires = clock::now() + Duration::from_millis(500);
            sockets.slot(slot).guide(Some(Guidance {
                window: Some(77 * 1460),
                rate: 8000 * 1460,
                expires,
            }));
            self.exchange();
            holds(self.window_and_rate() == OBEDIENT, self.window_and_rate())
        });
    }

    fn await_independence(&mut self) {
        eventually(|| {
            self.exchange();
            let (window, rate) = self.window_and_rate();
            holds(window != OBEDIENT.0 && rate != OBEDIENT.1, (window, rate))
        });
    }
}

const OBEDIENT: (u32, u64) = (77, 1_428_000);

#[test]
fn a_socket_obeys_until_its_guidance_is_withdrawn_or_stale_or_its_manager_gone() {
    require_root!();
    beside_others(|| {
        let mut sockets = Sockets::open().unwrap();
        let mut connection = Connection::to("[::1]:0");
        let slot = connection.await_slot(&mut sockets);
        connection.await_obedience(&sockets, slot);
        sockets.slot(slot).guide(None);
        connection.await_independence();

        connection.await_obedience(&sockets, slot);
        connection.await_independence();

        connection.await_obedience(&sockets, slot);
        drop(sockets);
        connection.await_independence();
    });
}

#[test]
fn a_socket_tells_its_flow_and_its_counts_and_rings_when_it_stirs_or_closes() {
    require_root!();
    beside_others(|| {
        let (mut sockets, tap) =
            (Sockets::open().unwrap(), FrameSocket::open("lo", 1 << 20).unwrap());
        let mut connection = Connection::to("[::1]:0");
        let id = connection.await_slot(&mut sockets);
        let ends = [connection.0.local_addr().unwrap(), connection.0.peer_addr().unwrap()];
        eventually(|| {
            connection.exchange();
            let (told, mut label) = (sockets.slot(id).description().unwrap(), None);
            while let Some(frame) = tap.receive(&mut [0; 64]) {
                if frame[54..56] == ends[0].port().to_be_bytes() {
                    label = Some(u32::from_be_bytes([0, frame[15] & 0xf, frame[16], frame[17]]));
                }
            }
            assert_eq!(([told.source.into(), told.destination.into()], told.mtu), (ends, 1460));
            holds(label == Some(told.label), (label, told))
        });
        let counts = eventually(|| {
            let counts = sockets.slot(id).counts();
            holds(counts.sent == counts.settled, counts).map(|()| counts)
        });
        assert!(counts.sent > 20_000 && counts.rtt.is_some(), "{counts:?}");

        sockets.slot(id).unwatch();
        assert_eq!(connection.await_slot(&mut sockets), id);
        assert!(!sockets.slot(id).is_closed());
        setsockopt(&connection.0, sockopt::TcpCongestion, &"reno".into()).unwrap();
        assert!(sockets.take_events().contains(&id) && sockets.slot(id).is_closed());
        sockets.slot(id).free();
        assert_eq!(sockets.slot(id).description(), None);

        let id = Connection::to("127.0.0.1:0").await_slot(&mut sockets);
        let told = sockets.slot(id).description().unwrap();
        assert_eq!(told.destination.ip().to_ipv4_mapped(), Some([127, 0, 0, 1].into()));
        eventually(|| holds(sockets.slot(id).is_closed(), told));
    });
}

#[test]
#[ignore = "needs a machine without other managers: make test-stock-kernel"]
fn the_name_lasts_as_long_as_any_manager_and_a_new_one_takes_over_old_sockets() {
    require_root!();
    let _alone = REGISTRATION.write().unwrap_or_else(PoisonError::into_inner);
    let is_registered = || {
        let names = fs::read_to_string("/proc/sys/net/ipv4/tcp_available_congestion_control");
        names.unwrap().contains("falcon")
    };
    let await_unregistered = || eventually(|| holds(!is_registered(), "it is still registered"));
    await_unregistered();
    on_a_host(|| {
        let home = NetworkNamespace::open("/proc/thread-self/ns/net".as_ref()).unwrap();
        let first = Sockets::open().unwrap();
        let mut connection = Connection::to("[::1]:0");
        NetworkNamespace::new().unwrap().enter().unwrap();
        let second = Sockets::open().unwrap();
        drop(first);
        assert!(is_registered());
        drop(second);
        await_unregistered();
        connection.exchange();

        home.enter().unwrap();
        let mut sockets = Sockets::open().unwrap();
        let slot = connection.await_slot(&mut sockets);
        connection.await_obedience(&sockets, slot);
    });
    await_unregistered();
}

#[test]
fn a_lone_socket_has_its_groups_whole_rate_until_the_group_is_removed() {
    require_root!();
    beside_others(|| {
        let mut sockets = Sockets::open().unwrap();
        let mut connection = Connection::to("[::1]:0");
        let slot = connection.await_slot(&mut sockets);
        let group = sockets.add_group().unwrap();
        sockets.slot(slot).join(Some(group));
        eventually(|| {
            let expires = clock::now() + Duration::from_millis(500);
            // The socket adds two packets to the window.
            let guidance = Guidance { window: Some(75 * 1460), rate: 8000 * 1460, expires };
            sockets.group(group).guide(Some(guidance), 1, 1);
            connection.exchange();
            holds(connection.window_and_rate() == OBEDIENT, connection.window_and_rate())
        });
        sockets.remove_group(group);
        connection.await_independence();
    });
}
