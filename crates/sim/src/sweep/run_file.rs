//! The file of one run of a sweep: its results, and what they are the results of.

use std::path::Path;

use falcon_config::Error;
use falcon_output::Kind;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::plan::{Identity, Plan};
use crate::Results;
use crate::results::{parse_json, read_json};

pub(super) enum Stored {
    Absent,
    /// Cut off or garbled, as by a copy that failed. It is done again.
    Damaged(Error),
    /// Whole, but not this run. It is neither used nor replaced.
    Foreign,
    Done(Box<Results>),
}

/// [`read`] has judged the whole file before it is replaced.
pub(super) const KIND: Kind = Kind { name: "a run of this sweep", recognizes: |_| true };

pub(super) fn to_json(results: &Results, identity: &Identity) -> String {
    #[derive(Serialize)]
    struct Identified<'a> {
        #[serde(flatten)]
        results: &'a Results,
        sweep: &'a Identity,
    }
    let identified = Identified { results, sweep: identity };
    serde_json::to_string(&identified).expect("results have only strings as keys") + "\n"
}

pub(super) fn read(path: &Path, plan: &Plan, run: usize) -> Stored {
    #[derive(Deserialize)]
    struct Identified {
        sweep: Option<Identity>,
    }
    if !path.exists() {
        return Stored::Absent;
    }
    let file = match read_json(path) {
        Ok(file) => file,
        Err(error) => return Stored::Damaged(error),
    };
    let results: Results = match parse_json(&file, Results::VERSION, "the results of a run") {
        Ok(results) => results,
        Err(_) if serde_json::from_str::<IgnoredAny>(file.text()).is_ok() => {
            return Stored::Foreign;
        }
        Err(error) => return Stored::Damaged(error),
    };
    let is_of_point = match serde_json::from_str(file.text()) {
        Ok(Identified { sweep: Some(identity) }) => identity == plan.identity(run),
        Ok(Identified { sweep: None }) => plan.vouches_for(run, &results),
        Err(_) => false,
    };
    if is_of_point && results.seed == plan.point_and_seed(run).1 {
        Stored::Done(Box::new(results))
    } else {
        Stored::Foreign
    }
}
