//! Probes a stream's candidate paths, so that the stream's own source keeps the state of its path.

use std::collections::VecDeque;

use falcon_cm::choice::Candidate;
use falcon_proto::{PathReport, Source, Time};
use falcon_wire::header::HeaderBytes;

#[derive(Debug)]
pub(super) struct Scout {
    source: Source,
    /// The candidates of the latest probes, oldest first, and the sequence number of the newest.
    asked: VecDeque<Candidate>,
    sequence: u32,
}

impl Scout {
    /// `source` must not have probed yet.
    pub(super) fn new(source: Source) -> Self {
        Self { source, asked: VecDeque::new(), sequence: 0 }
    }

    pub(super) fn probe(&mut self, now: Time, candidate: Candidate) -> HeaderBytes {
        while self.source.poll_timeout(now).is_some() {}
        if self.asked.len() == REMEMBERED {
            self.asked.pop_front();
        }
        self.asked.push_back(candidate);
        self.sequence = self.sequence.wrapping_add(1);
        self.source.probe(now, Default::default())
    }

    pub(super) fn receive(&mut self, now: Time, packet: &[u8]) -> Option<(Candidate, PathReport)> {
        let report = self.source.receive(now, packet).ok()?;
        let age = self.sequence.wrapping_sub(report.sequence) as usize;
        Some((*self.asked.iter().nth_back(age)?, report))
    }
}

/// An answer that so many probes have followed is too old to go by.
const REMEMBERED: usize = 32;
