//! Loads the eBPF data plane, attaches it and tells it where the queues are.

mod policy;
mod table;
mod test_run;

pub use policy::{Allotment, MAX_UNTRUSTED, Policy};
pub use test_run::{EmptyProgram, TestRun};

pub use crate::tcx::Hook;
pub(crate) use test_run::run as test_run;

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use falcon_proto::transit::Outcome;
use falcon_proto::{Counters, Reason, Transit};
use falcon_wire::InterfaceId;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapCore, MapHandle};

use self::skeleton::types::hashing;
use crate::maps::{self, update};
use crate::prerequisites::{self, Capability};
use crate::queues::InterfaceQueues;
use crate::{Context, Error};

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, unreachable_pub, unsafe_op_in_unsafe_fn)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/node.skel.rs"));
}

/// The most interfaces that one data plane serves.
pub const MAX_INTERFACES: usize = 1024;
/// The highest interface id. The ids above it name further neighbours on a LAN.
pub const MAX_INTERFACE_ID: u16 = 0x7fff;
/// A neighbour keeps its adjacency at least this long after its last P, which outlasts any P'.
pub const NEIGHBOUR_LIFETIME: Duration = Duration::from_secs(60);

/// The loaded programs. Dropping this, or the end of the process, detaches them.
#[derive(Debug)]
pub struct DataPlane {
    ingress: OwnedFd,
    egress: OwnedFd,
    slots: MapHandle,
    interfaces: MapHandle,
    counters: MapHandle,
    policies: MapHandle,
    keys: MapHandle,
    untrusted: MapHandle,
    allotment: Allotment,
    /// By ifindex.
    served: HashMap<u32, Served>,
    hashing: hashing,
}

#[derive(Debug)]
struct Served {
    slot: u32,
    id: InterfaceId,
    links: Option<[OwnedFd; 2]>,
}

impl DataPlane {
    /// Loads the programs for `transit`, with room for `interfaces` interfaces.
    pub fn load(
        transit: Transit,
        interfaces: usize,
        neighbour_lifetime: Duration,
    ) -> Result<Self, Error> {
        prerequisites::require(
            "the data plane",
            &[Capability::Bpf, Capability::Perfmon, Capability::NetAdmin],
        )?;
        prerequisites::require_kernel()?;
        let interfaces = interfaces.clamp(1, MAX_INTERFACES) as u32;
        let mut plane =
            maps::load(|| Self::load_programs(transit, interfaces, neighbour_lifetime))?;
        plane.enforce(&Policy::default())?;
        Ok(plane)
    }

    fn load_programs(
        transit: Transit,
        interfaces: u32,
        neighbour_lifetime: Duration,
    ) -> libbpf_rs::Result<Self> {
        let mut object = MaybeUninit::uninit();
        let mut open = skeleton::NodeSkelBuilder::default().open(&mut object)?;
        let constants = open
            .maps
            .rodata_data
            .as_deref_mut()
            .ok_or_else(|| io::Error::other("no settings section"))?;
        constants.settings = skeleton::types::settings {
            block: transit.block.0,
            cpus: libbpf_rs::num_possible_cpus()? as u32,
            neighbour_lifetime: neighbour_lifetime.as_secs().min(i32::MAX as u64) as u32,
            node: transit.id.0,
            ioam_namespace: transit.namespace.0,
        };
        open.maps.slots.set_max_entries(interfaces)?;
        open.maps.interfaces.set_max_entries(interfaces)?;
        open.maps.policers.set_max_entries(interfaces)?;
        let loaded = open.load()?;
        Ok(Self {
            ingress: loaded.progs.falcon_ingress.as_fd().try_clone_to_owned()?,
            egress: loaded.progs.falcon_egress.as_fd().try_clone_to_owned()?,
            slots: MapHandle::try_from(&loaded.maps.slots)?,
            interfaces: MapHandle::try_from(&loaded.maps.interfaces)?,
            counters: MapHandle::try_from(&loaded.maps.counters)?,
            policies: MapHandle::try_from(&loaded.maps.policies)?,
            keys: MapHandle::try_from(&loaded.maps.keys)?,
            untrusted: MapHandle::try_from(&loaded.maps.untrusted)?,
            allotment: Allotment::default(),
            served: HashMap::new(),
            hashing: hashing::HASHING_UNKNOWN,
        })
    }

