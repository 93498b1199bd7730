use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use quinn_udp::{EcnCodepoint, RecvMeta, Transmit};

use super::packet::{self, Kind, MAX_RANGES, RANGE_LEN};
use super::responder::Responder;
use super::socket::{self, BUFFER_LEN, BUFFERS, Socket};
use super::{Answering, HEADER_LEN};

/// The bytes of feedback for each byte received, as in QUIC (RFC 9000 §8.1). An empty datagram still
/// gets two ranges.
const MAX_AMPLIFICATION: usize = 3;

/// Receives from any number of [`super::Sender`]s, and tells each what arrived.
///
/// Feedback leaves as the application reads, so one that reads slowly slows its senders down.
#[derive(Debug)]
pub struct Receiver {
    socket: Socket,
    buffers: Vec<u8>,
    /// The payloads in `buffers` that have not been handed out.
    unread: VecDeque<(Range<usize>, SocketAddr)>,
    /// The recent senders, and those before them. One that is forgotten starts afresh.
    senders: [HashMap<(SocketAddr, u32), Arrivals>; 2],
    feedback: Vec<u8>,
    responder: Option<Responder>,
}

/// What has come from one sender.
#[derive(Debug, Default)]
pub(super) struct Arrivals {
    /// The newest runs of packet numbers, oldest first.
    pub(super) ranges: VecDeque<Range<u64>>,
    marked: u64,
}

impl Receiver {
    /// The senders that are sure to be remembered at once.
    pub const MAX_SENDERS: usize = 16_384;

    /// Binds `address`. It must be called within a tokio runtime.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = socket::unbound(address)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        Ok(Self {
            socket: Socket::new(socket.into())?,
            buffers: vec![0; BUFFERS * BUFFER_LEN],
            unread: VecDeque::new(),
            senders: Default::default(),
            feedback: Vec::new(),
            responder: None,
        })
    }

    /// From now on answers the probes on its senders' data, each on a feedback packet. The port of
    /// `settings` is not used. It needs CAP_NET_RAW.
    pub fn answer_probes(&mut self, mut settings: Answering) -> io::Result<()> {
        settings.port = self.local_addr()?.port();
        self.responder = Some(Responder::open(settings)?);
        Ok(())
    }

    /// The address that it is bound to.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.inner.local_addr()
    }

    /// The next datagram's payload, and its sender. Packets of other protocols are ignored.
    pub async fn recv(&mut self) -> io::Result<(&[u8], SocketAddr)> {
        loop {
            if let Some((payload, sender)) = self.unread.pop_front() {
                return Ok((&self.buffers[payload], sender));
            }
            let mut metas = [RecvMeta::default(); BUFFERS];
            let count =
                poll_fn(|cx| self.socket.poll_receive(cx, &mut self.buffers, &mut metas)).await?;
            self.take_in(&metas[..count]);
        }
    }

    /// One feedback packet covers each run of packets from one sender.
    fn take_in(&mut self, metas: &[RecvMeta]) {
        self.responder.iter_mut().for_each(Responder::collect);
        let mut owed = None;
        let mut received = 0;
        for (index, meta) in metas.iter().enumerate() {
            let buffer = index * BUFFER_LEN;
            for start in (0..meta.len).step_by(meta.stride.max(1)) {
                let datagram = buffer + start..buffer + meta.len.min(start + meta.stride);
                let parsed = packet::parse(Kind::Data, &self.buffers[datagram.clone()]);
                let Some((token, number, _)) = parsed else { continue };
                let sender = (meta.addr, token);
                if let Some((earlier, local)) = owed.replace((sender, meta.dst_ip))
                    && earlier != sender
                {
                    self.send_feedback(earlier, local, std::mem::take(&mut received));
                }
                received += datagram.len();
                if self.arrivals(sender).add(number, meta.ecn == Some(EcnCodepoint::Ce)) {
                    let payload = datagram.start + HEADER_LEN..datagram.end;
                    self.unread.push_back((payload, socket::canonical(meta.addr)));
                }
            }
        }
        if let Some((sender, local)) = owed {
            self.send_feedback(sender, local, received);
        }
    }

    fn arrivals(&mut self, sender: (SocketAddr, u32)) -> &mut Arrivals {
        let [recent, earlier] = &mut self.senders;
        if recent.len() == Self::MAX_SENDERS && !recent.contains_key(&sender) {
            *earlier = std::mem::take(recent);
        }
        recent.entry(sender).or_insert_with(|| earlier.remove(&sender).unwrap_or_default())
    }

    /// The source address may be forged, so the oldest ranges are left out if the feedback would be
    /// too long for the `received` bytes.
    fn send_feedback(&mut self, sender: (SocketAddr, u32), local: Option<IpAddr>, received: usize) {
        let mut feedback = std::mem::take(&mut self.feedback);
        let arrivals = self.arrivals(sender);
        feedback.clear();
        feedback.extend(packet::header(Kind::Feedback, sender.1, arrivals.marked));
        let max_ranges = (MAX_AMPLIFICATION * received - HEADER_LEN) / RANGE_LEN;
        let omitted = arrivals.ranges.len().saturating_sub(max_ranges);
        feedback.extend(arrivals.ranges.range(omitted..).flat_map(packet::range_bytes));
        if let Some(responder) = &mut self.responder {
            responder.reply(sender, local, &feedback);
        }
        // The feedback is also sent on its own, since the data must not depend on the reply arriving.
        // The next feedback repeats what a lost one said.
        let _ = self.socket.send(&Transmit {
            destination: sender.0,
            ecn: None,
            contents: &feedback,
            segment_size: None,
            src_ip: local,
        });
        self.feedback = feedback;
    }
}

impl Arrivals {
    /// Says whether the packet is new. A sample may be a copy of another.
    pub(super) fn add(&mut self, number: u64, is_marked: bool) -> bool {
        let Some(end) = number.checked_add(1) else { return false };
        let before = self.ranges.iter().rposition(|range| range.start <= number);
        let after = before.map_or(0, |before| before + 1);
        let at = match before.map(|before| &mut self.ranges[before]) {
            Some(range) if number < range.end => return false,
            Some(range) if number == range.end => {
                range.end = end;
                after - 1
            }
            _ => {
                self.ranges.insert(after, number..end);
                after
            }
        };
        self.marked += u64::from(is_marked);
        // A late packet may close a gap.
        if let Some(next) = self.ranges.get(at + 1).filter(|next| next.start == end).cloned() {
            self.ranges[at].end = next.end;
            self.ranges.remove(at + 1);
        }
        if self.ranges.len() > MAX_RANGES {
            self.ranges.pop_front();
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn ranges_hold_exactly_what_arrived_in_any_order(numbers in prop::collection::vec(0..30u64, 0..60)) {
            let mut arrivals = Arrivals::default();
            let new = numbers.iter().filter(|&&number| arrivals.add(number, true)).count();
            let distinct: std::collections::BTreeSet<_> = numbers.into_iter().collect();
            prop_assert!(arrivals.ranges.iter().cloned().flatten().eq(distinct.iter().copied()));
            prop_assert!(arrivals.ranges.iter().zip(arrivals.ranges.iter().skip(1)).all(|(one, next)| one.end < next.start));
            prop_assert_eq!(arrivals.marked, distinct.len() as u64);
            prop_assert_eq!(new, distinct.len());
        }
    }
}
