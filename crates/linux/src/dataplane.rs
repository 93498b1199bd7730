//! Loads the eBPF data plane, attaches it and tells it which queues there are.

mod diversions;
mod gauges;
mod hooks;
mod interface;
mod metered;
mod policy;
mod queue_table;
mod table;
mod talkers;
mod taps;
mod test_run;

pub use diversions::Diverted;
pub use interface::{Interface, Role};
pub use policy::{Allotment, MAX_GRANTS, MAX_UNTRUSTED, Policy};
pub use queue_table::MAX_QUEUES;
pub use test_run::{EmptyProgram, TestRun};

pub use crate::tcx::Hook;
pub(crate) use test_run::run as test_run;

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::time::Duration;

use falcon_proto::transit::Outcome;
use falcon_proto::{Counters, Reason, Time, Transit};
use falcon_wire::{InterfaceId, Reading};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapCore, MapHandle, Program};

use self::diversions::Diversions;
use self::gauges::Gauges;
use self::hooks::Hooks;
use self::queue_table::QueueTable;
use self::skeleton::types::hashing;
use self::taps::Taps;
use crate::maps::{self, update};
use crate::netlink::{Link, Netlink};
use crate::prerequisites::{self, Capability};
use crate::{Context, Error};

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, unreachable_pub, unsafe_op_in_unsafe_fn)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/node.skel.rs"));
}

/// The most interfaces that one data plane serves.
pub const MAX_INTERFACES: usize = 1024;
/// The highest interface id. The ids above it name further neighbours on a LAN.
pub const MAX_INTERFACE_ID: u16 = 0x7fff;
/// A neighbour keeps its adjacency at least this long after its last probe, which outlasts any
/// reply.
pub const NEIGHBOUR_LIFETIME: Duration = Duration::from_secs(60);

/// The loaded programs. Dropping this, or the end of the process, detaches them.
#[derive(Debug)]
pub struct DataPlane {
    hooks: Hooks,
    gauges: Gauges,
    /// The kernel empties each when its last descriptor closes.
    _handlers: [MapHandle; 2],
    slots: MapHandle,
    interfaces: MapHandle,
    counters: MapHandle,
    policies: MapHandle,
    keys: MapHandle,
    prefixes: MapHandle,
    asks: MapHandle,
    diversions: Diversions,
    own_mark: u32,
    policy: Policy,
    needs_copies: bool,
    /// By ifindex.
    described: HashMap<u32, Described>,
    free_slots: Vec<u32>,
    /// Of IPv6, and of IPv4.
    hashing: [hashing; 2],
}

#[derive(Debug, Clone, Copy)]
struct Described {
    slot: u32,
    /// Of one that is served, or by which the node answers.
    id: Option<InterfaceId>,
}

impl DataPlane {
    /// Loads the programs for `transit`.
    pub fn load(transit: Transit, neighbour_lifetime: Duration) -> Result<Self, Error> {
        prerequisites::require(
            "the data plane",
            &[Capability::Bpf, Capability::Perfmon, Capability::NetAdmin],
        )?;
        prerequisites::require_kernel()?;
        let mut plane = maps::load(|| Self::load_programs(transit, neighbour_lifetime))?;
        plane.enforce(&Policy::default())?;
        Ok(plane)
    }

