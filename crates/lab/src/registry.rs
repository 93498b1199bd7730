//! The labs that are up, so that other processes can find, enter and end them.
//!
//! Each has a directory under `/run/falcon/labs`, locked by the process that holds the lab. One
//! that is not locked was left by a crash, and whoever looks next removes it.

mod strays;

use std::fmt::Write;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use falcon_linux::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use self::strays::{Identity, wait_until};
use crate::Error;
use crate::network::Network;
use crate::topology::{Topology, is_valid_name};

/// A lab that some process holds.
#[derive(Debug, Clone)]
pub struct Running {
    name: String,
    state: State,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct State {
    version: u32,
    pid: u32,
    /// Empty until the lab is up.
    nodes: Vec<NodeState>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct NodeState {
    name: String,
    path: PathBuf,
    identity: Identity,
}

impl Running {
    /// Every lab that is up or coming up, by name. Clears away what crashed ones have left.
    pub fn all() -> Result<Vec<Self>, Error> {
        crate::require_privileges()?;
        Ok(survey(&lock_registry()?))
    }

    /// The lab with this name, or without a name the only one.
    pub fn find(name: Option<&str>) -> Result<Self, Error> {
        let mut labs = Self::all()?;
        labs.retain(|lab| name.is_none_or(|name| name == lab.name));
        if labs.len() > 1 {
            let names: Vec<_> = labs.iter().map(Self::name).collect();
            return Err(Error::Ambiguous(names.join(", ")));
        }
        labs.pop().ok_or_else(|| Error::NotUp(name.map(str::to_owned)))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The process that holds it.
    pub fn pid(&self) -> u32 {
        self.state.pid
    }

    /// The names of its nodes.
    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.state.nodes.iter().map(|node| node.name.as_str())
    }

    /// Ends the lab, and returns when nothing of it is left.
    pub fn down(self) -> Result<(), Error> {
        let is_gone = || {
            Self::all().is_ok_and(|labs| match labs.iter().find(|lab| lab.name == self.name) {
                Some(lab) => lab.pid() != self.pid(),
                None => !directory_of(&self.name).exists(),
            })
        };
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            // It may have ended by itself just now.
            let _ = kill(Pid::from_raw(self.pid() as i32), signal);
            if wait_until(DOWN_LIMIT, is_gone) {
                return Ok(());
            }
        }
        Err(Error::Failed {
            what: format!("ending the lab {}", self.name),
            output: format!("process {} lives on", self.pid()),
        })
    }

    pub(crate) fn hosts_file(&self) -> PathBuf {
        directory_of(&self.name).join(HOSTS)
    }

    pub(crate) fn names_file(&self) -> PathBuf {
        directory_of(&self.name).join(NAMES)
    }

    pub(crate) fn namespace_path(&self, name: &str) -> Result<&Path, Error> {
        if self.state.nodes.is_empty() {
            return Err(Error::NotReady(self.name.clone()));
        }
        let node = self.state.nodes.iter().find(|node| node.name == name);
        node.map(|node| node.path.as_path()).ok_or_else(|| Error::no_such_node(name, self.nodes()))
    }
}

/// Ends the lab with this name, or without a name the only one. Finding only what a crash has left
/// of it is no error. Gives the names of the labs that are now gone.
pub fn down(name: Option<&str>) -> Result<Vec<String>, Error> {
    let mut left = names();
    left.retain(|left| name.is_none_or(|name| name == left));
    match Running::find(name) {
        Ok(lab) => {
            let name = lab.name.clone();
            lab.down().map(|()| vec![name])
        }
        Err(Error::NotUp(_)) if !left.is_empty() => Ok(left),
        Err(error) => Err(error),
    }
}

/// A lab's own hold on its directory. Dropping it ends what still runs in the lab's namespaces.
#[derive(Debug)]
pub(crate) struct Entry {
    directory: PathBuf,
    state: State,
    _lock: File,
}

impl Entry {
    pub(crate) fn claim(name: &str) -> Result<Self, Error> {
        if !is_valid_name(name) {
            return Err(Error::BadName(name.to_owned()));
        }
        let registry = lock_registry()?;
        if survey(&registry).iter().any(|lab| lab.name == name) {
            return Err(Error::NameTaken(name.to_owned()));
        }
        let directory = directory_of(name);
        let state = State { version: STATE_VERSION, pid: std::process::id(), nodes: Vec::new() };
        let entry = Self { _lock: create_and_lock(&directory)?, directory, state };
        entry.write_state()?;
        Ok(entry)
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    /// Opens the lab to other processes.
    pub(crate) fn publish(&mut self, topology: &Topology, network: &Network) -> Result<(), Error> {
        let mut hosts = String::new();
        for (index, node) in topology.nodes.iter().enumerate() {
            let namespace = network.namespace(index);
            self.state.nodes.push(NodeState {
                name: node.name.clone(),
                path: namespace.path(),
                identity: Identity::of(namespace)?,
            });
            let _ = writeln!(
                hosts,
                "{} {}",
                topology.family.node_address(index).to_canonical(),
                node.name
            );
        }
        hosts += &fs::read_to_string("/etc/hosts").unwrap_or_default();
        fs::write(self.directory.join(HOSTS), hosts).cannot("write the lab's hosts file")?;
        fs::write(self.directory.join(NAMES), crate::names::file(topology, network)?)
            .cannot("write the lab's names file")?;
        self.write_state()
    }

    fn write_state(&self) -> Result<(), Error> {
        let draft = self.directory.join("state.new");
        let write = || {
            fs::write(&draft, serde_json::to_vec(&self.state)?)?;
            fs::rename(&draft, self.directory.join(STATE))
        };
        Ok(write().cannot("write the lab's state")?)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        clear_away(&self.directory, &self.state);
    }
}

/// Held while directories are made or judged, so that a new one is never taken for a crashed one.
struct RegistryLock {
    _file: File,
}

fn lock_registry() -> Result<RegistryLock, Error> {
    Ok(RegistryLock { _file: create_and_lock(Path::new(ROOT))? })
}

fn create_and_lock(directory: &Path) -> Result<File, Error> {
    let locked = fs::create_dir_all(directory)
        .and_then(|()| File::open(directory))
        .and_then(|file| file.lock().map(|()| file));
    Ok(locked.cannot(format!("take {}", directory.display()))?)
}

fn survey(_: &RegistryLock) -> Vec<Running> {
    let mut labs = Vec::new();
    for name in names() {
        let directory = directory_of(&name);
        let json = fs::read(directory.join(STATE)).unwrap_or_default();
        let state: Option<State> = serde_json::from_slice(&json).ok();
        if File::open(&directory).is_ok_and(|directory| directory.try_lock_shared().is_err()) {
            // Without its state, a lab is in the middle of removing its directory.
            labs.extend(state.map(|state| Running { name, state }));
        } else {
            clear_away(&directory, &state.unwrap_or_default());
        }
    }
    labs
}

fn names() -> Vec<String> {
    let entries = fs::read_dir(ROOT).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort_unstable();
    names
}

fn clear_away(directory: &Path, state: &State) {
    strays::end(&state.nodes.iter().map(|node| &node.identity).collect::<Vec<_>>());
    // What cannot be removed now is tried again by the next survey.
    let _ = fs::remove_dir_all(directory);
}

fn directory_of(name: &str) -> PathBuf {
    Path::new(ROOT).join(name)
}

const ROOT: &str = "/run/falcon/labs";
const STATE: &str = "state.json";
const STATE_VERSION: u32 = 1;
const HOSTS: &str = "hosts";
const NAMES: &str = "names.toml";
const DOWN_LIMIT: Duration = Duration::from_secs(20);
