//! The files that a scenario names, and the digest of all that it was read from.

use std::path::{Path, PathBuf};

use falcon_config::{File, Place};
use sha2::{Digest, Sha256};

use super::located::{Located, Result};
use crate::limits;

pub(super) struct Reader<'a> {
    pub(super) file: &'a File,
    directory: &'a Path,
    pub(super) digest: Sha256,
    /// The other files that have been read.
    pub(super) paths: Vec<PathBuf>,
    /// What was left out of them, or assumed.
    pub(super) notes: Vec<String>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(file: &'a File, directory: &'a Path) -> Self {
        Self {
            file,
            directory,
            digest: Sha256::new_with_prefix(file.text()),
            paths: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub(super) fn place<T>(&self, value: &Located<T>) -> Place {
        self.file.place(value.span())
    }

    /// Whether text that could name a file was rather meant as a number with a unit.
    pub(super) fn is_a_quantity(&self, text: &str) -> bool {
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || "., ".contains(c));
        text.starts_with(|first: char| first.is_ascii_digit())
            && unit.chars().all(char::is_alphabetic)
            && !self.directory.join(text).exists()
    }

    /// The file at `path`, which the scenario names in `value`.
    pub(super) fn read<T>(&mut self, value: &Located<T>, path: &str) -> Result<File> {
        let full = self.directory.join(path);
        if let Err(error) = full.metadata() {
            return Err(value.error(format!("cannot read {}: {error}", full.display())));
        }
        let file = File::read_up_to(&full, limits::FILE_MIB)?;
        if file.text().trim().is_empty() {
            return Err(file.error("is empty").into());
        }
        self.add_to_digest(file.text());
        self.paths.push(full);
        Ok(file)
    }

    pub(super) fn add_to_digest(&mut self, text: &str) {
        self.digest.update(Sha256::digest(text));
    }
}
