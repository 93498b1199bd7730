//! What the loaders do alike with their maps.

use std::collections::BTreeMap;
use std::io;

use falcon_proto::{Counters, Reason};
use falcon_wire::Dscp;
use libbpf_rs::{MapCore, MapFlags, MapHandle};

use crate::{Context, Error};

pub(crate) fn update(map: &MapHandle, key: &[u8], value: &[u8]) -> Result<(), Error> {
    map.update(key, value, MapFlags::ANY)
        .map_err(io::Error::other)
        .cannot("update the data plane's tables")
}

/// Gives a map these entries. One that it has already is never missing meanwhile.
pub(crate) fn replace(map: &MapHandle, entries: &BTreeMap<Vec<u8>, Vec<u8>>) -> Result<(), Error> {
    let old: Vec<_> = map.keys().filter(|key| !entries.contains_key(key)).collect();
    for (key, value) in entries {
        if map.lookup(key, MapFlags::ANY).ok().flatten().as_ref() != Some(value) {
            update(map, key, value)?;
        }
    }
    old.iter()
        .try_for_each(|key| map.delete(key))
        .map_err(io::Error::other)
        .cannot("update the data plane's tables")
}

/// The sums of a per-CPU array, in which each reason has the place that `key_of` gives.
pub(crate) fn counters<R: Reason>(
    map: &MapHandle,
    key_of: impl Fn(R) -> u32,
) -> Result<Counters<R>, Error> {
    let mut counters = Counters::default();
    for &reason in R::ALL {
        let cpus = map
            .lookup_percpu(&key_of(reason).to_ne_bytes(), MapFlags::ANY)
            .map_err(io::Error::other)
            .cannot("read the counters")?;
        for count in cpus.iter().flatten().filter_map(|count| count.first_chunk()) {
            counters.add(reason, u64::from_ne_bytes(*count));
        }
    }
    Ok(counters)
}

/// A bit for each class.
pub(crate) fn class_bits(classes: &[Dscp]) -> u64 {
    classes.iter().fold(0, |bits, class| bits | 1 << class.value())
}

/// Runs a loader quietly, unless `FALCON_BPF_LOG` is set.
pub(crate) fn load<T>(loader: impl FnOnce() -> libbpf_rs::Result<T>) -> Result<T, Error> {
    if std::env::var_os("FALCON_BPF_LOG").is_none() {
        libbpf_rs::set_print(None);
    }
    let loaded = loader();
    // libbpf has just freed its copy of the kernel's type information, some megabytes of it.
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer and only returns free memory to the kernel.
    unsafe {
        libc::malloc_trim(0)
    };
    loaded.map_err(|error| Error::Refused(format!("{error:#}")))
}
