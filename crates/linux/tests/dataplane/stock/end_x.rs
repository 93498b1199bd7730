//! The kernel's own End.X moves a reply on exactly as `falcon_proto::Transit` does.

use std::net::Ipv6Addr;
use std::time::Duration;

use falcon_linux::socket::FrameSocket;
use falcon_proto::receiver::{self, MAX_REPLY_LEN};
use falcon_proto::transit::{Action, Router};
use falcon_proto::{Receiver, Time, Transit};
use falcon_testkit::{eventually, require_root};
use falcon_wire::header::{self, Capabilities, Form, Header, Request};
use falcon_wire::udp::Udp;
use falcon_wire::{
    Adjacency, Block, Datagram, Dscp, InterfaceId, Namespace, NodeId, Packet, Reading, Sid, ipv6,
};

use crate::rig::{ETHERNET_LEN, HOST, Rig, frame, mac, sh};

const RECEIVER: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2);
const UPSTREAM: InterfaceId = InterfaceId(2);
const DOWNSTREAM: InterfaceId = InterfaceId(3);
const BACK: Adjacency = Adjacency(UPSTREAM.0);
const MAX_NODES: u16 = 20;

/// Each router of the path, and the receiver.
struct Idle;

impl Router for Idle {
    fn arrival_adjacency(&mut self, _: InterfaceId) -> Option<Adjacency> {
        Some(BACK)
    }

    fn interface_of(&self, _: Adjacency) -> Option<InterfaceId> {
        Some(UPSTREAM)
    }

    fn read_queue(&self, _: InterfaceId, _: InterfaceId, _: Dscp) -> Reading {
        Reading::default()
    }

    fn wait(&self, _: InterfaceId, _: Dscp) -> Option<Duration> {
        None
    }
}

impl receiver::Host for Idle {
    fn owns(&self, address: Ipv6Addr) -> bool {
        address == RECEIVER
    }

    fn wait(&mut self, _: Dscp) -> Option<Duration> {
        None
    }
}

/// A router without our programs that serves the SID of every node. It has no route to the source.
struct Kernel {
    before: FrameSocket,
    after: FrameSocket,
}

impl Kernel {
    fn serving(flavours: &str) -> Self {
        let mut rig = Rig::new();
        for name in ["in", "out"] {
            rig.add_veth(name, "");
            sh(&format!("echo 0 >/proc/sys/net/ipv6/conf/{name}/disable_ipv6"));
        }
        let sids = (1..=MAX_NODES)
            .map(|node| Block::DEFAULT.address(Sid { node: NodeId(node), adjacency: BACK }));
        let routes = sids.map(|sid| {
            format!(
                "route add {sid}/64 encap seg6local action End.X nh6 fd00::2 {flavours} dev out\n"
            )
        });
        sh(&format!(
            "echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
             ip address add fd00::1/64 dev out nodad
             ip neighbour add fd00::2 lladdr 02:01:00:00:00:02 dev out
             echo '{}' | ip -6 -batch -",
            routes.collect::<String>()
        ));
        let [before, after] =
            ["in-peer", "out-peer"].map(|name| FrameSocket::open(name, 1 << 20).unwrap());
        Self { before, after }
    }

    fn forward(&self, packet: &[u8]) -> Vec<u8> {
        self.before.send(&frame(mac(1), packet));
        let mut buffer = [0; 2048];
        eventually(|| {
            while let Some(frame) = self.after.receive(&mut buffer) {
                if header::is_claimed(&frame[ETHERNET_LEN..], Namespace::DEFAULT) {
                    assert_eq!(frame[..6], mac(2), "it goes to the SID's neighbour");
                    return Ok(frame[ETHERNET_LEN..].to_vec());
                }
            }
            Err(format!("the kernel has not forwarded {packet:02x?}"))
        })
    }

