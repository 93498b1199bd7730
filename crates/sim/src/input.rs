//! What a user names for a run: a built-in scenario, a file, or the files of another simulator.

use std::path::{Path, PathBuf};

use falcon_config::{File, Override, suggest};

use crate::BUILT_IN;
use crate::formats::{hpcc_config, htsim_tiers};

/// A scenario that is not checked yet, for [`Scenario::parse`](crate::Scenario::parse).
#[derive(Debug)]
#[non_exhaustive]
pub struct Input {
    /// Its text.
    pub file: File,
    /// Where the files that it names are.
    pub directory: PathBuf,
}

/// Why a scenario cannot be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InputError {
    /// A file is missing or wrong.
    #[error(transparent)]
    File(#[from] falcon_config::Error),
    /// Nothing has this name.
    #[error("{0}")]
    Unknown(String),
}

impl Input {
    /// A scenario whose files are relative to the working directory.
    pub fn new(file: File) -> Self {
        Self { file, directory: PathBuf::new() }
    }

    /// One of [`BUILT_IN`].
    pub fn built_in(name: &str) -> Result<Self, InputError> {
        Self::find(name, "built-in scenario")
    }

    /// A TOML file, or else a built-in scenario of that name.
    pub fn open(scenario: &Path) -> Result<Self, InputError> {
        let is_bare = scenario.extension().is_none() && scenario.components().count() == 1;
        if is_bare && !scenario.is_file() {
            return Self::find(&scenario.to_string_lossy(), "file or built-in scenario");
        }
        let directory = scenario.parent().unwrap_or(scenario).to_owned();
        Ok(Self { file: File::read(scenario)?, directory })
    }

    /// A scenario, which may be the HPCC simulator's `config.txt`, with files in place of its topology
    /// and flows. Without anything it is the first built-in one.
    pub fn combine(
        scenario: Option<Self>,
        topology: Option<&Path>,
        flows: Option<&Path>,
    ) -> Result<Self, InputError> {
        let is_setting = |line: &str| line.starts_with("CC_MODE") || line.starts_with("ENABLE_QCN");
        let is_hpccs = |path| !File::read(path).is_ok_and(|file| htsim_tiers::is_one(&file));
        let mut input = match (scenario, flows.or(topology)) {
            (Some(input), _) if input.file.text().lines().any(is_setting) => {
                Self::new(hpcc_config::scenario_of_hpcc_config(&input.file, &input.directory)?)
            }
            (Some(input), _) => input,
            (None, Some(named)) => {
                let text = if topology.is_some_and(is_hpccs) { "model = 'hpcc'" } else { "" };
                Self::new(File::new(named.display().to_string(), text))
            }
            (None, None) => Self::built_in(BUILT_IN[0].0)?,
        };
        for (flag, key, path) in
            [("--topology", "topology.file", topology), ("--flows", "flows", flows)]
        {
            let Some(path) = path else { continue };
            let path = match input.directory.as_os_str().is_empty() {
                true => path.to_owned(),
                false => std::path::absolute(path).map_err(|cause| input.file.error(cause))?,
            };
            input.file = input.file.with(Override::text(key, &path.to_string_lossy(), flag));
        }
        Ok(input)
    }

    fn find(name: &str, what: &str) -> Result<Self, InputError> {
        let found = BUILT_IN.iter().find(|known| known.0 == name);
        found.map(|(name, text)| Self::new(File::new(*name, text))).ok_or_else(|| {
            let names = BUILT_IN.iter().map(|known| known.0);
            let hint = suggest(
                name,
                names.clone(),
                format!("those built in are {}", names.collect::<Vec<_>>().join(", ")),
            );
            InputError::Unknown(format!("there is no {what} `{name}`; {hint}"))
        })
    }
}
