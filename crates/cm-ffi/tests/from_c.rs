//! Installs the library as a user would, and runs `api.c` against it.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use falcon_host::Manager;
use falcon_host::daemon::{Daemon, Settings};
use falcon_testkit::output_of;

#[test]
fn a_c_program_uses_every_call_embedded_and_through_the_daemon() {
    let (prefix, here) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")));
    let built = std::env::current_exe().unwrap().with_file_name("libfalcon_cm_ffi.so");
    output_of(
        Command::new(here.join("../../scripts/install-c-library")).arg(built).arg(prefix.path()),
    );
    let lib = prefix.path().join("lib");
    let compile = "cc -std=c11 -Wall -Wextra -Werror -pedantic tests/api.c $(pkg-config --cflags --libs falcon-cm) -o \"$0/api\"";
    output_of(
        Command::new("sh")
            .args(["-c", compile])
            .arg(prefix.path())
            .current_dir(here)
            .env("PKG_CONFIG_PATH", lib.join("pkgconfig")),
    );
    let program = || {
        let mut program = Command::new(prefix.path().join("api"));
        program.env("LD_LIBRARY_PATH", &lib).env_remove("FALCON_MANAGER");
        program
    };
    assert_eq!(output_of(&mut program()), "done\n");

    let (socket, mut settings) = (prefix.path().join("manager"), Settings::default());
    settings.address = socket.to_str().unwrap().into();
    let (daemon, (stop, _running)) =
        (Daemon::bind(settings.clone()).unwrap(), UnixStream::pair().unwrap());
    std::thread::spawn(move || daemon.run(stop.as_fd()));
    assert_eq!(output_of(program().arg(socket)), "done\n");
    assert!(
        Manager::status(&settings.address)
            .unwrap()
            .iter()
            .any(|macroflow| macroflow.srtt_us == Some(100_000))
    );
}
