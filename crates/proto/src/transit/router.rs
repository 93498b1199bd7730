//! What the transit role asks of its surroundings.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use falcon_wire::header::{Capabilities, Declaration};
use falcon_wire::{Adjacency, Dscp, InterfaceId, Keys, NodeId, Reading};

/// What the role needs to know of the router in which it runs.
pub trait Router {
    /// The adjacency over which the packet in hand came, or `None` if no more can be kept.
    fn arrival_adjacency(&mut self, arrival: InterfaceId) -> Option<Adjacency>;

    /// The interface that an adjacency lies on, or `None` if there is no such adjacency.
    fn interface_of(&self, adjacency: Adjacency) -> Option<InterfaceId>;

    /// The state, now, of the queue that `class` uses to leave by `forward`, and of the Flow-Control
    /// Buffer of its arrivals on `upstream`.
    fn read_queue(&self, forward: InterfaceId, upstream: InterfaceId, class: Dscp) -> Reading;

    /// How long a probe or reply of this class will wait to leave by `interface`, if that is known.
    fn wait(&self, interface: InterfaceId, class: Dscp) -> Option<Duration>;

    /// Has the [ledger](crate::share::Ledger::serve) of that queue, if it keeps one, add to `reading`.
    fn share(
        &mut self,
        _forward: InterfaceId,
        _class: Dscp,
        _node: NodeId,
        _declaration: &Declaration,
        _reading: &mut Reading,
    ) {
    }

    /// What the clock of its readings says now, as a packet comes by `arrival`.
    fn timestamp_ns(&self, arrival: InterfaceId) -> Option<u32> {
        self.read_queue(arrival, arrival, Dscp::BEST_EFFORT).timestamp_ns
    }

    /// Whether a probe that follows a flow is sure to leave by that flow's link (F4).
    fn keeps_to_flows(&self) -> bool {
        false
    }

    /// An IPv4 address of an interface, to which a reply can be sent across other routers.
    fn ipv4_address(&self, _interface: InterfaceId) -> Option<Ipv4Addr> {
        None
    }

    /// The keys with which it keeps up seals (F36).
    fn keys(&self) -> Keys {
        Keys::default()
    }

    /// How much the host at `address` may learn (F35).
    fn trust(&self, _address: Ipv6Addr) -> Trust {
        Trust::Full
    }
}

/// How much a host may learn, from the most to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// Every node's readings.
    Full,
    /// The aggregate.
    Aggregate,
    /// The aggregate, without node ids.
    Anonymous,
}

impl Trust {
    /// The trust of the less trusted end, since either could direct the reply to itself.
    pub(super) fn between(ends: [Ipv6Addr; 2], router: &impl Router) -> Self {
        router.trust(ends[0]).max(router.trust(ends[1]))
    }

    pub(super) fn notice(self) -> Capabilities {
        match self {
            Self::Full => Capabilities(0),
            Self::Aggregate => Capabilities::RESTRICTED,
            Self::Anonymous => Capabilities::RESTRICTED.with(Capabilities::ANONYMOUS),
        }
    }
}
