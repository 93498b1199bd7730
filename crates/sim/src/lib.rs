//! A packet-level simulator of lossless fabrics and long paths. Its switches are `falcon-switch`, its
//! probes are `falcon-proto`'s own bytes, and its controllers are those of `falcon-cm`.
//!
//! ```
//! use falcon_config::File;
//! use falcon_sim::{Scenario, Schemes};
//!
//! let text = r#"
//!     topology.dumbbell = { hosts_per_side = 2 }
//!     transport.cc = "dctcp"
//!     flow = [{ from = "h0..h1", to = "h2", size = "1MB" }]
//! "#;
//! let scenario = Scenario::parse(&File::new("two flows", text), ".".as_ref(), &Schemes::default())?;
//! let results = scenario.run(&mut ())?;
//! assert_eq!(results.flows.completed, 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

pub mod limits;
pub mod observer;
pub mod output;
pub mod report;
pub mod results;
pub mod sweep;

mod engine;
mod formats;
mod input;
mod network;
mod scenario;
mod schemes;
mod traffic;

pub use engine::RunError;
pub use formats::hpcc_config::scenario_of_hpcc_config;
pub use input::{Input, InputError};
pub use network::Port;
pub use observer::Observer;
pub use results::Results;
pub use scenario::{BUILT_IN, Scenario};
pub use schemes::{Scheme, Schemes, Setting, Signal};

/// What a frame adds to an IPv6 packet.
const ETHERNET_LEN: u32 = 14;