    /// Tells the programs an interface's layout and gauges, and gives the interface's id: its
    /// ifindex where that fits, else the highest free one.
    pub fn describe(&mut self, queues: &InterfaceQueues) -> Result<InterfaceId, Error> {
        let ifindex = queues.link().index;
        let is_new = !self.served.contains_key(&ifindex);
        if is_new {
            let served = self
                .next_served(ifindex)
                .ok_or(io::ErrorKind::QuotaExceeded)
                .cannot("serve one more interface")?;
            self.served.insert(ifindex, served);
        }
        let Served { slot, id, .. } = self.served[&ifindex];
        let slot = slot.to_ne_bytes();
        update(
            &self.interfaces,
            &slot,
            table::Interface::new(id, queues, self.hashing, self.allotment).as_bytes(),
        )?;
        if is_new {
            update(&self.slots, &ifindex.to_ne_bytes(), &slot)?;
        }
        Ok(id)
    }

    /// Reads this namespace's ECMP policy, which holds for the interfaces that are described from now on.
    /// Until then, the programs neither steer a P that follows a flow nor vouch for it.
    pub fn read_hash_policy(&mut self) {
        let policy = std::fs::read_to_string("/proc/sys/net/ipv6/fib_multipath_hash_policy");
        self.hashing = match policy.as_deref().map(str::trim) {
            Ok("0") => hashing::HASHING_FIRST_HEADER,
            Ok("1") => hashing::HASHING_REUSED,
            Ok("2" | "3") => hashing::HASHING_FIELDS,
            _ => hashing::HASHING_UNKNOWN,
        };
    }

    /// Describes an interface and attaches both programs to it, unless they already are.
    pub fn attach(&mut self, queues: &InterfaceQueues) -> Result<InterfaceId, Error> {
        let id = self.describe(queues)?;
        let link = queues.link();
        if let Some(served) =
            self.served.get_mut(&link.index).filter(|served| served.links.is_none())
        {
            let links = attach_both(self.ingress.as_fd(), self.egress.as_fd(), link.index);
            served.links = Some(links.cannot(format!("attach to {}", link.name))?);
        }
        Ok(id)
    }

    /// Detaches from an interface and forgets it.
    pub fn detach(&mut self, ifindex: u32) {
        if self.served.remove(&ifindex).is_some() {
            // The entry is missing only if writing it failed.
            let _ = self.slots.delete(&ifindex.to_ne_bytes());
        }
    }

    /// What became of the FALCON packets so far.
    pub fn counters(&self) -> Result<Counters<Outcome>, Error> {
        maps::counters(&self.counters, |outcome: Outcome| outcome.index() as u32)
    }

    /// How many interfaces it can serve.
    pub fn room(&self) -> usize {
        self.interfaces.max_entries() as usize
    }

    fn next_served(&self, ifindex: u32) -> Option<Served> {
        let slot = (0..self.interfaces.max_entries())
            .find(|&slot| self.served.values().all(|served| served.slot != slot))?;
        let own = u16::try_from(ifindex).ok().filter(|&id| id <= MAX_INTERFACE_ID);
        let mut ids = own.into_iter().chain((1..=MAX_INTERFACE_ID).rev()).map(InterfaceId);
        let id = ids.find(|&id| self.served.values().all(|served| served.id != id))?;
        Some(Served { slot, id, links: None })
    }
}

fn attach_both(
    ingress: BorrowedFd<'_>,
    egress: BorrowedFd<'_>,
    ifindex: u32,
) -> io::Result<[OwnedFd; 2]> {
    // Egress first, or a P could get an entry that is never completed.
    let egress = Hook::Egress.link(egress, ifindex)?;
    Ok([Hook::Ingress.link(ingress, ifindex)?, egress])
}
