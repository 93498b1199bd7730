//! What pings to a path's routers add up to.

use crate::Delays;
use crate::history::Moment;
use crate::sample::Router;

/// By distance, from 1.
#[derive(Debug, Clone, Default)]
pub(crate) struct Pings(Vec<Hop>);

#[derive(Debug, Clone, Default)]
struct Hop {
    answered: u32,
    rtts: Delays,
    /// What it adds to the pings of all routers from it on. One that is only slow to answer adds nothing.
    added: Delays,
}

impl Pings {
    pub(crate) fn add(&mut self, now: Moment, routers: &[Router]) {
        self.0.resize_with(self.0.len().max(routers.len()).min(u8::MAX.into()), Hop::default);
        let mut answering: Vec<_> = self.0.iter_mut().zip(routers).collect();
        answering.retain(|(_, router)| router.rtt_ns.is_some() && !router.silent);
        let mut has_round_ended = false;
        for (hop, router) in &mut answering {
            has_round_ended =
                std::mem::replace(&mut hop.answered, router.answered) != router.answered;
            if has_round_ended {
                hop.rtts.add(now, router.rtt_ns);
            }
        }
        let rtts: Vec<_> = answering.iter().filter_map(|(_, router)| router.rtt_ns).collect();
        let mut before = 0;
        for (at, (hop, _)) in answering.into_iter().enumerate().filter(|_| has_round_ended) {
            let lasting = rtts[at..].iter().copied().min().unwrap_or(before);
            hop.added.add(now, Some(lasting - std::mem::replace(&mut before, lasting)));
        }
    }

    pub(crate) fn rtts(&self) -> impl Iterator<Item = &Delays> {
        self.0.iter().map(|hop| &hop.rtts)
    }

    /// The index of the hop whose added delay has varied most, or else is the longest, with that delay.
    /// Either must exceed `least_ns`.
    pub(crate) fn slowest(&self, least_ns: u64) -> Option<(usize, &Delays)> {
        let by = |measure: fn(&Delays) -> Option<u64>| {
            let added = self.0.iter().map(|hop| &hop.added).enumerate();
            added.filter(|it| measure(it.1) > Some(least_ns)).max_by_key(|it| measure(it.1))
        };
        by(|added| Some(added.worst? - added.min?)).or_else(|| by(|added| added.worst))
    }
}
