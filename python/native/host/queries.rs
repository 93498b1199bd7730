//! What both a stream and a UDP sender can ask their manager. Results are the fields of the Python types, in order.

use falcon_host::{Estimate, MacroflowId, StreamRef};
use pyo3::prelude::*;

use super::{Open, Operation, raised};

#[pyclass(frozen)]
pub(crate) struct Queries(Open<StreamRef>);

impl Queries {
    pub(super) fn new(stream: StreamRef) -> Self {
        Self(Open::new(stream))
    }

    fn stream(&self) -> PyResult<StreamRef> {
        self.0.with(|stream| Ok(stream.clone()))
    }
}

#[pymethods]
impl Queries {
    fn state(&self) -> PyResult<Operation> {
        let stream = self.stream()?;
        Ok(Operation::new(async move {
            let state = stream.state().await.map_err(raised)?;
            let text = state.to_string();
            Ok((
                state.manager.name(),
                state.controller,
                state.mode.name(),
                state.reason.name(),
                text,
            ))
        }))
    }

    fn estimate(&self) -> PyResult<Operation> {
        let stream = self.stream()?;
        Ok(Operation::new(async move { Ok(stream.query().await.map_err(raised)?.map(fields)) }))
    }

    fn path(&self) -> PyResult<Operation> {
        let stream = self.stream()?;
        Ok(Operation::new(async move {
            Ok(stream.query_path().await.map_err(raised)?.map(|path| {
                let hops = path.hops.iter().map(|hop| {
                    let delay = hop.queue_delay.map(|delay| delay.as_secs_f64());
                    (
                        hop.node,
                        hop.queue_bytes,
                        delay,
                        hop.capacity_bps,
                        hop.utilization,
                        hop.headroom_bytes,
                    )
                });
                (
                    path.age.as_secs_f64(),
                    path.baseline_rtt.as_secs_f64(),
                    path.queue_delay.map(|delay| delay.as_secs_f64()),
                    hops.collect::<Vec<_>>(),
                )
            }))
        }))
    }

    fn macroflow(&self) -> PyResult<Operation> {
        let stream = self.stream()?;
        Ok(Operation::new(async move { Ok(stream.macroflow().await.map_err(raised)?.0) }))
    }

    fn set_macroflow(&self, target: Option<u32>) -> PyResult<Operation> {
        let stream = self.stream()?;
        Ok(Operation::new(async move {
            Ok(stream.set_macroflow(target.map(MacroflowId)).await.map_err(raised)?.0)
        }))
    }

    fn close(&self) {
        self.0.close();
    }
}

pub(super) fn fields(estimate: Estimate) -> (u64, f64, f64) {
    (estimate.rate, estimate.srtt.as_secs_f64(), estimate.rttdev.as_secs_f64())
}
