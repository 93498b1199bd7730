//! What a sweep varies. Points count through its axes with the last changing fastest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use falcon_config::{Error, File, Override};
use falcon_output::Kind;
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::results::{parse_json, read_json};
use crate::scenario::{DEFAULT_SCHEME, is_within};
use crate::{Results, Scenario, Schemes, limits};

/// All that another process needs in order to do a sweep's runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    version: u32,
    /// What varies. An axis with one value is a plain setting.
    pub axes: Vec<Axis>,
    /// How many seeds each point gets, counting up from the scenario's own.
    pub seeds: u64,
    first_seed: u64,
    pub(super) name: String,
    text: String,
    /// Where the files that the scenario names are.
    directory: PathBuf,
    /// Of each point's files, so that results of changed inputs are never mixed.
    digests: Vec<String>,
    /// Whether every run's file names its point. Those of release 0.1.0 do not.
    #[serde(default)]
    runs_are_identified: bool,
    /// The keys that apply at no point, each with the reason.
    #[serde(skip)]
    unused_keys: BTreeMap<String, String>,
    /// The file and line of each axis that the scenario has, by key.
    #[serde(skip)]
    places: BTreeMap<String, String>,
}

/// One key of the scenario, and its values as [`Override::new`] reads them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Axis {
    /// The dotted key.
    pub key: String,
    /// At least one.
    pub values: Vec<String>,
}

