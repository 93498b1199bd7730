//! The receiver's daemon.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use falcon_linux::netlink::Changes;
use falcon_linux::prerequisites::{self, Capability};
use falcon_linux::queues::Settings;
use falcon_linux::socket::{Batch, Listener, PortGuard};
use falcon_linux::{Context, clock, wait_readable};
use falcon_metrics::{Exporter, Labels, Page};
use falcon_proto::receiver::{self, MAX_REPLY_LEN, Outcome};
use falcon_proto::sid_table::SidTable;
use falcon_proto::{Counters, Receiver};
use falcon_wire::header::Kind;
use falcon_wire::{Dscp, tunnel};
use tracing::{info, warn};

use crate::fault_log::FaultLog;
use crate::sid_files::SidFiles;
use crate::uplinks::{Class, Uplinks};
use crate::{Error, Signals};

/// What a responder is set to do.
#[derive(Debug, Clone)]
pub struct Config {
    /// Whom it answers, and how. No reload can change the port or the namespace.
    pub receiver: receiver::Config,
    /// The files of its table, which is read again whenever one changes.
    pub sid_files: Vec<PathBuf>,
    /// Where it serves its metrics, which no reload can change.
    pub metrics: Option<SocketAddr>,
}

/// Answers probes until it is told to stop.
pub fn run(config: Config, signals: &Signals<Config>, on_ready: &dyn Fn()) -> Result<(), Error> {
    let mut exporter = Exporter::open("responder", config.metrics)?;
    let mut responder = Responder::start(config)?;
    let stop = &signals.stop;
    exporter.iter().for_each(Exporter::announce);
    on_ready();

    let mut table_due = clock::now() + IDLE_CHECK;
    let mut faults = FaultLog::new("packets", &[Outcome::Answered, Outcome::NotForUs]);
    while !stop.is_given() {
        let Responder { others, reserved, changes, .. } = &responder;
        let [a, b] = others.descriptors();
        let [c, d] = reserved.as_ref().unwrap_or(others).descriptors();
        let scrapes = exporter.as_ref().map_or(stop.as_fd(), AsFd::as_fd);
        let [.., is_scraped, changed, hung_up, _] = wait_readable(
            [a, b, c, d, scrapes, changes.as_fd(), signals.hangup(), stop.as_fd()],
            Some(IDLE_CHECK),
        )?;
        if hung_up {
            signals.reload(|config| responder.reconfigure(config));
        }
        if changed {
            responder.changes.clear();
            responder.survey()?;
        }
        responder.answer_waiting()?;
        if let Some(exporter) = exporter.as_mut().filter(|_| is_scraped) {
            exporter.serve(|page| responder.export(signals, page));
        }
        let now = clock::now();
        faults.update(now, &responder.counters);
        if now >= table_due {
            table_due = now + IDLE_CHECK;
            match responder.sid_files.read_if_changed(responder.receiver.config()) {
                Ok(table) => provision(&mut responder.receiver, table),
                Err(error) => warn!("the table stays as it was: {error}"),
            }
        }
    }
    info!("stopping; packets: {}", responder.counters);
    Ok(())
}

struct Responder {
    receiver: Receiver,
    sid_files: SidFiles,
    host: Host,
    changes: Changes,
    others: Listener,
    /// Sources with a reserve have a queue of their own, which no flood of others can fill.
    reserved: Option<Listener>,
    probes: Batch,
    replies: Batch,
    counters: Counters<Outcome>,
    overruns: u64,
    metrics: Option<SocketAddr>,
    _port: PortGuard,
}

