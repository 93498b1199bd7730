//! What the counters of one interface's qdiscs say of a class's wait.
//!
//! They do not show which leaf a packet joins, or what a flow waits under flow queuing. Where a reading
//! depends on that, it is unavailable.

use std::collections::HashMap;
use std::time::Duration;

use falcon_linux::Error;
use falcon_linux::netlink::{Handle, Link, Netlink, Qdisc};
use falcon_linux::queues::{Leaf, LeafMeter, Order, Settings, Tree};
use falcon_proto::Time;
use falcon_proto::meter::{Meter, Sample};
use falcon_wire::Reading;

use super::Class;
use super::classes::certain_leaves;

#[derive(Debug)]
pub(crate) struct Uplink {
    link: Link,
    queues: Vec<Queue>,
    /// For each DSCP of IPv6 and of IPv4, its index in `queues` if that is certain.
    by_class: [Vec<Option<usize>>; 2],
    /// Whether it may hand its packets on to another interface, as a VLAN or a tunnel does.
    is_virtual: bool,
    /// Whether another interface had a backlog when last observed.
    is_other_backlogged: bool,
    /// Whether its driver keeps its queues to itself, as for Wi-Fi.
    is_opaque: bool,
    /// Whether the operator has said how fast it is.
    has_capacity: bool,
}

#[derive(Debug)]
struct Queue {
    leaf: Leaf,
    counters: LeafMeter,
    /// Since when every sample has found a backlog, and whether that is long enough to show its rate.
    backlogged_since: Option<Time>,
    has_drained: bool,
}

impl Uplink {
    /// Leaves that `earlier` had keep their measurements.
    pub(super) fn find(
        netlink: &mut Netlink,
        link: Link,
        settings: &Settings,
        earlier: Option<Self>,
    ) -> Result<Self, Error> {
        let mut qdiscs = netlink.qdiscs()?;
        qdiscs.retain(|qdisc| qdisc.ifindex == link.index);
        let mut filters = [Vec::new(), Vec::new()];
        for htb in qdiscs.iter().filter(|qdisc| qdisc.kind == "htb") {
            for (filters, is_ipv4) in filters.iter_mut().zip([false, true]) {
                filters.extend(netlink.filters(link.index, htb.handle, is_ipv4)?);
            }
        }
        let claimed = netlink.link_speed(&link);
        let has_no_queue = qdiscs.iter().all(|qdisc| qdisc.kind == "noqueue");
        let mut tree = Tree::read(netlink, link.index, &qdiscs, settings.capacity.or(claimed))?;
        if settings.capacity.is_none() {
            tree.overrule_nominal_speed(&link.kind);
        }
        let leaves = tree.leaves();
        let by_class = filters.map(|filters| certain_leaves(&leaves, &filters, &settings.queues));
        let known = earlier.into_iter().flat_map(|earlier| earlier.queues);
        let mut known: HashMap<_, _> = known.map(|queue| (queue.leaf.parent, queue)).collect();
        let queue_of = |leaf: Leaf| match known.remove(&leaf.parent) {
            Some(queue) if queue.leaf == leaf => queue,
            _ => {
                let counters = LeafMeter::new(&leaf, settings.threshold);
                Queue { leaf, counters, backlogged_since: None, has_drained: false }
            }
        };
        Ok(Self {
            queues: leaves.into_iter().map(queue_of).collect(),
            by_class,
            is_virtual: link.is_stacked || link.is_bare || claimed.is_none(),
            is_other_backlogged: false,
            is_opaque: has_no_queue && link.is_ethernet && !link.is_stacked && claimed.is_none(),
            has_capacity: settings.capacity.is_some(),
            link,
        })
    }

    pub(super) fn observe(&mut self, netlink: &mut Netlink, now: Time) -> Result<(), Error> {
        let all = netlink.qdiscs()?;
        let (own, others): (Vec<_>, Vec<_>) =
            all.iter().partition(|it| it.ifindex == self.link.index);
        self.is_other_backlogged = others.iter().any(|qdisc| qdisc.depth > 0);
        let by_parent: HashMap<_, _> = own.into_iter().map(|qdisc| (qdisc.parent, qdisc)).collect();
        let root = by_parent.get(&Handle::ROOT).filter(|root| root.kind != "noqueue");
        let Some(root) = root else {
            // Without a qdisc, only the driver counts.
            let sent = netlink.link_at(self.link.index)?.map_or(0, |link| link.sent);
            let counters = Qdisc { sent, ..Qdisc::default() };
            self.queues.iter_mut().for_each(|queue| queue.observe(now, Some(&counters), sent));
            return Ok(());
        };
        for queue in &mut self.queues {
            let qdisc =
                by_parent.get(&queue.leaf.parent).filter(|it| it.handle == queue.leaf.handle);
            queue.observe(now, qdisc.copied(), root.sent);
        }
        Ok(())
    }

