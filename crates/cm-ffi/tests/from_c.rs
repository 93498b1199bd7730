//! Installs the library as a user would, and runs C programs against it.

use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use falcon_cm::{StreamId, Time};
use falcon_host::daemon::{Daemon, Extension, Settings, Streams};
use falcon_host::{Address, Manager};
use falcon_proto::{HopReport, PathReport};
use falcon_testkit::output_of;
use falcon_wire::path_record::Hop;
use falcon_wire::{InterfaceId, NodeId, Reading, Utilization};

/// Answers each probe at once.
struct TwoHops;

impl Extension for TwoHops {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn next_deadline(&self) -> Option<Time> {
        None
    }

    fn serve(&mut self, _: &mut Streams) {}

    fn probe(&mut self, streams: &mut Streams, stream: StreamId) {
        let hop = |(distance, node, depth): (u8, u16, u32)| {
            let mut reading = Reading::default();
            reading.depth = Some(depth);
            reading.capacity_kbps = Some(50_000);
            reading.delay = Some(Duration::from_nanos(160) * depth);
            reading.utilization = Some(Utilization::of_fraction(0.5));
            let ingress = InterfaceId(2);
            let egress = InterfaceId(4);
            HopReport::new(Hop { distance, node: NodeId(node), ingress, egress }, reading)
        };
        let mut report = PathReport::default();
        report.hops = [(1, 7, 0), (2, 8, 5000)].map(hop).into();
        report.baseline_rtt = Duration::from_millis(20);
        report.unobserved_hops = 3;
        // The stream may have been closed since.
        let _ = streams.core.stream_report(Time::ZERO, stream, &report);
    }

    fn forget(&mut self, _: StreamId) {}
}

/// The library under a private prefix.
struct Installed(tempfile::TempDir);

impl Installed {
    fn new() -> Self {
        let prefix = tempfile::tempdir().unwrap();
        let built = std::env::current_exe().unwrap().with_file_name("libfalcon_cm_ffi.so");
        let install = Path::new(HERE).join("../../scripts/install-c-library");
        output_of(Command::new(install).arg(built).arg(".").current_dir(prefix.path()));
        Self(prefix)
    }

    fn compile(&self, source: &str, package: &str) {
        let compile = "cc -std=gnu11 -Wall -Wextra -Werror -pedantic -pthread \"$0\" \
            $(pkg-config --cflags --libs \"$1\") -o program";
        output_of(
            Command::new("sh")
                .args(["-c", compile, &format!("{HERE}/tests/{source}"), package])
                .current_dir(self.0.path())
                .env("PKG_CONFIG_PATH", self.0.path().join("lib/pkgconfig")),
        );
    }

    fn program(&self, name: &str) -> Command {
        let mut program = Command::new(self.0.path().join(name));
        program.env_remove("LD_LIBRARY_PATH").env("FALCON_MANAGER", "none");
        program
    }

    /// Gives the daemon's address.
    fn run_embedded_and_through_a_daemon(&self) -> (Address, UnixStream) {
        assert_eq!(output_of(&mut self.program("program")), "done\n");
        let socket = self.0.path().join("manager");
        let mut settings = Settings::default();
        settings.manager.has_prober = true;
        settings.address = socket.to_str().unwrap().into();
        let daemon = Daemon::bind(settings.clone()).unwrap();
        let (stop, running) = UnixStream::pair().unwrap();
        std::thread::spawn(move || daemon.run_with(stop.as_fd(), &mut TwoHops));
        assert_eq!(output_of(self.program("program").arg(socket)), "done\n");
        (settings.address, running)
    }
}

const HERE: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn a_c_program_uses_every_call_embedded_and_through_the_daemon() {
    let installed = Installed::new();
    installed.compile("api.c", "falcon-cm");
    let (address, _running) = installed.run_embedded_and_through_a_daemon();
    assert!(Manager::status(&address).unwrap().iter().any(|it| it.srtt_us == Some(100_000)));
}

#[test]
fn a_static_program_forks_and_closes_streams_while_other_threads_dispatch() {
    let installed = Installed::new();
    installed.compile("threads.c", "falcon-cm-static");
    fs::remove_file(installed.0.path().join("lib/libfalcon_cm.so.0")).unwrap();
    installed.run_embedded_and_through_a_daemon();
}

#[test]
fn cmake_finds_both_libraries() {
    let installed = Installed::new();
    let prefix = installed.0.path();
    let project = format!(
        "cmake_minimum_required(VERSION 3.16)\nproject(user C)\nfind_package(falcon-cm 0.1 REQUIRED)
        foreach(name cm cm_static)
          add_executable(${{name}} {HERE}/tests/api.c)
          target_link_libraries(${{name}} falcon::${{name}})
        endforeach()\n"
    );
    fs::write(prefix.join("CMakeLists.txt"), project).unwrap();
    let cmake = || Command::new("cmake");
    output_of(cmake().args(["-B", "build"]).env("CMAKE_PREFIX_PATH", prefix).current_dir(prefix));
    output_of(cmake().args(["--build", "build"]).current_dir(prefix));
    assert_eq!(output_of(&mut installed.program("build/cm")), "done\n");
    fs::remove_file(prefix.join("lib/libfalcon_cm.so.0")).unwrap();
    assert_eq!(output_of(&mut installed.program("build/cm_static")), "done\n");
}
