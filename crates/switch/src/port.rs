//! The sending side of a port: which class goes next, and how busy the link has been.

use falcon_proto::Time;

use crate::config::{self, Class, Ecn, FlowControl, Threshold};
use crate::queue::Queue;

/// Masks have one bit for each class. What every packet needs comes first, in one line of the cache.
#[derive(Debug, smart_default::SmartDefault)]
#[repr(C, align(64))]
pub(crate) struct Port {
    pub(crate) backlogged: u64,
    /// The classes whose gates must be asked.
    pub(crate) gated: u64,
    /// Those, and the ones with an AQM: no packet of theirs goes straight through.
    pub(crate) watched: u64,
    pub(crate) depth: u64,
    pub(crate) sent: u64,
    /// When the window under way ends.
    window_end: u64,
    /// The nanoseconds over which rates are measured, at least.
    pub(crate) window: u64,
    /// No packet is marked that leaves this many bytes behind, or fewer.
    pub(crate) unmarked_depth: u64,
    pub(crate) rate: u64,
    /// When the last whole window and the one under way started, with `sent` as it was then.
    windows: [(u64, u64); 2],
    #[default(Threshold::Static(0))]
    pub(crate) threshold: Threshold,
    pub(crate) ecn: Option<Ecn>,
    /// The classes with an AQM.
    pub(crate) managed: u64,
}

/// Strict priority between levels, and weighted sharing within each.
#[derive(Debug)]
pub(crate) struct Scheduler {
    /// The classes of each priority, highest first.
    levels: Vec<u64>,
    weights: Vec<u16>,
}

impl Port {
    pub(crate) fn new(config: &config::Port, classes: &[Class], max_frame: u32) -> Self {
        let is_managed = |class: &Class| config.aqm.is_some() && class.priority < u8::MAX;
        let managed =
            classes.iter().zip(0..).map(|(class, bit)| u64::from(is_managed(class)) << bit).sum();
        let frame_ns = u64::from(max_frame) * 8_000_000_000 / config.rate;
        let rtt_ns = config.delay.as_nanos().min(1 << 40) as u64 * 2;
        // Throttling comes and goes in a few of the link's RTTs.
        let throttling_ns = if config.flow_control == FlowControl::None { 0 } else { 4 * rtt_ns };
        Self {
            unmarked_depth: config.ecn.map_or(u64::MAX, |ecn| ecn.min),
            window: (WINDOW_FRAMES * frame_ns).max(throttling_ns).max(1),
            rate: config.rate,
            watched: managed,
            managed,
            threshold: config.threshold,
            ecn: config.ecn,
            ..Self::default()
        }
    }

    /// Counts a frame that starts now.
    #[inline]
    pub(crate) fn count(&mut self, now: u64, bytes: u64) {
        if now >= self.window_end {
            self.windows = [self.window_start(now), (now, self.sent)];
            self.window_end = now + self.window;
        }
        self.sent += bytes;
    }

    pub(crate) fn utilization(&self, now: u64) -> f64 {
        let is_over = now >= self.window_end;
        let (start, sent) = if is_over { self.window_start(now) } else { self.windows[0] };
        let nanos = now.saturating_sub(start).max(1);
        (self.sent - sent) as f64 * 8e9 / (nanos as f64 * self.rate as f64)
    }

    /// Over the last whole window. A frame would have started a new one, so after two windows it is idle.
    fn window_start(&self, now: u64) -> (u64, u64) {
        let is_silent = now >= self.windows[1].0 + 2 * self.window;
        if is_silent { (now - self.window, self.sent) } else { self.windows[1] }
    }

    /// The classes that may send now, or else when the first will, if any.
    #[inline]
    pub(crate) fn ready<P>(&self, now: Time, queues: &[Queue<P>]) -> Result<u64, Option<Time>> {
        let mut ready = self.backlogged;
        let mut earliest = None;
        for class in classes_in(self.backlogged & self.gated) {
            let opens = queues[class].gate.opens();
            if opens.is_none_or(|opens| opens > now) {
                ready ^= 1 << class;
                earliest = [earliest, opens].into_iter().flatten().min();
            }
        }
        if ready == 0 { Err(earliest) } else { Ok(ready) }
    }
}

impl Scheduler {
    pub(crate) fn new(classes: &[Class]) -> Self {
        let level = |priority| {
            let members =
                classes.iter().enumerate().filter(|(_, class)| class.priority == priority);
            members.map(|(index, _)| 1 << index).sum::<u64>()
        };
        Self {
            levels: (0..=u8::MAX).rev().map(level).filter(|&mask| mask != 0).collect(),
            weights: classes.iter().map(|class| class.weight).collect(),
        }
    }

    /// Picks one of the `ready` classes.
    #[inline]
    pub(crate) fn pick<P>(&self, ready: u64, queues: &mut [Queue<P>]) -> usize {
        if ready.is_power_of_two() {
            return ready.trailing_zeros() as usize;
        }
        let rivals = self.levels.iter().map(|level| level & ready).find(|&mask| mask != 0);
        let rivals = rivals.unwrap_or(ready);
        let class = classes_in(rivals).min_by_key(|&class| queues[class].lead).unwrap_or(0);
        // Leads are relative to the class furthest behind, so an idle class earns no credit.
        let min = queues[class].lead;
        classes_in(rivals).for_each(|rival| queues[rival].lead -= min);
        class
    }

    /// Charges the class that was picked among `ready` for its packet.
    #[inline]
    pub(crate) fn charge<P>(&self, ready: u64, class: usize, queue: &mut Queue<P>, bytes: u64) {
        if !ready.is_power_of_two() {
            queue.lead = (bytes << 16) / u64::from(self.weights[class]);
        }
    }
}

#[inline]
fn classes_in(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let class = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        class
    })
}

/// One frame more or less then errs by 1%.
const WINDOW_FRAMES: u64 = 100;
