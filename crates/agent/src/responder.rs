//! The receiver's daemon.

use std::collections::HashSet;
use std::io;
use std::net::Ipv6Addr;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use falcon_linux::netlink::Changes;
use falcon_linux::prerequisites::{self, Capability};
use falcon_linux::queues::Settings;
use falcon_linux::socket::{Batch, Listener, PortGuard};
use falcon_linux::{Context, Stop, clock, wait_readable};
use falcon_proto::receiver::{self, Config, MAX_ANSWER_LEN, Outcome};
use falcon_proto::sid_table::SidTable;
use falcon_proto::{Counters, Receiver};
use falcon_wire::Dscp;
use falcon_wire::header::Kind;
use tracing::{info, warn};

use crate::Error;
use crate::fault_log::FaultLog;
use crate::sid_files::SidFiles;
use crate::uplinks::Uplinks;

/// Answers probes until `stop`, with the table that is in `sid_files` at the time.
pub fn run(
    config: Config,
    sid_files: Vec<PathBuf>,
    stop: &Stop,
    on_ready: fn(),
) -> Result<(), Error> {
    let (mut receiver, mut sid_files) = (Receiver::new(config.clone()), SidFiles::new(sid_files));
    let first_table = sid_files.read_if_changed(&config)?;
    prerequisites::require("falcon responder", &[Capability::NetRaw])?;
    let _port = match PortGuard::bind(config.port) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            return Err(Error::PortTaken(config.port));
        }
        bound => bound.cannot(format!("bind UDP port {}", config.port))?,
    };
    let mut listener = Listener::open(Kind::Probe, config.namespace)?;
    let changes = Changes::open()?;
    let mut host = Host {
        addresses: HashSet::new(),
        uplinks: Uplinks::open(Settings::default())?,
        arrival: 0,
    };
    host.survey(&mut listener)?;
    provision(&mut receiver, first_table);
    info!("answering up to {} probes a second on UDP port {}", config.rate, config.port);
    on_ready();

    let mut table_due = clock::now() + IDLE_CHECK;
    let (mut probes, mut answers, mut answer) =
        (Batch::default(), Batch::default(), [0; MAX_ANSWER_LEN]);
    let mut counters = Counters::default();
    let mut faults = FaultLog::new(&[Outcome::Answered, Outcome::NotForUs]);
    while !stop.is_given() {
        let [direct, bonded] = listener.descriptors();
        let [_, _, changed, _] =
            wait_readable([direct, bonded, changes.as_fd(), stop.as_fd()], Some(IDLE_CHECK))?;
        if changed {
            changes.clear();
            host.survey(&mut listener)?;
        }
        listener.receive(&mut probes)?;
        let now = clock::now();
        answers.clear();
        for (probe, neighbour) in probes.iter() {
            host.arrival = neighbour.ifindex;
            match receiver.answer(now, probe, &mut host, &mut answer) {
                Ok(len) => answers.push(neighbour, &answer[..len]),
                Err(refusal) => counters.add(refusal, 1),
            }
        }
        let unsent = listener.send(&mut answers);
        counters.add(Outcome::Answered, (answers.iter().len() - unsent) as u64);
        counters.add(Outcome::NotSent, unsent as u64);
        faults.update(now, &counters);
        if now >= table_due {
            table_due = now + IDLE_CHECK;
            match sid_files.read_if_changed(&config) {
                Ok(table) => provision(&mut receiver, table),
                Err(error) => warn!("the table stays as it was: {error}"),
            }
        }
    }
    info!("stopping; packets: {counters}");
    Ok(())
}

fn provision(receiver: &mut Receiver, table: Option<SidTable>) {
    if let Some(table) = table {
        info!("provisioned SIDs: {}", table.sids());
        receiver.provision(table);
    }
}

struct Host {
    addresses: HashSet<Ipv6Addr>,
    uplinks: Uplinks,
    /// The ifindex by which the P in hand came, and its P' will leave.
    arrival: u32,
}

impl Host {
    fn survey(&mut self, listener: &mut Listener) -> Result<(), Error> {
        listener.follow_bonds(&self.uplinks.netlink.links()?)?;
        self.addresses = self.uplinks.netlink.addresses()?.into_iter().collect();
        self.uplinks.resurvey();
        Ok(())
    }
}

impl receiver::Host for Host {
    fn owns(&self, address: Ipv6Addr) -> bool {
        self.addresses.contains(&address)
    }

    fn timestamp_ns(&self) -> Option<u32> {
        Some(clock::timestamp_ns())
    }

    fn wait(&mut self, class: Dscp) -> Option<Duration> {
        self.uplinks.wait(self.arrival, class)
    }
}

/// Lets a fault that the log held back appear, and a changed table count, even if no more packets come.
const IDLE_CHECK: Duration = Duration::from_secs(1);