    pub(crate) fn link(&self) -> &Link {
        &self.link
    }

    /// Whether a class is known to join a FIFO, in which it may have to wait.
    pub(super) fn has_fifo_for(&self, class: Class) -> bool {
        self.queue_of(class)
            .is_some_and(|queue| queue.leaf.order == Order::Arrival && queue.leaf.kind != "noqueue")
    }

    /// The wait in that FIFO, by the best rate so far. To leave it out would make the baseline RTT worse.
    pub(super) fn wait(&self, class: Class) -> Option<Duration> {
        let queue = self.queue_of(class)?;
        queue.counters.meter.gauge().delay(queue.counters.depth?)
    }

    /// The queue of a class, as last observed.
    pub(crate) fn read(&self, class: Class) -> Reading {
        if self.is_opaque || (self.is_virtual && self.is_other_backlogged) {
            return Reading::default();
        }
        let mut reading = match self.queue_of(class) {
            Some(queue) => queue.read(self.has_capacity),
            None => self.read_any(),
        };
        // The speed that such a link claims is not that of the links under it.
        let has_rate =
            |queue: &Queue| queue.leaf.limits.is_shaped || queue.counters.meter.is_measured();
        if self.is_virtual && !self.has_capacity && !self.queues.iter().any(has_rate) {
            reading.capacity_kbps = None;
            reading.utilization = None;
        }
        reading.link_depth = (self.queues.iter())
            .try_fold(0u32, |sum, queue| Some(sum.saturating_add(queue.counters.read().depth?)));
        reading.queues_by_flow =
            Some(self.queues.iter().any(|it| it.leaf.order == Order::Scheduled));
        reading
    }

    fn queue_of(&self, class: Class) -> Option<&Queue> {
        Some(
            &self.queues
                [self.by_class[usize::from(class.is_ipv4)][usize::from(class.dscp.value())]?],
        )
    }

    /// What holds whichever leaf the traffic joins.
    fn read_any(&self) -> Reading {
        let readings: Vec<_> = self.queues.iter().map(|it| it.read(self.has_capacity)).collect();
        let mut reading = Reading::default();
        if readings.iter().all(|reading| reading.depth == Some(0)) {
            reading.depth = Some(0);
            reading.delay = common(&readings, |reading| reading.delay);
            reading.congested = common(&readings, |reading| reading.congested);
        }
        reading.capacity_kbps = common(&readings, |reading| reading.capacity_kbps);
        reading.utilization = common(&readings, |reading| reading.utilization);
        reading.drops_per_second = common(&readings, |reading| reading.drops_per_second);
        reading.marks_per_second = common(&readings, |reading| reading.marks_per_second);
        reading
    }
}

fn common<T: PartialEq>(readings: &[Reading], value: impl Fn(&Reading) -> Option<T>) -> Option<T> {
    let first = value(readings.first()?);
    readings.iter().all(|reading| value(reading) == first).then_some(first)?
}

impl Queue {
    fn observe(&mut self, now: Time, qdisc: Option<&Qdisc>, link_sent: u64) {
        let Some(&Qdisc { depth, sent, packets, drops, marks, .. }) = qdisc else {
            return self.counters.observe(now, None);
        };
        if self.leaf.order == Order::Bypass {
            // The counters are those of the classes that it passes by.
            self.counters.depth = Some(0);
            return;
        }
        let sample = Sample { depth, queue_sent: sent, link_sent, packets, drops };
        self.counters.observe(now, Some(sample));
        marks.into_iter().for_each(|marks| self.counters.marks.observe(now, marks));
        self.backlogged_since = (depth > 0).then(|| self.backlogged_since.unwrap_or(now));
        self.has_drained = self.backlogged_since.is_some_and(|since| now - since >= Meter::SPAN);
    }

    fn read(&self, has_capacity: bool) -> Reading {
        let mut reading = self.counters.read();
        if reading.depth.is_none_or(|depth| depth == 0) {
            return reading;
        }
        // A driver may claim any speed, and what a class can borrow shows only in its siblings' counters.
        let limits = self.leaf.limits;
        let is_share_known =
            limits.ceiling <= Some(limits.guaranteed) || reading.utilization.is_some();
        let is_rate_known = self.has_drained
            || self.counters.meter.is_measured()
            || ((limits.is_shaped || has_capacity) && is_share_known);
        if self.leaf.order != Order::Arrival {
            reading.depth = None;
        }
        if self.leaf.order != Order::Arrival || !is_rate_known {
            reading.delay = None;
            reading.congested = None;
        }
        reading
    }
}
