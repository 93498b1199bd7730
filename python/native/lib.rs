//! `falcon_net._native`. The Python files beside it check arguments and give results their types.

#![forbid(unsafe_code)]

mod controller;
mod error;
#[cfg(target_os = "linux")]
mod host;
mod progress;
mod recording;
mod run;
mod sweep;
mod table;

use std::sync::{Mutex, MutexGuard, PoisonError};

#[pyo3::pymodule]
mod _native {
    #[cfg(target_os = "linux")]
    #[pymodule_export]
    use crate::host::{Bell, Operation, Queries, Receiver, Sender, Stream};
    #[pymodule_export]
    use crate::recording::read_recording;
    #[pymodule_export]
    use crate::run::{
        built_in_scenarios, built_in_schemes, parse_results, read_results, simulate, toml_of_json,
    };
    #[pymodule_export]
    use crate::sweep::{merge_sweep, run_sweep, sweep_results};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