    /// Takes each form of reply all the way back. The kernel's packet and Rust's go on in turn, so that
    /// each is also given the other's.
    fn agrees_with_rust(&self, capabilities: Capabilities) {
        let trace = [1, 2, 3, 4].map(|nodes| (nodes, Form::Trace));
        for (nodes, form) in
            [&trace[..], &[(7, Form::Aggregate), (MAX_NODES, Form::InUdp)]].concat()
        {
            let mut packet = answer_across(nodes, form, capabilities);
            let per_segment = match capabilities.contains(Capabilities::COMPRESSED_SIDS) {
                true => Block::SIDS_IN_A_CONTAINER,
                false => 1,
            };
            assert_eq!(usize::from(progress(&packet).1), usize::from(nodes).div_ceil(per_segment));
            for node in (1..=nodes).rev() {
                let (by_kernel, mut by_rust) = (self.forward(&packet), packet.clone());
                let action =
                    Transit::new(NodeId(node)).arrive(&mut by_rust, DOWNSTREAM, &mut Idle).0;
                assert_eq!(action, Action::Redirect(BACK));
                assert_eq!(progress(&by_kernel), progress(&by_rust), "node {node} of {nodes}");
                assert_eq!(telemetry(&by_kernel), telemetry(&packet), "node {node} of {nodes}");
                packet = if node % 2 == 0 { by_rust } else { by_kernel };
            }
            assert_eq!(progress(&packet), (HOST, 0, 255 - nodes as u8));
            Packet::parse(&packet).unwrap().udp().expect("the checksum still holds");
        }
    }
}

/// The reply with which the receiver answers a probe that has crossed this many nodes.
fn answer_across(nodes: u16, form: Form, capabilities: Capabilities) -> Vec<u8> {
    let mut request = Request::new(1, 1);
    request.capabilities = capabilities;
    request.form = if form == Form::Aggregate { form } else { Form::Trace };
    let header = request.probe_header(nodes.into());
    let datagram = Datagram {
        source: HOST,
        segments: &[RECEIVER],
        dscp: Dscp::PRIORITY,
        flow_label: 9,
        hop_limit: request.initial_hop_limit,
        hop_by_hop: header.as_ref(),
        udp: Udp { source_port: 9, destination_port: falcon_wire::DEFAULT_PORT, payload: &[] },
    };
    let mut probe = vec![0; ipv6::MIN_MTU];
    let len = datagram.emit(&mut probe).unwrap();
    probe.truncate(len);
    for transit in (1..=nodes).map(|node| Transit::new(NodeId(node))) {
        transit.arrive(&mut probe, UPSTREAM, &mut Idle);
        probe[ipv6::HOP_LIMIT_AT] -= 1;
        transit.depart(&mut probe, DOWNSTREAM, &Idle);
    }
    let mut receiver = Receiver::new(receiver::Config::new(vec!["2001:db8::/32".parse().unwrap()]));
    let mut answer = [0; MAX_REPLY_LEN];
    let len = receiver.answer(Time::ZERO, &probe, &mut Idle, &mut answer).unwrap();
    assert_eq!(Header::new(telemetry(&answer[..len]).0).unwrap().request().form, form);
    answer[..len].to_vec()
}

/// The destination, Segments Left and the hop limit.
fn progress(packet: &[u8]) -> (Ipv6Addr, u8, u8) {
    let packet = Packet::parse(packet).unwrap();
    (packet.ip.destination, packet.srh.unwrap().segments_left(), packet.ip.hop_limit)
}

/// The Hop-by-Hop header and the UDP datagram.
fn telemetry(packet: &[u8]) -> (&[u8], &[u8]) {
    let packet = Packet::parse(packet).unwrap();
    (packet.hop_by_hop.unwrap(), packet.payload)
}

const UNCOMPRESSED: Capabilities =
    Capabilities(Capabilities::ALL.0 & !Capabilities::COMPRESSED_SIDS.0);

#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn the_answer_crosses_the_kernels_end_x() {
    require_root!();
    Kernel::serving("").agrees_with_rust(UNCOMPRESSED);
}

#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn the_answer_crosses_the_kernels_next_csid_compressed_or_not() {
    require_root!();
    let kernel = Kernel::serving("flavors next-csid lblen 32 nflen 32");
    kernel.agrees_with_rust(Capabilities::ALL);
    kernel.agrees_with_rust(UNCOMPRESSED);
}
