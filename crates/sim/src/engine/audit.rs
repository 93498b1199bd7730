//! What must hold at the end of every run, in every build.

use falcon_switch::Frame;

use super::Engine;
use super::nic::Nic;
use super::recorder::Cause;
use crate::results::Bytes;

/// Counts the bytes that are still in the network, and checks the switches against them.
pub(super) fn check(Engine { cx, switches, hosts, .. }: &mut Engine) -> Result<(), String> {
    let switches = &switches.nodes.all;
    let queued = switches.iter().flat_map(|switch| switch.packets()).copied();
    let packets = queued.chain(cx.events.drain_packets());
    cx.recorder.bytes.in_network = packets.map(|packet| u64::from(packet.size())).sum::<u64>()
        + hosts.send_path.nics.iter().map(Nic::queued_bytes).sum::<u64>();
    if let overruns @ 1.. = cx.recorder.drops[Cause::Overrun as usize] {
        return Err(format!("a lossless class lost {overruns} packets"));
    }
    let Some(index) = switches.iter().position(|switch| !switch.is_balanced()) else {
        return Ok(());
    };
    let network = &cx.scenario.network;
    let name = &network.nodes[network.hosts + index].name;
    Err(format!("the buffer of `{name}` does not add up to its packets"))
}

pub(super) fn check_bytes(bytes: &Bytes) -> Result<(), String> {
    let is_conserved = bytes.created == bytes.arrived + bytes.dropped + bytes.in_network;
    if is_conserved { Ok(()) } else { Err(format!("bytes are not conserved: {bytes:?}")) }
}

#[cfg(test)]
mod tests {
    use falcon_config::File;

    use super::*;
    use crate::engine::{Side, Wants};
    use crate::{Scenario, Schemes};

    fn audit_after(fault: impl Fn(&mut Engine<'_>)) -> Result<(), String> {
        let text = "duration = '50us'\ntopology.dumbbell.hosts_per_side = 2\nflow = [{ from = 'h0..h1', to = 'h2' }]";
        let scenario =
            Scenario::parse(&File::new("", text), ".".as_ref(), &Schemes::default()).unwrap();
        let mut observer = ();
        let mut engine = Engine::new(&scenario, &mut observer, Wants::of(&()), Side::Both).unwrap();
        engine.run_until(u64::MAX);
        fault(&mut engine);
        check(&mut engine).and_then(|()| check_bytes(&engine.cx.recorder.bytes))
    }

    #[test]
    fn a_vanished_packet_and_a_lossless_drop_are_both_caught() {
        assert_eq!(audit_after(|_| {}), Ok(()));
        let vanish = |engine: &mut Engine<'_>| drop(engine.cx.events.drain_packets());
        assert!(audit_after(vanish).unwrap_err().contains("not conserved"));
        let overrun = audit_after(|engine| engine.cx.recorder.drops[Cause::Overrun as usize] = 1);
        assert!(overrun.unwrap_err().contains("lossless"));
    }
}
