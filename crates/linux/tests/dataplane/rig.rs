//! A data plane in a namespace of its own, and the frames to feed it.

use std::net::Ipv6Addr;
use std::process::Command;
use std::time::Duration;

use falcon_linux::dataplane::{DataPlane, Hook, Interface, NEIGHBOUR_LIFETIME, Role, TestRun};
use falcon_linux::netlink::Netlink;
use falcon_linux::queues::Settings;
use falcon_linux::socket::{Batch, Neighbour, PacketSocket};
use falcon_linux::{NetworkNamespace, clock};
use falcon_proto::Transit;
use falcon_testkit::output_of;
use falcon_wire::header::{Header, Request};
use falcon_wire::ipv4::Envelope;
use falcon_wire::udp::Udp;
use falcon_wire::{Adjacency, Block, Datagram, Dscp, Fields, NodeId, Packet, Reading, Sid};

pub(crate) const NODE: NodeId = NodeId(7);
pub(crate) const OWN_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub(crate) const HOST: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);
pub(crate) const ETHERNET_LEN: usize = 14;
pub(crate) const PASS: i32 = -1;
pub(crate) const DROP: i32 = 2;
pub(crate) const REDIRECT: i32 = 7;
/// So slow that a queue stands still for three minutes after its first kilobyte.
pub(crate) const FROZEN: &str = "rate 40bit burst 1010";

pub(crate) struct Rig {
    pub(crate) plane: DataPlane,
    pub(crate) netlink: Netlink,
}

impl Rig {
    /// Moves the test's thread into a new namespace.
    pub(crate) fn new() -> Self {
        Self::with_lifetime(NEIGHBOUR_LIFETIME)
    }

    pub(crate) fn with_lifetime(neighbour_lifetime: Duration) -> Self {
        NetworkNamespace::new().unwrap().enter().unwrap();
        // The interfaces then send nothing of their own.
        std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1").unwrap();
        std::fs::write("/proc/sys/net/ipv6/conf/all/forwarding", "1").unwrap();
        Self {
            plane: DataPlane::load(Transit::new(NODE), neighbour_lifetime).unwrap(),
            netlink: Netlink::open().unwrap(),
        }
    }

    pub(crate) fn add_veth(&mut self, name: &str, options: &str) -> u32 {
        sh(&format!(
            "ip link add {name} address 02:00:00:00:00:01 {options} type veth peer name {name}-peer
             ip link set {name} up; ip link set {name}-peer up"
        ));
        self.netlink.link_named(name).unwrap().unwrap().index
    }

    /// Tells the data plane of an interface, as the daemon does.
    pub(crate) fn describe(&mut self, ifindex: u32, settings: &Settings) -> Interface {
        self.describe_as(ifindex, Role::Served, settings)
    }

    pub(crate) fn describe_as(
        &mut self,
        ifindex: u32,
        role: Role,
        settings: &Settings,
    ) -> Interface {
        let link = self.netlink.link_at(ifindex).unwrap().unwrap();
        let qdiscs = self.netlink.qdiscs().unwrap();
        let interface =
            Interface::survey(&mut self.netlink, link, role, &qdiscs, settings).unwrap();
        self.plane.describe(interface.clone()).unwrap();
        self.plane.measure(&mut self.netlink, clock::now()).unwrap();
        interface
    }

    pub(crate) fn arrive(&self, ifindex: u32, from: [u8; 6], packet: &[u8]) -> TestRun {
        self.plane.test_run(Hook::Ingress, ifindex, &frame(from, packet), 1).unwrap()
    }

    /// The adjacency that a probe from this neighbour is marked with, if it is recorded.
    pub(crate) fn learn(&self, ifindex: u32, from: [u8; 6]) -> Option<Adjacency> {
        let run = self.arrive(
            ifindex,
            from,
            &packet(Request::new(1, 1).probe_header(1).as_ref(), &[HOST], Dscp::PRIORITY),
        );
        header_of(&run).marked_entries().next().and_then(|(_, mark)| mark)
    }

    /// What a reply that arrives on this interface reads.
    pub(crate) fn read(&self, ifindex: u32, class: u8) -> Reading {
        let mut request = Request::new(1, 1);
        request.monitored = Dscp::new(class).unwrap();
        request.fields = Fields(request.fields.0 | Fields::DIAGNOSTICS.0);
        let run =
            self.arrive(ifindex, mac(1), &answer(&request, self.learn(ifindex, mac(1)).unwrap()));
        assert_ne!(run.verdict, DROP);
        Reading::parse(
            header_of(&run).trace().entries().next().unwrap().unwrap().snapshot().unwrap(),
        )
        .unwrap()
    }
}

pub(crate) fn sh(script: &str) -> String {
    output_of(Command::new("sh").args(["-ec", script]))
}

pub(crate) fn mac(number: u32) -> [u8; 6] {
    let [a, b, c, d] = number.to_be_bytes();
    [2, 1, a, b, c, d]
}

pub(crate) fn frame(from: [u8; 6], packet: &[u8]) -> Vec<u8> {
    let ether_type = if Envelope::parse(packet).is_some() { [8, 0] } else { [0x86, 0xdd] };
    [&OWN_MAC[..], &from, &ether_type, packet].concat()
}

pub(crate) fn header_of(run: &TestRun) -> Header<&[u8]> {
    Header::new(Packet::parse(&run.frame[ETHERNET_LEN..]).unwrap().hop_by_hop.unwrap()).unwrap()
}

pub(crate) fn packet(hop_by_hop: &[u8], segments: &[Ipv6Addr], dscp: Dscp) -> Vec<u8> {
    padded_packet(hop_by_hop, segments, dscp, 0, 4)
}

pub(crate) fn answer(request: &Request, adjacency: Adjacency) -> Vec<u8> {
    let sid = Block::DEFAULT.address(Sid { node: NODE, adjacency });
    packet(request.return_header(20).as_ref(), &[sid, HOST], Dscp::PRIORITY)
}

/// Queues `count` frames of 1000 bytes, in a flow that `flow` sets apart from others.
pub(crate) fn enqueue(ifindex: u32, class: u8, flow: u32, count: usize) {
    let packet =
        padded_packet(&[0; 8], &[HOST], Dscp::new(class).unwrap(), flow, 1000 - ETHERNET_LEN - 56);
    let (socket, mut batch) = (PacketSocket::sender().unwrap(), Batch::default());
    (0..count).for_each(|_| batch.push(Neighbour { ifindex, mac: mac(1) }, &packet));
    assert_eq!(batch.iter().len(), count);
    assert_eq!(socket.send(&mut batch), 0);
}

fn padded_packet(
    hop_by_hop: &[u8],
    segments: &[Ipv6Addr],
    dscp: Dscp,
    flow_label: u32,
    payload_len: usize,
) -> Vec<u8> {
    let udp =
        Udp { source_port: flow_label as u16, destination_port: 9, payload: &vec![0; payload_len] };
    let mut out = vec![0; 2048];
    let len = Datagram { source: HOST, segments, dscp, flow_label, hop_limit: 64, hop_by_hop, udp }
        .emit(&mut out)
        .unwrap();
    out.truncate(len);
    out
}
