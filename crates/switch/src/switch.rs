//! Packets in, packets and signals out.

use falcon_proto::Time;

use crate::aqm::{Header, Managed, Waiting};
use crate::buffer::{Account, Buffer};
use crate::config::{Class, Config, Error};
use crate::port::{Port, Scheduler};
use crate::queue::Queue;
use crate::{Gate, Signal};

/// What a switch needs to know of a packet.
pub trait Frame {
    /// Its bytes on the link, from 1 to the configured longest frame.
    fn size(&self) -> u32;

    /// Its class, by number.
    fn class(&self) -> usize;
}

/// A switch that holds packets of type `P`. Its methods panic on a port or class that it lacks.
#[derive(Debug)]
pub struct Switch<P> {
    pub(crate) ports: Vec<Port>,
    /// Each class of each port in turn, and `accounts` likewise.
    pub(crate) queues: Vec<Queue<P>>,
    pub(crate) accounts: Vec<Account>,
    pub(crate) classes: Vec<Class>,
    pub(crate) buffer: Buffer,
    pub(crate) max_frame: u32,
    has_credits: bool,
    throttles: Vec<Throttle>,
    dropped: Vec<P>,
    scheduler: Scheduler,
    random: fastrand::Rng,
}

/// A signal for the neighbour on one port. It goes ahead of all packets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Throttle {
    /// Where to send it.
    pub port: usize,
    /// The class that it is about.
    pub class: usize,
    /// What it says.
    pub signal: Signal,
}

/// Why a packet was dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// Its queue is at the threshold, or the pool is used up.
    Full,
    /// It is lossless, but the neighbour has sent more than flow control allowed.
    Overrun,
}

/// What a free link should do.
#[derive(Debug)]
pub enum Next<P> {
    /// Send this.
    Send(Departure<P>),
    /// Ask again then, or after an arrival or a signal.
    Wait(Time),
    /// Ask again after an arrival or a signal.
    Idle,
}

/// A packet as it starts to leave.
#[derive(Debug)]
#[non_exhaustive]
pub struct Departure<P> {
    /// The packet.
    pub packet: P,
    /// The port by which it came.
    pub ingress: usize,
    /// Whether ECN marks it.
    pub is_marked: bool,
}

impl<P: Frame> Switch<P> {
    /// An empty switch. Its first [`Self::throttles`] are the credits that its neighbours start with.
    pub fn new(config: &Config) -> Result<Self, Error> {
        config.check()?;
        let (buffer, accounts) = Buffer::new(config);
        let classes = config.classes.len();
        let max_frame = config.max_frame;
        let ports: Vec<_> =
            config.ports.iter().map(|port| Port::new(port, &config.classes, max_frame)).collect();
        let queue = |index: usize| {
            let port = &config.ports[index / classes];
            let aqm =
                port.aqm.filter(|_| ports[index / classes].managed >> (index % classes) & 1 == 1);
            Queue::new(Gate::new(port.rate, max_frame), aqm.map(|aqm| Managed::new(aqm, max_frame)))
        };
        let first_credit = |(index, account): (usize, &Account)| {
            Some(Throttle {
                port: index / classes,
                class: index % classes,
                signal: account.first_signal()?,
            })
        };
        let throttles: Vec<_> = accounts.iter().enumerate().filter_map(first_credit).collect();
        Ok(Self {
            queues: (0..accounts.len()).map(queue).collect(),
            ports,
            dropped: Vec::new(),
            accounts,
            classes: config.classes.clone(),
            buffer,
            max_frame,
            has_credits: !throttles.is_empty(),
            throttles,
            scheduler: Scheduler::new(&config.classes),
            random: fastrand::Rng::with_seed(config.seed),
        })
    }

    /// Lets a packet straight through to a free link, if nothing would have made it wait. Otherwise
    /// it changes nothing, and the packet is for [`Self::enqueue`].
    #[inline(always)]
    pub fn pass(&mut self, now: Time, ingress: usize, egress: usize, packet: &P) -> bool {
        let class = packet.class();
        let bytes = u64::from(packet.size());
        let port = &mut self.ports[egress];
        if port.backlogged | (port.watched & 1 << class) != 0 {
            return false;
        }
        port.count(now.as_nanos(), bytes);
        self.queues[egress * self.classes.len() + class].sent += bytes;
        self.discard(ingress, packet);
        true
    }