impl Responder {
    fn start(Config { receiver: mut config, sid_files, metrics }: Config) -> Result<Self, Error> {
        let mut sid_files = SidFiles::new(sid_files);
        let table = sid_files.read_if_changed(&config)?;
        prerequisites::require("falcon responder", &[Capability::NetRaw])?;
        getrandom::fill(&mut config.seed).map_err(io::Error::other).cannot("get random bytes")?;
        let port = match PortGuard::bind(config.port) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                return Err(Error::PortTaken(config.port));
            }
            bound => bound.cannot(format!("bind UDP port {}", config.port))?,
        };
        let uplinks = Uplinks::open(Settings::default())?;
        let mut responder = Self {
            others: Listener::open(Kind::Probe, config.namespace, &[], false)?,
            reserved: None,
            receiver: Receiver::new(config.clone()),
            sid_files,
            changes: Changes::open()?,
            host: Host {
                addresses: HashSet::new(),
                uplinks,
                arrival: 0,
                is_ipv4: false,
                arrived: None,
            },
            probes: Batch::default(),
            replies: Batch::default(),
            counters: Counters::default(),
            overruns: 0,
            metrics,
            _port: port,
        };
        responder.set_reserved_apart(&config)?;
        provision(&mut responder.receiver, table);
        info!("answering up to {} probes a second on UDP port {}", config.rate, config.port);
        Ok(responder)
    }

    fn reconfigure(
        &mut self,
        Config { receiver: config, sid_files, metrics }: Config,
    ) -> Result<(), Error> {
        if metrics != self.metrics {
            return Err(Error::NeedsRestart("the metrics' address"));
        }
        let present = self.receiver.config();
        if (config.port, config.namespace) != (present.port, present.namespace) {
            return Err(Error::NeedsRestart("the port or namespace"));
        }
        let mut sid_files = SidFiles::new(sid_files);
        let table = sid_files.read_if_changed(&config)?;
        self.set_reserved_apart(&config)?;
        self.receiver.reconfigure(config);
        self.sid_files = sid_files;
        provision(&mut self.receiver, table);
        Ok(())
    }

    fn set_reserved_apart(&mut self, config: &receiver::Config) -> Result<(), Error> {
        let prefixes: Vec<_> = config.reserved.iter().map(|&(prefix, _)| prefix).collect();
        match &mut self.reserved {
            Some(reserved) => reserved.set_prefixes(&prefixes)?,
            None if prefixes.is_empty() => {}
            none => *none = Some(Listener::open(Kind::Probe, config.namespace, &prefixes, true)?),
        }
        self.others.set_prefixes(&prefixes)?;
        self.survey()
    }

    fn survey(&mut self) -> Result<(), Error> {
        let uplinks = &mut self.host.uplinks;
        let links = uplinks.netlink.links()?;
        for listener in self.reserved.iter_mut().chain([&mut self.others]) {
            listener.follow_bonds(&links)?;
        }
        self.host.addresses = uplinks.netlink.addresses()?.into_iter().map(|it| it.1).collect();
        uplinks.resurvey();
        Ok(())
    }

    fn export(&mut self, signals: &Signals<Config>, page: &mut Page) {
        crate::export_reload_status(signals, page);
        let listeners = self.reserved.iter().chain([&self.others]);
        self.overruns += listeners.map(Listener::take_overruns).sum::<u64>();
        page.counter("falcon_responder_packets_total", "Probes, by what became of them.")
            .reasons(&Labels::default(), &self.counters);
        page.counter("falcon_responder_overruns_total", "Probes that came faster than it read.")
            .only(self.overruns);
        page.gauge("falcon_responder_rate_limit", "The most replies a second.")
            .only(self.receiver.config().rate.get());
    }

    fn answer_waiting(&mut self) -> Result<(), Error> {
        let mut reply = [0; MAX_REPLY_LEN];
        let receiver::Config { namespace, block, .. } = *self.receiver.config();
        for listener in self.reserved.iter_mut().chain([&mut self.others]) {
            listener.receive(&mut self.probes)?;
            let now = clock::now();
            self.replies.clear();
            for (index, (probe, neighbour)) in self.probes.iter().enumerate() {
                self.host.arrival = neighbour.ifindex;
                self.host.is_ipv4 = falcon_wire::ipv4::Envelope::parse(probe).is_some();
                self.host.arrived = self.probes.arrival(index);
                match self.receiver.answer(now, probe, &mut self.host, &mut reply) {
                    Ok(len) => {
                        if self.probes.came_by_addresses(index) {
                            tunnel::swap(&mut reply[..len], namespace, block);
                        }
                        self.replies.push(neighbour, &reply[..len]);
                    }
                    Err(refusal) => self.counters.add(refusal, 1),
                }
            }
            let unsent = listener.send(&mut self.replies);
            self.counters.add(Outcome::Answered, (self.replies.iter().len() - unsent) as u64);
            self.counters.add(Outcome::NotSent, unsent as u64);
        }
        Ok(())
    }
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
    /// The ifindex by which the probe in hand came, and its reply will leave.
    arrival: u32,
    is_ipv4: bool,
    arrived: Option<SystemTime>,
}

impl receiver::Host for Host {
    fn owns(&self, address: Ipv6Addr) -> bool {
        self.addresses.contains(&address)
    }

    fn timestamp_ns(&self) -> Option<u32> {
        Some(clock::timestamp_ns())
    }

    fn arrival_ns(&self) -> Option<u32> {
        Some(clock::timestamp_at(self.arrived))
    }

    fn wait(&mut self, class: Dscp) -> Option<Duration> {
        self.uplinks.wait(self.arrival, Class { dscp: class, is_ipv4: self.is_ipv4 })
    }
}

/// Lets a fault that the log held back appear, and a changed table count, even if no more packets come.
const IDLE_CHECK: Duration = Duration::from_secs(1);
