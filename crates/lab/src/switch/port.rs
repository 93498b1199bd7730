//! One interface of a switch: its pace, and flow control as frames.

use std::time::Duration;

use falcon_linux::socket::FrameSocket;
use falcon_proto::Time;
use falcon_switch::Signal;
use falcon_wire::flow_control::{Message, QUANTUM_BITS};

use crate::Topology;
use crate::topology::link_mac;

pub(super) struct Port {
    pub(super) socket: FrameSocket,
    /// When the last frame will have left.
    pub(super) free_at: Time,
    /// Whether a packet was left waiting for the link.
    pub(super) is_backlogged: bool,
    own_mac: [u8; 6],
    peer_mac: [u8; 6],
    rate: u64,
    /// By class: when the neighbour's pause runs out.
    paused_until: Vec<Option<Time>>,
    /// By class: the last signal to the neighbour, and when to say it again.
    last_signals: Vec<Option<(Signal, Time)>>,
}

impl Port {
    pub(super) fn new(
        socket: FrameSocket,
        topology: &Topology,
        [link, node]: [usize; 2],
        rate: u64,
        classes: usize,
    ) -> Self {
        let mut nodes = topology.links[link].ends.iter().map(|end| end.node);
        let peer = nodes.find(|&other| other != node).unwrap_or(node);
        Self {
            socket,
            free_at: Time::ZERO,
            is_backlogged: false,
            own_mac: link_mac(link, node),
            peer_mac: link_mac(link, peer),
            rate,
            paused_until: vec![None; classes],
            last_signals: vec![None; classes],
        }
    }

    /// Whether a frame holds IPv6 for this port.
    pub(super) fn is_addressed_by(&self, frame: &[u8]) -> bool {
        frame.starts_with(&self.own_mac) && frame.get(12..14) == Some(&[0x86, 0xdd])
    }

    pub(super) fn set_macs(&self, frame: &mut [u8]) {
        frame[..6].copy_from_slice(&self.peer_mac);
        frame[6..12].copy_from_slice(&self.own_mac);
    }

    /// Sends a frame and books its time on the link. One that had packets waiting makes up for a late timer.
    pub(super) fn send(&mut self, now: Time, frame: &[u8]) {
        let grace = if self.is_backlogged { MAX_TIMER_LATENESS } else { Duration::ZERO };
        let earliest = Time::from_nanos(now.as_nanos().saturating_sub(grace.as_nanos() as u64));
        self.free_at = self.free_at.max(earliest) + self.time_of(8 * frame.len() as u64);
        self.socket.send(frame);
    }

    /// The signals in a neighbour's frame, for the classes that there are.
    pub(super) fn receive_signals(&mut self, now: Time, message: Message) -> Vec<(usize, Signal)> {
        let mut signals = match message {
            Message::Credit(class, limit) => vec![(class.into(), Signal::Credit(limit))],
            Message::Backpressure(class, eighths) => vec![(class.into(), Signal::Eighths(eighths))],
            Message::Pause(times) => (times.into_iter().take(self.paused_until.len()).enumerate())
                .filter_map(|(class, quanta)| {
                    let quanta = u64::from(quanta?);
                    self.paused_until[class] =
                        (quanta > 0).then(|| now + self.time_of(quanta * QUANTUM_BITS));
                    Some((class, if quanta > 0 { Signal::Pause } else { Signal::Resume }))
                })
                .collect(),
            _ => Vec::new(),
        };
        signals.retain(|&(class, _)| class < self.last_signals.len());
        signals
    }

    pub(super) fn expired_pauses(&mut self, now: Time) -> Vec<usize> {
        let classes = self.paused_until.iter_mut().enumerate();
        classes
            .filter_map(|(class, until)| until.take_if(|until| *until <= now).map(|_| class))
            .collect()
    }

    /// A pause must be renewed before it runs out, and any other signal may have been lost.
    pub(super) fn send_signal(&mut self, now: Time, class: usize, signal: Signal) {
        let pause = |quanta| {
            Message::Pause(std::array::from_fn(|other| (other == class).then_some(quanta)))
        };
        let message = match signal {
            Signal::Pause => pause(u16::MAX),
            Signal::Credit(limit) => Message::Credit(class as u8, limit),
            Signal::Eighths(eighths) => Message::Backpressure(class as u8, eighths),
            // A resume is a pause of no time.
            _ => pause(0),
        };
        self.socket.send(&message.to_frame(self.own_mac));
        let again = now + REPEAT.min(self.time_of(u64::from(u16::MAX) * QUANTUM_BITS) / 3);
        self.last_signals[class] = (signal != Signal::Resume).then_some((signal, again));
    }

    /// Repeats the signals that are due, and says when a timer of this port is next.
    pub(super) fn repeat_signals(&mut self, now: Time) -> Option<Time> {
        for class in 0..self.last_signals.len() {
            if let Some((signal, _)) = self.last_signals[class].filter(|&(_, again)| again <= now) {
                self.send_signal(now, class, signal);
            }
        }
        let repeats = self.last_signals.iter().flatten().map(|&(_, again)| again);
        repeats.chain(self.paused_until.iter().flatten().copied()).min()
    }

    fn time_of(&self, bits: u64) -> Duration {
        Duration::from_nanos(bits * 1_000_000_000 / self.rate)
    }
}

const MAX_TIMER_LATENESS: Duration = Duration::from_millis(5);
const REPEAT: Duration = Duration::from_millis(200);
