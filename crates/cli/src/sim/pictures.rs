//! `--html` and `--svg`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use falcon_output::{Destination, Error, Finished, Outputs};
use falcon_report::{Chart, Page};

#[derive(Debug, clap::Args)]
pub(crate) struct Pictures {
    /// Write a report that needs no other file
    #[arg(long, value_name = "FILE")]
    pub(super) html: Option<PathBuf>,
    /// Write each of the report's charts
    #[arg(long, value_name = "DIRECTORY")]
    pub(super) svg: Option<PathBuf>,
}

pub(super) struct Checked {
    html: Option<Destination>,
    svg: Option<PathBuf>,
    /// The charts' names depend on the results, so they are checked last.
    outputs: Outputs,
}

impl Pictures {
    /// `outputs` has the command's other files.
    pub(super) fn check(&self, mut outputs: Outputs) -> Result<Checked, Error> {
        self.svg.as_deref().map_or(Ok(()), falcon_output::create_directory)?;
        let html = self.html.as_ref().map(|path| outputs.check(path, Page::KIND)).transpose()?;
        Ok(Checked { html, svg: self.svg.clone(), outputs })
    }
}

impl Checked {
    pub(super) fn write(mut self, page: &Page) -> Result<Vec<Finished>, Error> {
        let mut files = Vec::from_iter(self.html.map(|html| html.write(page.html())).transpose()?);
        let Some(directory) = &self.svg else { return Ok(files) };
        let mut stems = BTreeSet::new();
        for chart in &page.charts {
            // The ports `a-b:c` and `a:b-c` have one stem.
            let mut stem = chart.file_stem();
            while !stems.insert(stem.clone()) {
                stem.push('_');
            }
            let path = directory.join(stem + ".svg");
            files.push(self.outputs.check(&path, Chart::KIND)?.write(chart.svg())?);
        }
        set_aside_earlier(directory, &stems).map_err(|cause| Error::new(directory, cause))?;
        Ok(files)
    }
}

/// Moves an earlier run's other charts into `earlier`, so that they do not pass for this run's. A chart
/// that the user has renamed or linked stays, and nothing is overwritten.
fn set_aside_earlier(directory: &Path, current: &BTreeSet<String>) -> io::Result<()> {
    let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let Some(stem) = name.strip_suffix(".svg") else { continue };
        if current.contains(stem) || !entry.file_type()?.is_file() {
            continue;
        }
        let svg = fs::read_to_string(entry.path()).unwrap_or_default();
        let title = svg.lines().skip_while(|line| !line.starts_with("<text")).nth(1);
        if (Chart::KIND.recognizes)(svg.as_bytes()) && title.map(letters) == Some(letters(stem)) {
            let earlier = directory.join("earlier");
            fs::create_dir_all(&earlier)?;
            let mut paths = (1..).map(|number| earlier.join(format!("{stem}.{number}.svg")));
            let free = paths.find(|path| path.symlink_metadata().is_err());
            fs::rename(entry.path(), free.expect("the numbers do not end"))?;
        }
    }
    Ok(())
}