/// With the seed, this decides a run's results.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    /// The values of its point, by key.
    pub(super) settings: BTreeMap<String, String>,
    /// Of the scenario and the files that it names.
    digest: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Raw {
    seed: Option<u64>,
    sweep: RawSweep,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RawSweep {
    seeds: Option<u64>,
    vary: BTreeMap<String, Spanned<toml::Value>>,
}

impl Plan {
    const VERSION: u32 = 1;
    /// [`Self::read`] has judged the whole file before it is replaced.
    pub(super) const KIND: Kind = Kind { name: "the plan of this sweep", recognizes: |_| true };

    /// The sweep in a scenario's `[sweep]` table. Without one it has a single point and five seeds.
    pub fn new(file: &File, directory: &Path) -> Result<Self, Error> {
        let raw: Raw = file.parse(Scenario::VERSION)?;
        let varied = raw.sweep.vary.into_iter().sorted_by_key(|(_, values)| values.span().start);
        let mut axes = Vec::new();
        let mut places = BTreeMap::new();
        for (key, values) in varied {
            let place = file.place(values.span());
            let known = axes.len();
            add_axes(&mut axes, key, values.get_ref()).map_err(|why| place.error(why))?;
            places.extend(axes[known..].iter().map(|axis| (axis.key.clone(), place.to_string())));
        }
        Ok(Self {
            version: Self::VERSION,
            axes,
            seeds: raw.sweep.seeds.unwrap_or(5),
            first_seed: raw.seed.unwrap_or(1),
            name: file.name().to_owned(),
            text: file.text().to_owned(),
            directory: std::path::absolute(directory.join("."))
                .unwrap_or_else(|_| directory.to_owned()),
            digests: Vec::new(),
            runs_are_identified: true,
            unused_keys: BTreeMap::new(),
            places,
        })
    }

    /// Adds an axis, or replaces the one with its key.
    pub fn vary(&mut self, axis: Axis) {
        self.places.remove(&axis.key);
        match self.axes.iter_mut().find(|known| known.key == axis.key) {
            Some(known) => *known = axis,
            None => self.axes.push(axis),
        }
    }

    /// The combinations of values.
    pub fn points(&self) -> usize {
        self.axes.iter().fold(1, |points, axis| axis.values.len().saturating_mul(points))
    }

    /// Points times seeds. The seeds of one point are neighbours.
    pub fn runs(&self) -> usize {
        self.points().saturating_mul(self.seeds.try_into().unwrap_or(usize::MAX))
    }

    /// The keys and values of one point.
    pub fn settings(&self, point: usize) -> Vec<(&str, &str)> {
        let mut stride = self.points();
        let settings = self.axes.iter().map(|Axis { key, values }| {
            stride /= values.len();
            (key.as_str(), values[point / stride % values.len()].as_str())
        });
        settings.collect()
    }

    /// What sets a point apart, in short: `hpcc, load 0.5`.
    pub fn label(&self, point: usize) -> String {
        let part = |(key, value): (&str, &str)| {
            let is_name = value.starts_with(char::is_alphabetic) && value.parse::<bool>().is_err();
            let key = key.rsplit('.').next().unwrap_or(key);
            if is_name { value.to_owned() } else { format!("{key} {value}") }
        };
        let settings = self.settings(point).into_iter().zip(&self.axes);
        let parts: Vec<_> =
            settings.filter(|(_, axis)| axis.values.len() > 1).map(|it| part(it.0)).collect();
        if parts.is_empty() { self.name.clone() } else { parts.join(", ") }
    }

    /// Once a sweep has started: the keys that apply at none of its points, each with the reason.
    pub fn unused_keys(&self) -> &BTreeMap<String, String> {
        &self.unused_keys
    }

    pub(super) fn label_of_run(&self, run: usize) -> String {
        let (point, seed) = self.point_and_seed(run);
        format!("{}, seed {seed}", self.label(point))
    }

    pub(super) fn point_and_seed(&self, run: usize) -> (usize, u64) {
        (run / self.seeds as usize, self.first_seed.wrapping_add(run as u64 % self.seeds))
    }

    pub(super) fn scenario(&self, run: usize, schemes: &Schemes) -> Result<Scenario, Error> {
        let (point, seed) = self.point_and_seed(run);
        let mut scenario = Scenario::parse(&self.file(point), &self.directory, schemes)?;
        scenario.seed = seed;
        Ok(scenario)
    }

    fn file(&self, point: usize) -> File {
        let set = |file: File, (key, value): (&str, &str)| {
            let place = self.places.get(key).unwrap_or(&self.name);
            file.with(Override::new(key, value, format!("{place} with {key}={value}")))
        };
        self.settings(point).into_iter().fold(File::new(&self.name, &self.text), set)
    }

    /// Reads every point's scenario, so that no mistake waits for its turn.
    pub(super) fn check(&mut self, schemes: &Schemes) -> Result<(), Error> {
        self.check_counts()?;
        let read = |point| {
            let scenario = self.scenario(point * self.seeds as usize, schemes)?;
            Ok((hex(&scenario), scenario.unused_keys))
        };
        let points: Vec<_> = (0..self.points()).into_par_iter().map(read).collect();
        let (digests, unused): (_, Vec<_>) = points.into_iter().collect::<Result<_, Error>>()?;
        self.digests = digests;
        self.unused_keys = unused[0].clone();
        self.unused_keys.retain(|key, _| unused.iter().all(|point| point.contains_key(key)));
        Ok(())
    }

    /// Refuses an axis that would give the same runs under several labels. One in the scenario's own
    /// `[sweep]` table is passed over like its other keys, so that the file can serve other sweeps.
    pub(super) fn check_axes(&self) -> Result<(), Error> {
        let refuse = |axis: &Axis, why: &str| {
            let complaint = format!("`{}` has no effect at any point: {why}", axis.key);
            Err(File::new(&self.name, "").error(complaint))
        };
        for (index, axis) in self.axes.iter().enumerate() {
            let replaces = |later: &&Axis| axis.key.starts_with(&format!("{}.", later.key));
            if let Some(later) = self.axes[index..].iter().find(replaces) {
                return refuse(axis, &format!("`{}` replaces it", later.key));
            }
            let unused = self.unused_keys.iter().find(|(key, _)| is_within(&axis.key, key));
            if let Some((_, why)) = unused.filter(|_| !self.places.contains_key(&axis.key)) {
                return refuse(axis, why);
            }
        }
        Ok(())
    }

    fn check_counts(&self) -> Result<(), Error> {
        let complaint = if self.axes.iter().any(|axis| axis.key == "seed") {
            "a sweep varies the seed itself; say how many with `seeds`".to_owned()
        } else if !(1..=limits::RUNS).contains(&(self.runs() as u64)) {
            format!("this sweep has {} runs, but must have 1 to {}", self.runs(), limits::RUNS)
        } else {
            return Ok(());
        };
        Err(File::new(&self.name, "").error(complaint))
    }

    pub(super) fn is_unchanged(&self, run: usize, scenario: &Scenario) -> bool {
        self.digests.get(self.point_and_seed(run).0) == Some(&hex(scenario))
    }

    /// Takes over from a stored plan, if a run of one has the same results in the other.
    pub(super) fn resumes(&mut self, stored: &Self) -> bool {
        self.runs_are_identified = stored.runs_are_identified;
        (&self.axes, &self.digests) == (&stored.axes, &stored.digests)
    }

    pub(super) fn identity(&self, run: usize) -> Identity {
        let point = self.point_and_seed(run).0;
        let settings = self.settings(point).into_iter();
        Identity {
            settings: settings.map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
            digest: self.digests.get(point).cloned().unwrap_or_default(),
        }
    }

    /// Whether results that do not name their point may be taken for a run's. They must be of a sweep
    /// from before runs did, and agree with the plan in what they do name.
    pub(super) fn vouches_for(&self, run: usize, results: &Results) -> bool {
        let agrees = |file: toml::Table| {
            let named = |key| file.get("transport")?.get(key)?.as_str();
            named("cc").unwrap_or(DEFAULT_SCHEME).eq_ignore_ascii_case(&results.cc)
                && named("signal").is_none_or(|signal| signal == results.signal.to_string())
        };
        !self.runs_are_identified
            && self.file(self.point_and_seed(run).0).parse(Scenario::VERSION).is_ok_and(agrees)
    }

    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let plan: Self = parse_json(&read_json(path)?, Self::VERSION, "the plan of a sweep")?;
        plan.check_counts().map(|()| plan)
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a plan has only strings as keys") + "\n"
    }
}

/// A dotted key without quotes reads as nested tables.
fn add_axes(axes: &mut Vec<Axis>, key: String, values: &toml::Value) -> Result<(), String> {
    let spelling = |value: &toml::Value| match value.as_str() {
        Some(text) if text.parse::<toml::Value>().is_err() => text.to_owned(),
        _ => value.to_string(),
    };
    match values {
        toml::Value::Table(inner) => inner
            .iter()
            .try_for_each(|(name, values)| add_axes(axes, format!("{key}.{name}"), values)),
        toml::Value::Array(values) if !values.is_empty() => {
            axes.push(Axis { key, values: values.iter().map(spelling).collect() });
            Ok(())
        }
        _ => Err(format!("`{key}` needs a list of one or more values")),
    }
}

fn hex(scenario: &Scenario) -> String {
    scenario.digest[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