    /// Takes in a packet for `egress`. To an AQM, all such packets are one flow without ECN.
    #[inline(always)]
    pub fn enqueue(
        &mut self,
        now: Time,
        ingress: usize,
        egress: usize,
        packet: P,
    ) -> Result<(), (P, Refusal)> {
        self.enqueue_as(now, ingress, egress, packet, Header::default)
    }

    /// The same for a packet whose `header` an AQM may ask for.
    #[inline(always)]
    pub fn enqueue_as(
        &mut self,
        now: Time,
        ingress: usize,
        egress: usize,
        packet: P,
        header: impl FnOnce() -> Header,
    ) -> Result<(), (P, Refusal)> {
        let class = packet.class();
        if self.ports[egress].managed & 1 << class != 0 {
            let (ingress, since) = (ingress as u16, now.as_nanos());
            let waiting = Waiting { packet, ingress, header: header(), since, is_marked: false };
            return self.enqueue_managed(egress, waiting);
        }
        let bytes = u64::from(packet.size());
        let account = &mut self.accounts[ingress * self.classes.len() + class];
        let queue = &mut self.queues[egress * self.classes.len() + class];
        let port = &mut self.ports[egress];
        if account.is_lossless() {
            match self.buffer.admit(account, bytes) {
                Ok(None) => {}
                Ok(Some(signal)) => self.throttles.push(Throttle { port: ingress, class, signal }),
                Err(refusal) => {
                    queue.drops.add(now.as_nanos());
                    self.discard(ingress, &packet);
                    return Err((packet, refusal));
                }
            }
        } else if !self.buffer.admit_lossy(port.threshold, queue.depth, bytes) {
            queue.count_drop(now.as_nanos(), bytes);
            return Err((packet, Refusal::Full));
        }
        queue.packets.push_back((packet, ingress as u16));
        queue.pushed(now.as_nanos(), port.window, bytes);
        port.depth += bytes;
        port.backlogged |= 1 << class;
        Ok(())
    }

    #[inline(never)]
    fn enqueue_managed(&mut self, egress: usize, waiting: Waiting<P>) -> Result<(), (P, Refusal)> {
        let (now, class) = (waiting.since, waiting.packet.class());
        let bytes = u64::from(waiting.packet.size());
        let index = egress * self.classes.len() + class;
        while !self.buffer.admit_lossy(
            self.ports[egress].threshold,
            self.queues[index].depth,
            bytes,
        ) {
            let queue = &mut self.queues[index];
            let Some(evicted) =
                queue.aqm.as_mut().and_then(|aqm| aqm.evict_for(waiting.header.flow))
            else {
                queue.count_drop(now, bytes);
                return Err((waiting.packet, Refusal::Full));
            };
            self.dropped.push(evicted);
            self.settle_drops(now, egress, class, self.dropped.len() - 1);
        }
        let (port, queue) = (&mut self.ports[egress], &mut self.queues[index]);
        queue.aqm.as_mut().expect("its port says that it has an AQM").push(waiting);
        queue.pushed(now, port.window, bytes);
        port.depth += bytes;
        port.backlogged |= 1 << class;
        Ok(())
    }

    /// Accounts for the packets of `dropped` from `first` on, which have left one queue.
    fn settle_drops(&mut self, now: u64, egress: usize, class: usize, first: usize) {
        let port = &mut self.ports[egress];
        let queue = &mut self.queues[egress * self.classes.len() + class];
        for bytes in self.dropped[first..].iter().map(|packet| u64::from(packet.size())) {
            queue.count_drop(now, bytes);
            queue.shrink(now, bytes);
            port.depth -= bytes;
            port.backlogged ^= u64::from(queue.depth == 0) << class;
            self.buffer.used -= bytes;
        }
    }

    #[inline(never)]
    fn pop_managed(&mut self, now: u64, egress: usize, class: usize) -> Option<(P, u16, bool)> {
        let first = self.dropped.len();
        let aqm = self.queues[egress * self.classes.len() + class].aqm.as_mut()?;
        let next = aqm.pop(now, &mut self.random, &mut self.dropped);
        self.settle_drops(now, egress, class, first);
        next.map(|waiting| (waiting.packet, waiting.ingress, waiting.is_marked))
    }

