//! A host's own transmit queues, read over netlink, since a host need not run the data plane.

mod classes;
mod uplink;

use std::collections::HashMap;
use std::time::Duration;

use falcon_linux::netlink::Netlink;
use falcon_linux::queues::Settings;
use falcon_linux::{Error, clock};
use falcon_proto::Time;
use falcon_wire::Dscp;

pub(crate) use self::uplink::Uplink;

#[derive(Debug)]
pub(crate) struct Uplinks {
    pub(crate) netlink: Netlink,
    settings: Settings,
    by_ifindex: HashMap<u32, Entry>,
}

/// Filters are for one IP version.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Class {
    pub(crate) dscp: Dscp,
    pub(crate) is_ipv4: bool,
}

#[derive(Debug)]
struct Entry {
    uplink: Uplink,
    survey_due: Time,
    reading_due: Time,
}

impl Uplinks {
    pub(crate) fn open(settings: Settings) -> Result<Self, Error> {
        Ok(Self { netlink: Netlink::open()?, settings, by_ifindex: HashMap::new() })
    }

    /// The queues of an interface, freshly observed, or `None` if they cannot be read.
    pub(crate) fn read(&mut self, ifindex: u32) -> Option<&Uplink> {
        let now = clock::now();
        self.survey_if_due(ifindex, now)?;
        let entry = self.by_ifindex.get_mut(&ifindex)?;
        if now >= entry.reading_due {
            entry.uplink.observe(&mut self.netlink, now).ok()?;
            entry.reading_due = now + ((clock::now() - now) * COST_FACTOR).min(MAX_REUSE);
        }
        Some(&entry.uplink)
    }

    /// How long a probe or reply of this class would wait now, if that is known.
    pub(crate) fn wait(&mut self, ifindex: u32, class: Class) -> Option<Duration> {
        if !self.survey_if_due(ifindex, clock::now())?.has_fifo_for(class) {
            return None;
        }
        self.read(ifindex)?.wait(class)
    }

    /// To be called when the kernel announces a change.
    pub(crate) fn resurvey(&mut self) {
        let now = clock::now();
        // Unused entries are dropped, so that the table holds only interfaces that exist.
        self.by_ifindex.retain(|_, entry| now - entry.survey_due < SURVEY_PERIOD);
        self.by_ifindex.values_mut().for_each(|entry| entry.survey_due = now);
    }

    fn survey_if_due(&mut self, ifindex: u32, now: Time) -> Option<&Uplink> {
        if self.by_ifindex.get(&ifindex).is_none_or(|entry| now >= entry.survey_due) {
            let earlier = self.by_ifindex.remove(&ifindex).map(|entry| entry.uplink);
            let link = self.netlink.link_at(ifindex).ok()??;
            let uplink = Uplink::find(&mut self.netlink, link, &self.settings, earlier).ok()?;
            let entry = Entry { uplink, survey_due: now + SURVEY_PERIOD, reading_due: now };
            self.by_ifindex.insert(ifindex, entry);
        }
        self.by_ifindex.get(&ifindex).map(|entry| &entry.uplink)
    }
}

/// A reading is cached for this multiple of the time that it took, so reading takes at most 5% of
/// the time.
const COST_FACTOR: u32 = 20;
/// One reading that a busy kernel held up must not freeze the next ones.
const MAX_REUSE: Duration = Duration::from_millis(20);
const SURVEY_PERIOD: Duration = Duration::from_secs(5);
