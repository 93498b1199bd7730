use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;
use std::time::Duration;

use falcon_host::blocking::Stream;
use falcon_host::daemon::{Daemon, Settings};
use falcon_host::{
    Address, ErrorKind, Event, Feedback, MacroflowStatus, Manager, ManagerKind, Reason, Regime,
    StreamOptions,
};
use falcon_testkit::{eventually, holds};

pub(crate) const MTU: u32 = 1000;
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn options() -> StreamOptions {
    let mut options = StreamOptions::to([127, 0, 0, 1].into());
    options.mtu = Some(MTU);
    options
}

/// A daemon on a thread, whose grants outlast any pause of a busy machine.
pub(crate) struct Host {
    pub(crate) directory: tempfile::TempDir,
    pub(crate) settings: Settings,
    running: Option<(UnixStream, JoinHandle<()>)>,
}

impl Host {
    pub(crate) fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut settings = Settings::default();
        settings.address = directory.path().join("socket").to_str().unwrap().into();
        settings.max_streams = 4;
        settings.manager.grant_lifetime = Duration::from_secs(10);
        let mut host = Self { directory, settings, running: None };
        host.start();
        host
    }

    fn start(&mut self) {
        let daemon = Daemon::bind(self.settings.clone()).unwrap();
        let (stop, running) = UnixStream::pair().unwrap();
        self.running =
            Some((running, std::thread::spawn(move || daemon.run(stop.as_fd()).unwrap())));
    }

    fn stop(&mut self) {
        let (running, thread) = self.running.take().unwrap();
        drop(running);
        thread.join().unwrap();
    }

    pub(crate) fn connect(&self) -> Manager {
        Manager::connect(&self.settings.address).unwrap()
    }

    pub(crate) fn status(&self) -> Vec<MacroflowStatus> {
        Manager::status(&self.settings.address).unwrap()
    }
}

#[test]
fn separate_clients_share_one_macroflow_and_its_knowledge() {
    let host = Host::new();
    let [mut first, mut second] =
        [(); 2].map(|()| Stream::open(&host.connect(), &options()).unwrap());
    assert_eq!(first.macroflow().unwrap(), second.macroflow().unwrap());
    first.request(1).unwrap();
    let grant = first.grant();
    first.notify(grant.bytes);
    first.update(&Feedback::received(grant.bytes, Some(Duration::from_millis(30)))).unwrap();
    assert_eq!(
        eventually(|| second.query().ok_or_else(String::new)).srtt,
        Duration::from_millis(30)
    );
    assert_eq!(
        host.status()[0].streams.iter().map(|stream| stream.pid).collect::<Vec<_>>(),
        [std::process::id(); 2]
    );

    drop(first);
    eventually(|| holds(host.status()[0].stream_count == 1, host.status()));
}

#[test]
fn streams_go_on_alone_when_the_daemon_dies_and_rejoin_when_it_is_back() {
    let mut host = Host::new();
    let manager = host.connect();
    let mut holder = Stream::open(&host.connect(), &options()).unwrap();
    let mut stream = Stream::open(&manager, &options()).unwrap();
    holder.request(10).unwrap();
    assert_eq!(holder.grant().bytes, 10 * MTU);
    stream.request(10).unwrap();

    host.stop();
    let grant = stream.grant();
    assert_eq!(
        (grant.bytes, manager.is_shared()),
        (2 * MTU, false),
        "the waiting request is served, from a small window"
    );
    stream.notify(grant.bytes);
    let mut unknown = options();
    unknown.controller = Some("reno".to_owned());
    assert!(Stream::open(&manager, &unknown).is_err(), "the daemon would refuse it later");

    host.start();
    eventually(|| {
        holds(
            manager.is_shared()
                && host.status().first().is_some_and(|macroflow| macroflow.stream_count == 2),
            host.status(),
        )
    });
    stream.request(1).unwrap();
    assert!(matches!(stream.event(PATIENCE), Some(Event::Grant(_))));
    stream.notify(MTU);
    stream.update(&Feedback::received(3 * MTU, Some(Duration::from_millis(30)))).unwrap();
    assert!(stream.query().is_some());
    assert!(
        host.status()[0].streams.iter().all(|stream| stream.clamped_bytes == 0),
        "bytes from before are not held against it"
    );
}

#[test]
fn a_daemon_that_hangs_is_left_too() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
    let greeter = std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        std::io::Write::write_all(&mut socket, crate::protocol::GREETING).unwrap();
        socket
    });
    let manager = Manager::connect(&path.to_str().unwrap().into()).unwrap();
    let _still_open = greeter.join().unwrap();
    assert_eq!(Stream::open(&manager, &options()).map(|stream| stream.mtu()).ok(), Some(MTU));
    assert!(!manager.is_shared());
}

