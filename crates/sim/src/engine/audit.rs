//! What must hold at the end of every run, in every build.

use falcon_switch::Frame;

use super::recorder::Cause;
use super::{Action, Engine, Rare};
use crate::results::Bytes;

impl Engine<'_> {
    /// Counts the packets that are really left, and holds the counters to them.
    pub(super) fn audit(&mut self) -> Result<(), String> {
        let at_hosts = self.nics.iter().flat_map(|nic| &nic.queues).flatten();
        let waiting = self.switches.iter().flat_map(|switch| switch.packets()).chain(at_hosts);
        let events = std::mem::replace(&mut self.calendar, super::Calendar::new()).into_events();
        let on_links = events.into_iter().filter_map(|event| match event.action() {
            Action::Arrival(_, packet) => Some(packet),
            Action::Rare(place) => match self.rare[place as usize] {
                Rare::Loss(_, packet) => Some(packet),
                _ => None,
            },
            Action::Ready(_) => None,
        });
        let left = waiting.copied().chain(on_links).map(|packet| u64::from(packet.size())).sum();
        self.recorder.bytes.in_network = left;
        check_bytes(&self.recorder.bytes, self.recorder.drops[Cause::Overrun as usize])?;
        match self.switches.iter().position(|switch| !switch.is_balanced()) {
            Some(switch) => {
                let name = &self.scenario.network.nodes[self.hosts + switch].name;
                Err(format!("the buffer of `{name}` does not add up to its packets"))
            }
            None => Ok(()),
        }
    }
}

fn check_bytes(bytes: &Bytes, overruns: u64) -> Result<(), String> {
    if overruns > 0 {
        return Err(format!("a lossless class lost {overruns} packets"));
    }
    if bytes.created != bytes.arrived + bytes.dropped + bytes.in_network {
        return Err(format!("bytes are not conserved: {bytes:?}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use falcon_config::File;

    use super::*;
    use crate::{Scenario, Schemes};

    fn audit_after(fault: impl Fn(&mut Engine<'_>)) -> Result<(), String> {
        let text = "duration = '50us'\ntopology.dumbbell.hosts_per_side = 2\nflow = [{ from = 'h0..h1', to = 'h2' }]";
        let scenario =
            Scenario::parse(&File::new("", text), ".".as_ref(), &Schemes::default()).unwrap();
        let mut observer = ();
        let mut engine = Engine::new(&scenario, &mut observer).unwrap();
        engine.run_to_end();
        fault(&mut engine);
        engine.audit()
    }

    #[test]
    fn a_vanished_packet_and_a_lossless_drop_are_both_caught() {
        assert_eq!(audit_after(|_| {}), Ok(()));
        let vanish = |engine: &mut Engine<'_>| engine.calendar = crate::engine::Calendar::new();
        assert!(audit_after(vanish).unwrap_err().contains("not conserved"));
        let overrun = audit_after(|engine| engine.recorder.drops[Cause::Overrun as usize] = 1);
        assert!(overrun.unwrap_err().contains("lossless"));
    }
}
