//! The ids by which clients know macroflows.
//!
//! They are random, so one from an earlier manager is unknown to the next until a stream brings it along.
//! Streams of any process that bring the same id then meet again.

use std::collections::HashMap;

use falcon_cm::{Error, MacroflowId, Manager, StreamId, Time};
use serde::{Deserialize, Serialize};

/// The macroflow that a stream has last been told of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub(crate) name: u32,
    /// Whether it has asked to be there.
    pub(crate) is_explicit: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Names {
    /// By user and name, with whether the macroflow was made for a stream that came back.
    macroflows: HashMap<(u32, u32), (MacroflowId, bool)>,
    /// The first is the one that is told.
    names: HashMap<MacroflowId, Vec<u32>>,
    /// How many macroflows had names after the last purge.
    kept: usize,
}

impl Names {
    /// The id for clients, if any has asked for it.
    pub(crate) fn known(&self, macroflow: MacroflowId) -> Option<u32> {
        self.names.get(&macroflow)?.first().copied()
    }

    pub(crate) fn of(&mut self, core: &Manager, user: u32, macroflow: MacroflowId) -> u32 {
        if let Some(name) = self.known(macroflow) {
            return name;
        }
        let mut name = getrandom::u32().unwrap_or(macroflow.0) % FIRST_NAME + FIRST_NAME;
        while self.find(core, user, name).is_some() {
            name = (name + 1) % FIRST_NAME + FIRST_NAME;
        }
        self.add(core, (user, name), macroflow, false);
        name
    }

    /// A macroflow without a name has the manager's own id in the status.
    pub(crate) fn resolve(&self, core: &Manager, user: u32, id: u32) -> MacroflowId {
        self.find(core, user, id).map_or(MacroflowId(id), |(macroflow, _)| macroflow)
    }

    /// Puts a stream that has just been reopened with those that it was with.
    pub(crate) fn rejoin(
        &mut self,
        core: &mut Manager,
        now: Time,
        (user, stream): (u32, StreamId),
        Membership { name, is_explicit }: Membership,
    ) -> Result<(), Error> {
        if !(FIRST_NAME..2 * FIRST_NAME).contains(&name) {
            return Err(Error::UnknownMacroflow(MacroflowId(name)));
        }
        match self.find(core, user, name) {
            // Whoever joined this stream may have come back before it.
            Some((known, is_remade)) if is_explicit || is_remade => {
                core.set_macroflow(now, Some(known), stream)?;
            }
            Some(_) => {}
            None if is_explicit => {
                let remade = core.set_macroflow(now, None, stream)?;
                self.add(core, (user, name), remade, true);
            }
            None => self.add(core, (user, name), core.get_macroflow(stream)?, false),
        }
        Ok(())
    }

    fn find(&self, core: &Manager, user: u32, name: u32) -> Option<(MacroflowId, bool)> {
        self.macroflows.get(&(user, name)).copied().filter(|known| core.has_macroflow(known.0))
    }

    fn add(&mut self, core: &Manager, key: (u32, u32), macroflow: MacroflowId, is_remade: bool) {
        if self.names.len() > 2 * self.kept + MAX_NAMES {
            self.macroflows.retain(|_, known| core.has_macroflow(known.0));
            self.names.retain(|&known, _| core.has_macroflow(known));
            self.kept = self.names.len();
        }
        let names = self.names.entry(macroflow).or_default();
        if names.len() < MAX_NAMES {
            names.push(key.1);
            self.macroflows.insert(key, (macroflow, is_remade));
        }
    }
}

/// Names are from here to `i32::MAX`, which the manager's own ids hardly reach.
const FIRST_NAME: u32 = 1 << 30;
/// Of one macroflow. It gets several where macroflows of separate managers merge.
const MAX_NAMES: usize = 64;
