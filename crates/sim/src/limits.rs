//! The largest scenario that is run. One past a limit is refused before anything is built.

use falcon_proto::Rate;

/// Hosts in a network.
pub const HOSTS: u64 = 32_768;
/// Switches in a network.
pub const SWITCHES: u64 = 8192;
/// Links in a network.
pub const LINKS: u64 = 262_144;
/// Ports times classes, over all nodes.
pub const QUEUES: u64 = 1 << 22;
/// Entries of the routing tables: one for each switch and each switch that hosts attach to.
pub const ROUTES: u64 = 1 << 26;
/// Switches on a shortest path between two hosts.
pub const PATH_SWITCHES: u8 = 60;
/// Flows in a list or a file.
pub const LISTED_FLOWS: u64 = 10_000_000;
/// Operations of a scenario's collectives, or of a schedule. A message is two to four.
pub const OPERATIONS: u64 = 10_000_000;
/// Flows that are under way at once. A run that passes it ends with an error.
pub const ACTIVE_FLOWS: usize = 1_000_000;
/// Bytes in a flow.
pub const FLOW_BYTES: u64 = 1_000_000_000_000;
/// Simulated nanoseconds: a day.
pub const TIME_NS: u64 = 86_400_000_000_000;
/// A link's delay in nanoseconds.
pub const DELAY_NS: u64 = 10_000_000_000;
/// The lowest rate of a link or a source.
pub const MIN_RATE: Rate = Rate::from_kbps(64);
/// Mebibytes in a topology, flow, matrix or size file.
pub const FILE_MIB: u64 = 512;
/// Ports whose queues are sampled, and likewise flows whose rates are.
pub const WATCHED: usize = 16;
/// Runs in a sweep.
pub const RUNS: u64 = 100_000;
