//! The `falcon node`, `falcon responder` and `falcon manager` processes of a lab.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use falcon_linux::{Context, NetworkNamespace, Stop, wait_readable};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid};

use crate::Error;
use crate::network::Network;
use crate::topology::{Kind, Topology};

#[derive(Debug)]
pub(crate) struct Daemons(Vec<Daemon>);

#[derive(Debug)]
struct Daemon {
    name: String,
    log: PathBuf,
    child: Child,
}

impl Daemons {
    /// Starts them all, with their logs in `directory`, and waits until each is ready.
    pub(crate) fn start(
        topology: &Topology,
        network: &Network,
        falcon: &Path,
        directory: &Path,
        stop: &Stop,
    ) -> Result<Self, Error> {
        let notify_path = directory.join("notify");
        let notify =
            UnixDatagram::bind(&notify_path).cannot(format!("bind {}", notify_path.display()))?;
        let mut daemons = Self(Vec::new());
        let mut starting = 0;
        for (index, node) in topology.nodes.iter().enumerate() {
            for arguments in arguments(topology, index) {
                let log = directory.join(format!("{}.{}.log", node.name, arguments[0]));
                let child =
                    spawn(network.namespace(index), falcon, &arguments, &log, &notify_path)?;
                daemons.0.push(Daemon { name: name(&node.name, &arguments[0]), log, child });
                starting += 1;
                if starting == STARTING_AT_ONCE {
                    daemons.await_one(&notify, stop)?;
                    starting -= 1;
                }
            }
        }
        (0..starting).try_for_each(|_| daemons.await_one(&notify, stop))?;
        Ok(daemons)
    }

    pub(crate) fn kill(&mut self, node: &str, command: &str) -> bool {
        let found = self.0.iter_mut().find(|daemon| daemon.name == name(node, command));
        found.is_some_and(|daemon| !daemon.has_ended() && daemon.child.kill().is_ok())
    }

    pub(crate) fn process_id(&self, node: &str, command: &str) -> Option<u32> {
        let found = self.0.iter().find(|daemon| daemon.name == name(node, command));
        found.map(|daemon| daemon.child.id())
    }

    pub(crate) fn reap(&mut self) -> Vec<String> {
        self.0.extract_if(.., Daemon::has_ended).map(|daemon| daemon.name).collect()
    }

    fn await_one(&mut self, notify: &UnixDatagram, stop: &Stop) -> Result<(), Error> {
        let deadline = Instant::now() + START_LIMIT;
        while Instant::now() < deadline {
            let [notified, stopped] =
                wait_readable([notify.as_fd(), stop.as_fd()], Some(EXIT_CHECK))?;
            if stopped {
                return Err(Error::Interrupted);
            }
            if notified {
                return Ok(notify
                    .recv(&mut [0; 16])
                    .map(drop)
                    .cannot("read a daemon's notification")?);
            }
            if let Some(ended) = self.0.extract_if(.., Daemon::has_ended).next() {
                let log = fs::read_to_string(&ended.log).unwrap_or_default();
                let last_line =
                    log.lines().last().unwrap_or("it said nothing").trim_start_matches("falcon: ");
                return Err(Error::Failed { what: ended.name, output: last_line.to_owned() });
            }
        }
        Err(Error::Failed {
            what: "starting the daemons".to_owned(),
            output: format!("one was not ready after {START_LIMIT:?}"),
        })
    }
}

impl Daemon {
    fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Daemons {
    /// They hold nothing that outlives the lab, so SIGKILL is safe.
    fn drop(&mut self) {
        for daemon in &mut self.0 {
            let _ = daemon.child.kill();
        }
        for daemon in &mut self.0 {
            let _ = daemon.child.wait();
        }
    }
}

fn name(node: &str, command: &str) -> String {
    format!("falcon {command} on {node}")
}

/// The command line of each daemon that a node runs.
fn arguments(topology: &Topology, index: usize) -> Vec<Vec<String>> {
    let node = &topology.nodes[index];
    let prefix = topology.family.prefix();
    let mut daemons = Vec::new();
    if node.kind == Kind::Falcon && topology.ends_of(index).next().is_some() {
        let own = [
            "node".to_owned(),
            format!("--id={}", node.id),
            format!("--name={}", node.name),
            format!("--talkers={prefix}"),
        ];
        let ends = topology.ends_of(index).map(|(_, end)| format!("--interface={}", end.interface));
        daemons.push(own.into_iter().chain(ends).collect());
    }
    if node.responder {
        daemons.push(vec!["responder".to_owned(), format!("--allow={prefix}")]);
    }
    if let Some(flags) = &node.manager {
        daemons.push([&["manager".to_owned()], flags.as_slice()].concat());
    }
    daemons
}

fn spawn(
    namespace: &NetworkNamespace,
    falcon: &Path,
    arguments: &[String],
    log: &Path,
    notify: &Path,
) -> Result<Child, Error> {
    let log = File::create(log).cannot(format!("create {}", log.display()))?;
    let mut command = namespace.command(falcon);
    command.args(arguments).env("NOTIFY_SOCKET", notify).env_remove("FALCON_MANAGER");
    // In its own process group, so that Ctrl-C reaches only the lab.
    command.process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    let parent = getpid();
    let end_with_parent = move || {
        set_pdeathsig(Signal::SIGKILL)?;
        if getppid() == parent { Ok(()) } else { Err(nix::errno::Errno::ESRCH.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(end_with_parent) };
    Ok(command.spawn().cannot(format!("run {}", falcon.display()))?)
}

/// Loading the data plane keeps a core busy, so a large lab starts its daemons a few at a time.
const STARTING_AT_ONCE: usize = 4;
const START_LIMIT: Duration = Duration::from_secs(60);
const EXIT_CHECK: Duration = Duration::from_millis(50);