    /// Accounts for a packet that the neighbour sent, but that will not be queued.
    #[inline]
    pub fn discard(&mut self, ingress: usize, packet: &P) {
        let class = packet.class();
        if self.has_credits {
            let account = &mut self.accounts[ingress * self.classes.len() + class];
            let signal = account.return_credit(packet.size().into());
            self.throttles.extend(signal.map(|signal| Throttle { port: ingress, class, signal }));
        }
    }

    /// The next packet for a link that is free.
    #[inline(always)]
    pub fn dequeue(&mut self, now: Time, egress: usize) -> Next<P> {
        let port = &mut self.ports[egress];
        let queues = &mut self.queues[egress * self.classes.len()..][..self.classes.len()];
        let ready = match port.ready(now, queues) {
            Ok(ready) => ready,
            Err(opens) => return opens.map_or(Next::Idle, Next::Wait),
        };
        let class = self.scheduler.pick(ready, queues);
        let queue = &mut queues[class];
        let (packet, ingress, is_marked) = match queue.packets.pop_front() {
            Some((packet, ingress)) => {
                let behind = queue.depth - u64::from(packet.size());
                let is_marked = behind > port.unmarked_depth
                    && port.ecn.is_some_and(|ecn| self.random.f64() < ecn.chance(behind));
                (packet, ingress, is_marked)
            }
            None => match self.pop_managed(now.as_nanos(), egress, class) {
                Some(next) => next,
                // All of that class was dropped, and another may have packets.
                None => return Next::Wait(now),
            },
        };
        let port = &mut self.ports[egress];
        let queue = &mut self.queues[egress * self.classes.len() + class];
        let ingress = usize::from(ingress);
        let bytes = u64::from(packet.size());
        self.scheduler.charge(ready, class, queue, bytes);
        queue.popped(now.as_nanos(), port.window, bytes);
        port.count(now.as_nanos(), bytes);
        port.depth -= bytes;
        port.backlogged ^= u64::from(queue.depth == 0) << class;
        if port.gated & 1 << class != 0 {
            queue.gate.spend(now, packet.size());
        }
        if is_marked {
            queue.marks.add(now.as_nanos());
        }

        let account = &mut self.accounts[ingress * self.classes.len() + class];
        if !account.is_lossless() {
            self.buffer.used -= bytes;
        } else if let Some(signal) = self.buffer.release(account, bytes) {
            self.throttles.push(Throttle { port: ingress, class, signal });
        }
        Next::Send(Departure { packet, ingress, is_marked })
    }

    /// Obeys a signal from the neighbour on `port`.
    pub fn signal(&mut self, now: Time, port: usize, class: usize, signal: Signal) {
        let gate = &mut self.queues[port * self.classes.len() + class].gate;
        gate.signal(now, signal);
        let port = &mut self.ports[port];
        port.gated = port.gated & !(1 << class) | u64::from(gate.is_counting()) << class;
        port.watched = port.gated | port.managed;
    }

    /// Takes a packet that an AQM had accepted, and has dropped in an enqueue or a dequeue.
    #[inline]
    pub fn take_dropped(&mut self) -> Option<P> {
        self.dropped.pop()
    }

    /// Whether [`Self::throttles`] has anything. It may after any call that takes or gives a packet.
    #[inline]
    pub fn has_throttles(&self) -> bool {
        !self.throttles.is_empty()
    }

    /// Takes the signals that are due, oldest first.
    pub fn throttles(&mut self) -> impl Iterator<Item = Throttle> {
        self.throttles.drain(..)
    }

    /// The bytes that wait for a port, over all classes.
    #[inline]
    pub fn depth(&self, port: usize) -> u64 {
        self.ports[port].depth
    }

    /// The bytes that a port has started to send.
    #[inline]
    pub fn sent(&self, port: usize) -> u64 {
        self.ports[port].sent
    }

    /// What holds back one class of a port.
    pub fn gate(&self, port: usize, class: usize) -> &Gate {
        &self.queues[port * self.classes.len() + class].gate
    }

    /// Every packet that waits.
    pub fn packets(&self) -> impl Iterator<Item = &P> {
        self.queues.iter().flat_map(Queue::iter).map(|(packet, _)| packet)
    }
}
