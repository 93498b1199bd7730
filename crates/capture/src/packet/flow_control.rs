//! Pauses, credits and backpressure.

use falcon_wire::flow_control::Message;
use serde::Serialize;

use super::{Faults, Kind, number};

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum FlowControl {
    /// IEEE 802.3x, for the whole link.
    Pause {
        quanta: u16,
    },
    /// For each priority that the frame is about.
    Pfc {
        quanta: [Option<u16>; 8],
    },
    Credit {
        class: u8,
        limit_bytes: u64,
    },
    Backpressure {
        class: u8,
        eighths: u8,
    },
}

impl FlowControl {
    /// Reads what follows an EtherType.
    pub(super) fn read(ether_type: u16, body: &[u8], faults: &mut Faults) -> (Kind, Option<Self>) {
        let (kind, len) = match (ether_type, body) {
            (MAC_CONTROL, [0, 1, ..]) => (Kind::Pause, 4),
            (MAC_CONTROL, [1, 1, ..]) => (Kind::Pfc, 20),
            (EXPERIMENT, [0xfa, 0x1c, 1, 1, ..]) => (Kind::Credit, 14),
            (EXPERIMENT, [0xfa, 0x1c, 1, 2, ..]) => (Kind::Backpressure, 14),
            _ => return (Kind::Other, None),
        };
        let Some(body) = body.get(..len) else {
            faults.ends_in("flow-control frame");
            return (kind, None);
        };
        if kind == Kind::Pause {
            return (kind, Some(Self::Pause { quanta: number(&body[2..]) as u16 }));
        }
        // A cooked capture has no destination, and a sender's has no padding.
        let mut frame = Message::Credit(0, 0).to_frame([0; 6]);
        frame[12..14].copy_from_slice(&ether_type.to_be_bytes());
        frame[14..][..len].copy_from_slice(body);
        let said = match Message::parse(&frame) {
            Some(Message::Pause(quanta)) => Self::Pfc { quanta },
            Some(Message::Credit(class, limit_bytes)) => Self::Credit { class, limit_bytes },
            Some(Message::Backpressure(class, eighths)) => Self::Backpressure { class, eighths },
            _ => {
                faults.add("the frame's value is out of range");
                return (kind, None);
            }
        };
        (kind, Some(said))
    }
}

const MAC_CONTROL: u16 = 0x8808;
const EXPERIMENT: u16 = 0x88b5;
