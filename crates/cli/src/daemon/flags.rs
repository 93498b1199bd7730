//! A daemon's settings: its flags, over the file of `--config`.

use std::fmt::Display;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use falcon_config::File;
use falcon_wire::Keys;
use serde::de::DeserializeOwned;

use super::CONFIG_VERSION;

/// The flags of `T` that the command line gives. Each field of `T` is both a flag and a key of the file.
#[derive(Debug, Clone)]
pub(crate) struct Flags<T> {
    given: ArgMatches,
    settings: PhantomData<T>,
}

/// Where the merged settings came from.
#[derive(Debug)]
pub(crate) struct Sources {
    given: ArgMatches,
    pub(crate) file: Option<File>,
    directory: PathBuf,
    /// What a reload will read again.
    pub(crate) files: Vec<PathBuf>,
}

/// A fault in the setting of this key.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub(crate) struct BadSetting(pub(crate) &'static str, pub(crate) String);

impl BadSetting {
    /// For `map_err`.
    pub(crate) fn of<E: ToString>(key: &'static str) -> impl Fn(E) -> Self {
        move |error| Self(key, error.to_string())
    }

    /// A sentence that starts with the key's flag.
    pub(crate) fn of_flag(key: &'static str, rest: impl Display) -> Self {
        Self(key, format!("--{}{rest}", key.replace('_', "-")))
    }
}

/// As `ensure!`, for the setting of a key.
macro_rules! ensure_setting {
    ($key:expr, $condition:expr, $($message:tt)+) => {
        anyhow::ensure!($condition, $crate::daemon::BadSetting($key, format!($($message)+)))
    };
}

pub(crate) use ensure_setting;

impl<T: FromArgMatches + DeserializeOwned + Default> Flags<T> {
    /// Reads the file, if there is one, and lays the flags over it.
    pub(crate) fn merge(&self) -> anyhow::Result<(T, Sources)> {
        self.merge_in(Path::new(""))
    }

    /// The same for a process with this working directory.
    pub(crate) fn merge_in(&self, directory: &Path) -> anyhow::Result<(T, Sources)> {
        let path = self.given.get_one::<PathBuf>("config").map(|path| directory.join(path));
        let file = path.as_deref().map(File::read).transpose()?;
        let settings = file.as_ref().map(|file| file.parse(CONFIG_VERSION)).transpose()?;
        let sources = Sources {
            given: self.given.clone(),
            file,
            directory: path.as_deref().and_then(Path::parent).unwrap_or(directory).to_owned(),
            files: Vec::from_iter(path),
        };
        Ok((self.over(settings.unwrap_or_default())?, sources))
    }

    /// Merges, and turns the settings into a daemon's configuration.
    pub(crate) fn configure<C>(
        &self,
        configure: impl FnOnce(T, &mut Sources) -> anyhow::Result<C>,
    ) -> anyhow::Result<(C, Sources)> {
        let (settings, mut sources) = self.merge()?;
        let config = configure(settings, &mut sources).map_err(|error| sources.locate(error))?;
        Ok((config, sources))
    }

    /// Gives a function that does so again, for SIGHUP.
    #[cfg(feature = "linux")]
    pub(crate) fn reloader<C>(
        self,
        configure: impl Fn(T, &mut Sources) -> anyhow::Result<C>,
    ) -> impl Fn() -> Result<C, String> {
        move || self.configure(&configure).map(|it| it.0).map_err(|error| format!("{error:#}"))
    }

    /// A flag replaces the whole of a setting, even of a list.
    pub(crate) fn over(&self, mut settings: T) -> Result<T, clap::Error> {
        settings.update_from_arg_matches(&self.given)?;
        Ok(settings)
    }
}

#[cfg_attr(not(feature = "linux"), allow(dead_code))]
impl Sources {
    /// Resolves a path that a reload will read again. One from the file is relative to the file.
    pub(crate) fn path(&mut self, key: &str, path: &Path) -> PathBuf {
        let is_flag = self.given.contains_id(key);
        let path = if is_flag { path.to_owned() } else { self.directory.join(path) };
        self.files.push(path.clone());
        path
    }

    /// Reads the file of `keys`.
    pub(crate) fn keys(&mut self, path: Option<&Path>) -> Result<Keys, falcon_config::Error> {
        super::read_keys(path.map(|path| self.path("keys", path)).as_deref())
    }

    /// Puts the file and line before an error about a setting that came from the file.
    pub(crate) fn locate(&self, error: anyhow::Error) -> anyhow::Error {
        let key = error.downcast_ref().map(|BadSetting(key, _)| *key);
        #[cfg(feature = "linux")]
        let key = key.or_else(|| error.downcast_ref().and_then(falcon_agent::Error::key));
        let key = key.filter(|key| !self.given.ids().any(|id| id == key));
        match key.and_then(|key| self.file.as_ref()?.place_of_key(key)) {
            Some(place) => error.context(place),
            None => error,
        }
    }
}

impl<T> FromArgMatches for Flags<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = matches.clone();
        // An absent switch defaults to false, which must not replace the file's true.
        for id in matches.ids().map(clap::Id::as_str) {
            if matches.value_source(id) == Some(ValueSource::DefaultValue) {
                given.try_clear_id(id).expect("the id is one of these matches");
            }
        }
        Ok(Self { given, settings: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl<T: Args> Args for Flags<T> {
    fn augment_args(command: Command) -> Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, Args, serde::Deserialize)]
    #[serde(default)]
    struct Settings {
        #[arg(long)]
        tcp: bool,
        #[arg(long)]
        sids: Vec<PathBuf>,
        #[arg(long)]
        config: Option<PathBuf>,
    }

    #[test]
    fn only_a_given_flag_replaces_the_files_setting_and_its_line() {
        let home = tempfile::tempdir().unwrap();
        let config = home.path().join("file");
        std::fs::write(&config, "tcp = true\nsids = ['a', 'b']").unwrap();
        let merged = |flags: &[&str]| {
            let words = [&["daemon", "--config", config.to_str().unwrap()], flags].concat();
            let matches = Settings::augment_args(Command::new("")).get_matches_from(words);
            let flags = Flags::<Settings>::from_arg_matches(&matches).unwrap();
            let (settings, mut sources) = flags.merge().unwrap();
            assert!(settings.tcp);
            settings.sids.iter().for_each(|path| drop(sources.path("sids", path)));
            let error = sources.locate(BadSetting("sids", "wrong".into()).into());
            (sources.files, format!("{error:#}"))
        };
        let files = ["file", "a", "b"].map(|name| home.path().join(name)).to_vec();
        assert_eq!(merged(&[]), (files, format!("{}:2: wrong", config.display())));
        assert_eq!(merged(&["--sids", "c"]), (vec![config.clone(), "c".into()], "wrong".into()));
    }
}