#[test]
fn streams_of_one_client_are_capped() {
    let host = Host::new();
    let manager = host.connect();
    let mut streams: Vec<_> = (0..4).map(|_| Stream::open(&manager, &options()).unwrap()).collect();
    let refusal = Stream::open(&manager, &options()).unwrap_err().to_string();
    assert_eq!(refusal, "the limit of 4 streams for one client has been reached");
    assert!(Stream::open(&host.connect(), &options()).is_ok());
    streams.pop();
    assert!(Stream::open(&manager, &options()).is_ok(), "a stream that was just closed makes room");
}

#[test]
fn a_socket_is_taken_over_only_if_it_is_abandoned() {
    let mut host = Host::new();
    assert!(Daemon::bind(host.settings.clone()).unwrap_err().to_string().contains("is in use"));
    host.stop();
    let path = host.directory.path().join("socket");
    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
    eventually(|| Daemon::bind(host.settings.clone()).map_err(|error| error.to_string()));
    std::fs::write(&path, "precious").unwrap();
    assert!(Daemon::bind(host.settings.clone()).is_err());
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "precious");
    assert!(
        Manager::connect(&Address::from("/nonexistent"))
            .unwrap_err()
            .to_string()
            .contains("start `falcon manager`")
    );
}

#[test]
fn explicit_macroflows_keep_their_ids_and_streams_across_a_restart() {
    let mut host = Host::new();
    let managers = [(); 2].map(|()| host.connect());
    let to = |manager: usize, last: u8| {
        Stream::open(&managers[manager], &StreamOptions::to([127, 0, 0, last].into())).unwrap()
    };
    let [mut maker, mut joiner, mut guest, mut resident, mut outsider] =
        [to(0, 1), to(1, 2), to(0, 3), to(1, 4), to(1, 1)];
    let made = maker.set_macroflow(None).unwrap();
    let default = resident.macroflow().unwrap();
    assert_eq!(joiner.set_macroflow(Some(made)).unwrap(), made);
    assert_eq!(guest.set_macroflow(Some(default)).unwrap(), default);
    let closed = to(0, 5).set_macroflow(None).unwrap();

    for _ in 0..3 {
        host.stop();
        eventually(|| holds(!managers.iter().any(Manager::is_shared), "still shared"));
        assert_eq!([&mut maker, &mut guest].map(|it| it.macroflow().unwrap()), [made, default]);
        host.start();
        eventually(|| {
            let mut counts: Vec<_> = host.status().iter().map(|it| it.stream_count).collect();
            counts.sort();
            holds(counts == [1, 2, 2], counts)
        });
        let ids =
            [&mut maker, &mut joiner, &mut guest, &mut resident].map(|it| it.macroflow().unwrap());
        assert_eq!(ids, [made, made, default, default]);
        assert!(host.status().iter().any(|macroflow| macroflow.id == made.0));
        assert_eq!(
            outsider.set_macroflow(Some(closed)).unwrap_err().kind(),
            ErrorKind::NoMacroflow
        );
    }
}

#[test]
fn a_stream_tells_its_manager_its_mode_and_why() {
    let mut host = Host::new();
    let mut options = options();
    options.controller = Some("falcon".to_owned());
    let stream = Stream::open(&host.connect(), &options).unwrap();
    let state = stream.state().unwrap();
    assert_eq!(
        (state.manager, &*state.controller, state.mode, state.reason),
        (ManagerKind::Daemon, "falcon", Regime::Blind, Reason::NoProber)
    );

    host.stop();
    let state = eventually(|| {
        let state = stream.state().unwrap();
        holds(state.explanation.contains("none runs at"), &state).map(|()| state)
    });
    assert_eq!(
        (state.manager, &*state.controller, state.reason),
        (ManagerKind::Fallback, "aimd", Reason::NoDaemon)
    );
}

#[tokio::test]
async fn a_reference_to_a_closed_stream_never_reaches_the_next_one() {
    let manager = Manager::embedded(falcon_host::Config::default()).unwrap();
    let closed = manager.open(&options()).await.unwrap().to_ref();
    let next = manager.open(&options()).await.unwrap();
    assert_eq!(closed.state().await.unwrap_err().kind(), ErrorKind::NoStream);
    assert_eq!(next.state().await.unwrap().reason, Reason::Controller);
}