    fn load_programs(transit: Transit, neighbour_lifetime: Duration) -> libbpf_rs::Result<Self> {
        let mut object = MaybeUninit::uninit();
        let mut open = skeleton::NodeSkelBuilder::default().open(&mut object)?;
        let constants = open
            .maps
            .rodata_data
            .as_deref_mut()
            .ok_or_else(|| io::Error::other("no settings section"))?;
        let own_mark = RandomState::new().hash_one(()) as u32 | 1;
        constants.settings = skeleton::types::settings {
            seed: RandomState::new().hash_one(()),
            block: transit.block.0,
            cpus: libbpf_rs::num_possible_cpus()? as u32,
            neighbour_lifetime: neighbour_lifetime.as_secs().min(i32::MAX as u64) as u32,
            own_mark,
            node: transit.id.0,
            ioam_namespace: transit.namespace.0,
            ..Default::default()
        };
        let loaded = open.load()?;
        let programs = &loaded.progs;
        let maps = &loaded.maps;
        let keep = |program: &Program<'_>| program.as_fd().try_clone_to_owned();
        let hooks = Hooks::new(
            [
                [
                    [keep(&programs.falcon_ingress)?, keep(&programs.falcon_egress)?],
                    [keep(&programs.falcon_ip_in)?, keep(&programs.falcon_ip_out)?],
                ],
                [
                    [keep(&programs.falcon_guard_in)?, keep(&programs.falcon_guard_out)?],
                    [keep(&programs.falcon_ipguard_in)?, keep(&programs.falcon_ipguard_out)?],
                ],
            ],
            keep(&programs.falcon_ifb_out)?,
        );
        let queues = MapHandle::try_from(&maps.queues)?;
        let table = QueueTable::map(
            &queues,
            keep(&programs.falcon_locate)?,
            keep(&programs.falcon_sample)?,
        )?;
        // Without them, a backlog that flows share reads as unavailable.
        let taps = Taps::open(programs.falcon_dequeue.as_fd()).unwrap_or_default();
        Ok(Self {
            hooks,
            gauges: Gauges::new(table, taps),
            _handlers: [
                MapHandle::try_from(&maps.on_arrival)?,
                MapHandle::try_from(&maps.on_departure)?,
            ],
            slots: MapHandle::try_from(&maps.slots)?,
            interfaces: MapHandle::try_from(&maps.interfaces)?,
            counters: MapHandle::try_from(&maps.counters)?,
            policies: MapHandle::try_from(&maps.policies)?,
            keys: MapHandle::try_from(&maps.keys)?,
            prefixes: MapHandle::try_from(&maps.prefixes)?,
            asks: MapHandle::try_from(&maps.asks)?,
            diversions: Diversions::open(&maps.diversions, keep(&programs.falcon_inject)?)?,
            own_mark,
            policy: Policy::default(),
            needs_copies: false,
            described: HashMap::new(),
            free_slots: (0..maps.interfaces.max_entries()).rev().collect(),
            hashing: [hashing::HASHING_UNKNOWN; 2],
        })
    }

    /// Whether it can time packets through a flow-queuing qdisc, which took CAP_NET_RAW as it loaded.
    pub fn can_time_packets(&self) -> bool {
        self.gauges.can_time()
    }

    /// Tells the programs of an interface and its queues. Gives the id of one that is served, or by
    /// which the node answers: its ifindex where that fits, else the highest free one.
    pub fn describe(&mut self, interface: Interface) -> Result<Option<InterfaceId>, Error> {
        let ifindex = interface.link.index;
        let known = self.described.get(&ifindex).copied();
        let slot = known.map(|known| known.slot).or_else(|| self.free_slots.pop());
        let slot = slot.ok_or(io::ErrorKind::QuotaExceeded).cannot("read one more interface")?;
        let is_exit = matches!(interface.role, Role::Outside | Role::Boundary | Role::Parent);
        let id = (interface.role == Role::Served || is_exit && self.answers())
            .then(|| known.and_then(|known| known.id).or_else(|| self.free_id(ifindex)))
            .flatten();
        self.described.insert(ifindex, Described { slot, id });
        let needs_copies = interface.is_stacked
            || interface.role == Role::Ifb
            || interface.leaves.len() > 1
            || interface.leaves.iter().any(|leaf| leaf.order.needs_timing());
        let described = self.gauges.describe(interface, |metered| {
            let entry = table::Entry::new(id, metered, self.hashing, self.policy.allotment);
            update(&self.interfaces, &slot.to_ne_bytes(), entry.as_bytes())?;
            update(&self.slots, &ifindex.to_ne_bytes(), &slot.to_ne_bytes())
        });
        described.inspect_err(|_| self.forget(ifindex))?;
        if needs_copies && !self.needs_copies {
            self.needs_copies = true;
            self.write_policy()?;
        }
        Ok(id)
    }

