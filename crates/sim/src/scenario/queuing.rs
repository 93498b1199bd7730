//! What switches do with a full queue: pause their neighbours, drop, or trim.

use falcon_switch::config::{Aqm, Discipline, FlowControl};

use super::file::{self, Queue};
use super::located::Result;
use crate::network::{Link, Network};
use crate::schemes::Fabric;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Queuing {
    /// For the links that name none.
    flow_control: FlowControl,
    pub(crate) aqm: Option<Aqm>,
    /// Whether data that finds its queue full goes on as a header, in the priority class.
    pub(crate) trims: bool,
}

impl Queuing {
    /// The scheme's `fabric` applies unless the scenario asks for flow control or for another queue.
    pub(super) fn new(raw: &file::Switch, network: &Network, fabric: Fabric) -> Result<Self> {
        let has_flow_control = (network.links.iter()).any(|link| {
            link.flow_control.or(raw.flow_control).is_some_and(|it| it != FlowControl::None)
        });
        let is_usual =
            !has_flow_control && raw.queue.is_none() && raw.trim.as_deref() != Some(&true);
        let discipline = match raw.queue.as_deref() {
            None => (is_usual && fabric == Fabric::L4s).then_some(Discipline::DualPi2),
            Some(Queue::Fifo) => None,
            Some(Queue::Codel) => Some(Discipline::Codel),
            Some(Queue::Fq) => Some(Discipline::Fq),
            Some(Queue::FqCodel) => Some(Discipline::FqCodel),
            Some(Queue::Dualpi2) => Some(Discipline::DualPi2),
        };
        let mut aqm = discipline.map(Aqm::new);
        if let Some((aqm, target)) = aqm.as_mut().zip(raw.target.as_ref()) {
            target.require(Aqm::TARGETS.contains(&target.0), "`target` is from 100ns to 10s")?;
            aqm.target = target.0;
        }
        let trims =
            raw.trim.as_deref().copied().unwrap_or(is_usual && fabric == Fabric::UltraEthernet);
        if let Some(queue) = raw.queue.as_ref().filter(|_| aqm.is_some()) {
            queue.require(
                !has_flow_control,
                "this queue drops, so it needs `flow_control = \"none\"`",
            )?;
        }
        if let Some(trim) = raw.trim.as_ref().filter(|_| trims) {
            trim.require(!has_flow_control, "trimming needs `flow_control = \"none\"`")?;
            trim.require(aqm.is_none(), "trimming needs `queue = \"fifo\"`")?;
        }
        let is_lossy = aqm.is_some() || trims || (fabric != Fabric::Lossless && !has_flow_control);
        let usual = if is_lossy { FlowControl::None } else { FlowControl::Pfc };
        Ok(Self { flow_control: raw.flow_control.unwrap_or(usual), aqm, trims })
    }

    pub(super) fn flow_control(&self, link: &Link) -> FlowControl {
        link.flow_control.unwrap_or(self.flow_control)
    }
}
