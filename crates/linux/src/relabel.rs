//! Changes the flow labels of this host's TCP flows, each at a pause in its data.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use falcon_proto::Time;
use falcon_wire::follow::Flow;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapCore, MapFlags, MapHandle};

use crate::netlink::Netlink;
use crate::tcx::Hook;
use crate::{Context, Error, clock, maps};

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, unreachable_pub, unsafe_op_in_unsafe_fn)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/relabel.skel.rs"));
}

/// The loaded program. With its end, every flow has its socket's own label again.
#[derive(Debug)]
pub struct Relabeller {
    program: OwnedFd,
    flows: MapHandle,
    netlink: Netlink,
    /// By ifindex.
    links: HashMap<u32, OwnedFd>,
}

/// What has become of a flow.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// The label that it is given, or 0 while it has its own.
    pub label: u32,
    /// When its data last left.
    pub last_sent: Time,
}

impl Relabeller {
    /// Loads the program, which is attached only once a flow needs it.
    pub fn load() -> Result<Self, Error> {
        let load = || -> libbpf_rs::Result<_> {
            let mut object = MaybeUninit::uninit();
            let loaded = skeleton::RelabelSkelBuilder::default().open(&mut object)?.load()?;
            let program = loaded.progs.falcon_relabel.as_fd().try_clone_to_owned()?;
            Ok((program, MapHandle::try_from(&loaded.maps.flows)?))
        };
        let (program, flows) = maps::load(load)?;
        Ok(Self { program, flows, netlink: Netlink::open()?, links: HashMap::new() })
    }

    /// Gives `flow` its `label` from the first data that follows a silence of `gap`.
    pub fn relabel(&mut self, flow: &Flow, gap: Duration) -> Result<(), Error> {
        let ifindex = (self.netlink.route_to(flow.destination))
            .ok_or(io::ErrorKind::NetworkUnreachable)
            .cannot(format!("find the interface towards {}", flow.destination))?;
        if !self.links.contains_key(&ifindex) {
            let link = Hook::Egress.link(self.program.as_fd(), ifindex);
            self.links.insert(ifindex, link.cannot(format!("attach to interface {ifindex}"))?);
        }
        let present = self.progress(flow).map_or(0, |progress| progress.label);
        let times = [clock::now().as_nanos(), gap.as_nanos() as u64].map(u64::to_ne_bytes);
        let labels = [present, flow.label].map(u32::to_ne_bytes);
        let value = [times.as_flattened(), labels.as_flattened()].concat();
        (self.flows.update(&key(flow), &value, MapFlags::ANY))
            .map_err(io::Error::other)
            .cannot("relabel one more flow")
    }

    /// `None` for a flow that has not been relabelled.
    pub fn progress(&self, flow: &Flow) -> Option<Progress> {
        use std::mem::offset_of;

        use skeleton::types::labels;
        let value = self.flows.lookup(&key(flow), MapFlags::ANY).ok()??;
        let label = *value.get(offset_of!(labels, present)..)?.first_chunk()?;
        let last_sent = *value.get(offset_of!(labels, last_sent)..)?.first_chunk()?;
        Some(Progress {
            label: u32::from_ne_bytes(label),
            last_sent: Time::from_nanos(u64::from_ne_bytes(last_sent)),
        })
    }

    /// Leaves a flow to its own label again.
    pub fn forget(&mut self, flow: &Flow) {
        // It is missing if the flow never moved.
        let _ = self.flows.delete(&key(flow));
    }
}

/// The bytes of a packet from its source address to its destination port.
fn key(flow: &Flow) -> Vec<u8> {
    let ports = flow.ports.map(u16::to_be_bytes);
    [&flow.source.octets(), &flow.destination.octets(), ports.as_flattened()].concat()
}