    /// Reads this namespace's ECMP policy, which holds for the interfaces that are described from
    /// now on. Until then, the programs neither steer a probe that follows a flow nor vouch for it.
    pub fn read_hash_policy(&mut self) {
        let families = [
            ("ipv6", [hashing::HASHING_FIRST_HEADER, hashing::HASHING_FIELDS]),
            ("ipv4", [hashing::HASHING_ADDRESSES; 2]),
        ];
        self.hashing = families.map(|(family, [of_0, of_2])| {
            let path = format!("/proc/sys/net/{family}/fib_multipath_hash_policy");
            match std::fs::read_to_string(path).as_deref().map(str::trim) {
                Ok("0") => of_0,
                Ok("1") => hashing::HASHING_REUSED,
                Ok("2") => of_2,
                Ok("3") => hashing::HASHING_FIELDS,
                _ => hashing::HASHING_UNKNOWN,
            }
        });
    }

    /// Whether the policy has it answer any probes, for which every interface must be described.
    pub fn answers(&self) -> bool {
        !self.policy.answered.is_empty()
    }

    /// The firewall mark by which the boundary filter knows what [`Self::inject`] makes arrive.
    pub fn own_mark(&self) -> u32 {
        self.own_mark
    }

    /// The interface that has this id.
    pub fn interface(&self, id: InterfaceId) -> Option<&Interface> {
        let (ifindex, _) = self.described.iter().find(|(_, it)| it.id == Some(id))?;
        self.gauges.interfaces().get(ifindex).map(|metered| &metered.interface)
    }

    /// Gives an interface the programs of its role, unless it has them.
    pub fn attach(&mut self, link: &Link, role: Role) -> Result<(), Error> {
        self.hooks.attach(link, role).cannot(format!("attach to {}", link.name))
    }

    /// The role whose programs an interface has.
    pub fn role_of(&self, ifindex: u32) -> Option<Role> {
        self.hooks.role_of(ifindex)
    }

    /// Detaches from all other interfaces than these, and forgets them.
    pub fn retain(&mut self, is_kept: impl Fn(u32) -> bool) {
        self.hooks.retain(&is_kept);
        let gone: Vec<_> = self.described.keys().copied().filter(|&it| !is_kept(it)).collect();
        gone.into_iter().for_each(|ifindex| self.forget(ifindex));
    }

    /// Forgets an interface's queues, and leaves it its programs.
    pub fn forget(&mut self, ifindex: u32) {
        if let Some(described) = self.described.remove(&ifindex) {
            // The entry is missing only if writing it failed.
            let _ = self.slots.delete(&ifindex.to_ne_bytes());
            self.free_slots.push(described.slot);
        }
        self.gauges.forget(ifindex);
    }

    /// Measures the queues, and gives the time after which it should be called again.
    pub fn measure(&mut self, netlink: &mut Netlink, now: Time) -> Result<Duration, Error> {
        self.gauges.measure(netlink, now)
    }

    /// The interfaces that have been described, by ifindex.
    pub fn described(&self) -> impl Iterator<Item = &Interface> {
        self.gauges.interfaces().values().map(|metered| &metered.interface)
    }

    /// One of an interface's leaves as it was last measured, with all its flows together.
    pub fn read(&self, ifindex: u32, leaf: usize) -> Reading {
        self.gauges.interfaces().get(&ifindex).map(|metered| metered.read(leaf)).unwrap_or_default()
    }

    /// What became of the FALCON packets so far.
    pub fn counters(&self) -> Result<Counters<Outcome>, Error> {
        maps::counters(&self.counters, |outcome: Outcome| outcome.index() as u32)
    }

    fn free_id(&self, ifindex: u32) -> Option<InterfaceId> {
        let taken: HashSet<_> = self.described.values().filter_map(|it| Some(it.id?.0)).collect();
        let own = u16::try_from(ifindex).ok().filter(|&id| id <= MAX_INTERFACE_ID);
        let mut ids = own.into_iter().chain((1..=MAX_INTERFACE_ID).rev());
        ids.find(|id| !taken.contains(id)).map(InterfaceId)
    }
}
