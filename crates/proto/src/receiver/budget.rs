//! How many replies, and how many bytes, each source gets (F30). The memory is fixed.
//!
//! A reply costs time: the longer of what the limit on packets and the one on bytes allow it. A bucket
//! is the moment until which that time is spent.

use std::net::Ipv6Addr;
use std::num::{NonZeroU32, NonZeroU64};

use siphasher::sip::SipHasher13;

use super::Config;
use crate::address::{covers, is_ipv4};

#[derive(Debug)]
pub(super) struct Budget {
    total: u64,
    /// In the order of [`Config::reserved`].
    reserved: Vec<u64>,
    /// By a keyed hash, so that nobody can choose whose cell to share.
    sources: Vec<Cell>,
    subnets: Vec<Cell>,
    hasher: SipHasher13,
}

#[derive(Debug, Clone, Copy, Default)]
struct Cell {
    bucket: u64,
    /// The part of the total that it has used lately, as of `counted`.
    share: f32,
    counted: u64,
}

/// Where one source's replies are counted.
#[derive(Debug, Clone, Copy)]
pub(super) struct Account {
    source: usize,
    subnet: usize,
    reserve: Option<usize>,
}

impl Budget {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            total: 0,
            reserved: vec![0; config.reserved.len()],
            sources: vec![Cell::default(); CELLS],
            subnets: vec![Cell::default(); CELLS],
            hasher: SipHasher13::new_with_key(&config.seed),
        }
    }

    /// What has been spent stays spent.
    pub(super) fn adapt(&mut self, config: &Config) {
        self.reserved.resize(config.reserved.len(), 0);
    }

    pub(super) fn account(&self, source: Ipv6Addr, config: &Config) -> Account {
        let cell = |bytes: &[u8]| self.hasher.hash(bytes) as usize % CELLS;
        let reserves = config.reserved.iter().enumerate();
        let reserve = (reserves.filter(|(_, (prefix, _))| covers(prefix, source)))
            .max_by_key(|(_, (prefix, _))| prefix.prefix_len())
            .map(|(index, _)| index);
        // A /24, or a /64.
        let subnet = &source.octets()[..if is_ipv4(source) { 15 } else { 8 }];
        Account { source: cell(&source.octets()), subnet: cell(subnet), reserve }
    }

    /// A source that has used little may draw deeper on the total, so a noisy one cannot starve it.
    pub(super) fn allows(&self, now: u64, account: Account, config: &Config) -> bool {
        if self.open_reserve(now, account, config).is_some() {
            return true;
        }
        let own = self.sources[account.source];
        let subnet = self.subnets[account.subnet];
        let slack = slack(config.rate);
        let share = (own.share_at(now, slack) + subnet.share_at(now, slack)) / 2.0;
        let depth = slack + ((1.0 - share.min(1.0)) * slack as f32) as u64;
        self.total <= now + depth
            && own.bucket <= now + config.source_rate.map_or(BURST, self::slack)
    }

    pub(super) fn charge(&mut self, now: u64, account: Account, len: usize, config: &Config) {
        let spend = |bucket: &mut u64, cost: u64| *bucket = now.max(*bucket).saturating_add(cost);
        let cost = cost_of(len, Some(config.rate), config.bandwidth);
        spend(&mut self.total, cost);
        if let Some(index) = self.open_reserve(now, account, config) {
            let whole = config.rate.get();
            let part = config.reserved[index].1.get();
            return spend(
                &mut self.reserved[index],
                cost.saturating_mul(whole.into()) / u64::from(part),
            );
        }
        let own = &mut self.sources[account.source];
        let slack = slack(config.rate);
        spend(&mut own.bucket, cost_of(len, config.source_rate, config.source_bandwidth));
        for cell in [own, &mut self.subnets[account.subnet]] {
            cell.share = cell.share_at(now, slack) + cost as f32 / (MEMORY * slack) as f32;
            cell.counted = now;
        }
    }

    fn open_reserve(&self, now: u64, account: Account, config: &Config) -> Option<usize> {
        account
            .reserve
            .filter(|&index| self.reserved[index] <= now + slack(config.reserved[index].1))
    }
}

impl Cell {
    fn share_at(&self, now: u64, slack: u64) -> f32 {
        self.share / (1.0 + now.saturating_sub(self.counted) as f32 / (MEMORY * slack) as f32)
    }
}

/// Rounded up, so that no limit is exceeded.
fn cost_of(len: usize, rate: Option<NonZeroU32>, bandwidth: Option<NonZeroU64>) -> u64 {
    let of_packet = rate.map_or(0, |rate| SECOND.div_ceil(rate.get().into()));
    of_packet.max(bandwidth.map_or(0, |bits| (8 * len as u64 * SECOND).div_ceil(bits.get())))
}

fn slack(rate: NonZeroU32) -> u64 {
    BURST.max(SECOND / u64::from(rate.get()))
}

const SECOND: u64 = 1_000_000_000;
/// Probes that were sent evenly arrive in a clump after a scheduling hiccup of up to this length.
const BURST: u64 = SECOND / 20;
/// How long a source's past use counts against it, in burst lengths.
const MEMORY: u64 = 10;
const CELLS: usize = 4096;
