//! A bulk transfer by any transport: its bytes, and the record of their arrival.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use falcon_linux::Worker;

use crate::Error;

/// A running transfer. Dropping it cuts it off.
#[derive(Debug)]
pub struct Transfer {
    cargo: Cargo,
    workers: Vec<Worker>,
}

/// What the two ends of a transfer share. Each byte follows from its offset, and is checked.
#[derive(Debug, Clone)]
pub struct Cargo {
    ends: Instant,
    frame_payload: u32,
    record: Arc<Mutex<Record>>,
}

#[derive(Debug, Default)]
struct Record {
    sent: u64,
    /// With the total until then.
    arrivals: Vec<(Instant, u64)>,
    is_complete: bool,
    fault: Option<String>,
}

impl Transfer {
    /// `workers` send and receive `cargo`.
    pub fn new(cargo: Cargo, workers: Vec<Worker>) -> Self {
        Self { cargo, workers }
    }

    /// Cuts it off. Fails if either end had failed, or a wrong byte had arrived.
    pub fn abandon(self) -> Result<Cargo, Error> {
        let fault = self.cargo.record().fault.clone();
        drop(self.workers);
        let failed = |output| Err(Error::Failed { what: "a transfer".to_owned(), output });
        fault.map_or(Ok(self.cargo), failed)
    }

    /// Waits for its end, and fails unless every byte that was sent has arrived within `timeout`.
    pub fn finish(self, timeout: Duration) -> Result<Cargo, Error> {
        let is_over = |record: &Record| record.is_complete || record.fault.is_some();
        while !is_over(&self.cargo.record()) {
            if Instant::now() > self.cargo.ends + timeout {
                self.cargo.fail("it did not end");
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        self.abandon()
    }
}

impl Cargo {
    /// Bytes to send for `length` from now, by a transport that fits `frame_payload` in a full frame.
    pub fn new(length: Duration, frame_payload: u32) -> Self {
        Self { ends: Instant::now() + length, frame_payload, record: Arc::default() }
    }

    /// The next bytes to send, until the time is up.
    pub fn next_bytes(&self) -> Option<&'static [u8]> {
        (Instant::now() < self.ends).then(|| pattern_from(self.record().sent))
    }

    /// The first `len` of those have been taken.
    pub fn sent(&self, len: usize) {
        self.record().sent += len as u64;
    }

    /// The receiver has read these.
    pub fn arrived(&self, mut bytes: &[u8]) {
        let mut record = self.record();
        let mut total = record.received();
        while !bytes.is_empty() {
            let expected = pattern_from(total);
            let (part, rest) = bytes.split_at(bytes.len().min(expected.len()));
            if !expected.starts_with(part) {
                record.fault.get_or_insert_with(|| format!("wrong bytes arrived after {total}"));
            }
            bytes = rest;
            total += part.len() as u64;
        }
        record.arrivals.push((Instant::now(), total));
    }

    /// The receiver has read the end.
    pub fn ended(&self) {
        let mut record = self.record();
        let sent = record.sent;
        let received = record.received();
        if sent != received {
            record.fault.get_or_insert_with(|| format!("{received} of {sent} bytes arrived"));
        }
        record.is_complete = true;
    }

    /// An end has failed.
    pub fn fail(&self, error: impl fmt::Display) {
        self.record().fault.get_or_insert_with(|| error.to_string());
    }

    /// The bits a second that the receiver read in `span`.
    pub fn goodput(&self, span: &Range<Instant>) -> f64 {
        let arrivals = &self.record().arrivals;
        let total = |moment| {
            let before = &arrivals[..arrivals.partition_point(|&(at, _)| at < moment)];
            before.last().map_or(0, |&(_, total)| total)
        };
        8.0 * (total(span.end) - total(span.start)) as f64 / (span.end - span.start).as_secs_f64()
    }

    /// The same with the headers of full frames, as a link's rate counts.
    pub fn frame_rate(&self, span: &Range<Instant>) -> f64 {
        self.goodput(span) * FRAME_LEN / f64::from(self.frame_payload)
    }

    /// The times in `span` from one of the receiver's reads to the next.
    pub fn waits(&self, span: &Range<Instant>) -> Vec<Range<Instant>> {
        let record = self.record();
        let arrivals = record.arrivals.iter().map(|&(at, _)| at).filter(|at| span.contains(at));
        let moments: Vec<_> = [span.start].into_iter().chain(arrivals).chain([span.end]).collect();
        moments.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Record {
    fn received(&self) -> u64 {
        self.arrivals.last().map_or(0, |&(_, total)| total)
    }
}

/// The rest of the pattern's period. That is prime, so a lost or repeated packet always shows.
fn pattern_from(offset: u64) -> &'static [u8] {
    static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
        (0..65_521u32)
            .map(|index| ((index * index).wrapping_mul(0x9e37_79b9) >> 24) as u8)
            .collect()
    });
    &PATTERN[(offset % PATTERN.len() as u64) as usize..]
}

const FRAME_LEN: f64 = 1514.0;

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(arrivals: &[&[u8]]) -> Result<(), String> {
        let cargo = Cargo::new(Duration::ZERO, 1000);
        cargo.sent(3000);
        arrivals.iter().for_each(|bytes| cargo.arrived(bytes));
        cargo.ended();
        let finished = Transfer::new(cargo, Vec::new()).finish(Duration::ZERO);
        finished.map(drop).map_err(|error| error.to_string())
    }

    #[test]
    fn only_all_the_right_bytes_are_a_success() {
        let [a, b, c] = [0, 1000, 2000].map(|offset| &pattern_from(offset)[..1000]);
        assert_eq!(outcome(&[a, b, c]), Ok(()));
        assert!(outcome(&[a, c, b]).unwrap_err().ends_with("wrong bytes arrived after 1000"));
        assert!(outcome(&[a, b]).unwrap_err().ends_with("2000 of 3000 bytes arrived"));
    }
}
