//! Reads the samples that the programs take of a queue's arrivals.

use std::mem::offset_of;
use std::net::Ipv6Addr;
use std::time::Duration;

use falcon_proto::Time;
use falcon_proto::talkers::{self, Sample};
use falcon_wire::message::{MAX_TALKERS, Talker};
use libbpf_rs::{MapCore, MapFlags};

use super::skeleton::types::{ask, flow, sample};
use super::{DataPlane, Diverted};

impl DataPlane {
    /// Who fills the queue that a query is about, if its sender may know.
    pub fn talkers(&self, query: &Diverted, now: Time) -> Option<[Option<Talker>; MAX_TALKERS]> {
        let ask = self.asks.lookup(&query.ask?.to_ne_bytes(), MapFlags::ANY).ok()??;
        let taken = u32::from_ne_bytes(field(&ask, offset_of!(ask, next)));
        let samples = ask[offset_of!(ask, samples)..].chunks_exact(size_of::<sample>());
        Some(talkers::largest(samples.take(taken as usize).map(parse), now))
    }
}

fn parse(bytes: &[u8]) -> Sample {
    let word = |at| u32::from_ne_bytes(field(bytes, at));
    let addresses = [offset_of!(flow, source), offset_of!(flow, destination)];
    let nanos = u64::from_ne_bytes(field(bytes, offset_of!(sample, at)));
    Sample {
        addresses: addresses.map(|at| Ipv6Addr::from(field::<16>(bytes, at))),
        ports: [0, 2].map(|at| u16::from_be_bytes(field(bytes, offset_of!(flow, ports) + at))),
        protocol: word(offset_of!(flow, protocol)) as u8,
        at: Time::ZERO + Duration::from_nanos(nanos),
        bytes: word(offset_of!(sample, weight)),
        has_missed: word(offset_of!(sample, has_missed)) != 0,
    }
}

fn field<const LEN: usize>(bytes: &[u8], at: usize) -> [u8; LEN] {
    std::array::from_fn(|byte| bytes[at + byte])
}
