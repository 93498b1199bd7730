//! What an audit remembers of one stream.

/// One stream's evidence.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Evidence {
    /// Its total of reported bytes at the last audit.
    reported: u64,
    next_event_from: u64,
    /// Its events since the last audit.
    events: u32,
    /// The events that its siblings' reports lead one to expect of it, and those that it reported.
    expected: f32,
    admitted: f32,
    /// The events that it reported, and those that its siblings did.
    claimed: f32,
    confirmed: f32,
}

impl Evidence {
    /// A clean record for a stream that has reported `reported` bytes elsewhere.
    pub(crate) fn starting_at(reported: u64) -> Self {
        Self { reported, ..Self::default() }
    }

    /// Notes a report of congestion, and says whether it is a new event.
    pub(crate) fn note_congestion(&mut self, now: u64, srtt: u64) -> bool {
        let is_new = now >= self.next_event_from;
        if is_new {
            self.events += 1;
            self.next_event_from = now + srtt;
        }
        is_new
    }

    pub(crate) fn counts(&self, reported: u64) -> Counts {
        Counts { bytes: (reported - self.reported) as f32, events: self.events as f32 }
    }

    pub(crate) fn end_audit(&mut self, reported: u64) {
        self.reported = reported;
        self.events = 0;
    }

    pub(crate) fn hides(&mut self, own: Counts, witnesses: Counts) -> bool {
        self.admitted += own.events;
        // Scale by bytes sent, but never up: a small sibling's losses say little about a large stream.
        self.expected += witnesses.events * (own.bytes / witnesses.bytes.max(1.0)).min(1.0);
        verdict(&mut self.expected, &mut self.admitted)
    }

    pub(crate) fn invents(&mut self, own: Counts, siblings: Counts) -> bool {
        self.claimed += own.events * (siblings.bytes / own.bytes.max(1.0)).min(1.0);
        // A burst of loss is one event for a large sibling too, so its events count in full.
        self.confirmed += siblings.events;
        verdict(&mut self.claimed, &mut self.confirmed)
    }
}

/// The bytes and congestion events reported since the last audit.
#[derive(Debug, Clone, Copy, Default, PartialEq, derive_more::Add, derive_more::Sum)]
pub(crate) struct Counts {
    pub(crate) bytes: f32,
    pub(crate) events: f32,
}

impl Counts {
    pub(crate) fn without(self, part: Self) -> Self {
        Self {
            bytes: (self.bytes - part.bytes).max(0.0),
            events: (self.events - part.events).max(0.0),
        }
    }
}

/// Whether many events on one side stand against almost none on the other. Once the sides plainly
/// agree the count starts over, so that a good past does not excuse a stream.
fn verdict(many: &mut f32, few: &mut f32) -> bool {
    if *few > MAX_QUIET_SIDE_EVENTS {
        *many = 0.0;
        *few = 0.0;
    }
    *many >= EVENTS_TO_ISOLATE
}

/// Two honest streams split 32 events this unevenly less than once in a hundred million times.
const EVENTS_TO_ISOLATE: f32 = 32.0;
const MAX_QUIET_SIDE_EVENTS: f32 = 1.0;
