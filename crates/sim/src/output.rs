//! Writing results.

mod files;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use falcon_config::csv_cell;

pub use self::files::Files;
use crate::Results;

/// A file that could not be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {cause}", path.display())]
pub struct Error {
    path: PathBuf,
    cause: io::Error,
}

impl Error {
    /// Says which file an error is about.
    pub fn new(path: &Path, cause: io::Error) -> Self {
        Self { path: path.to_owned(), cause }
    }
}

/// Refuses an output that has no directory, or that would replace an input or another output.
pub fn check_paths<'a>(
    outputs: impl Iterator<Item = &'a Path>,
    inputs: impl Iterator<Item = &'a Path>,
) -> Result<(), Error> {
    let mut taken: Vec<_> = inputs.filter_map(|path| path.canonicalize().ok()).collect();
    for path in outputs.filter(|path| !is_special(path)) {
        let refuse = |why: &str| Err(Error::new(path, io::Error::other(why)));
        let directory =
            directory_of(path).canonicalize().map_err(|cause| Error::new(path, cause))?;
        let resolved = path
            .canonicalize()
            .unwrap_or_else(|_| directory.join(path.file_name().unwrap_or_default()));
        if resolved.is_dir() {
            return refuse("it is a directory");
        }
        if taken.contains(&resolved) {
            return refuse("the run reads or writes that file already");
        }
        taken.push(resolved);
    }
    Ok(())
}

/// Writes a file so that no reader ever sees a part of it.
pub fn write_whole(path: &Path, text: &str) -> Result<(), Error> {
    let write = || {
        if is_special(path) || path.is_symlink() {
            return std::fs::write(path, text);
        }
        // Made like any other file, so that the umask decides who may read it.
        let mut file =
            tempfile::Builder::new().make_in(directory_of(path), |path| File::create_new(path))?;
        file.write_all(text.as_bytes())?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|cause| Error::new(path, cause))
}

/// A device or a pipe, such as standard output.
fn is_special(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

/// A run's series as CSV, with a row for each instant.
pub fn series_csv(results: &Results) -> String {
    let series = &results.series;
    let mut columns = vec![
        ("deepest_queue_bytes".to_owned(), &series.deepest_queue_bytes),
        ("goodput_bps".to_owned(), &series.goodput),
        ("paused_queues".to_owned(), &series.paused_queues),
    ];
    let groups = [
        (&series.port_queue_bytes, "queue_bytes"),
        (&series.port_rates, "bps"),
        (&series.flow_rates, "bps"),
    ];
    for (lines, unit) in groups {
        columns.extend(lines.iter().map(|line| (format!("{} {unit}", line.name), &line.values)));
    }
    let header =
        ["time_ns".to_owned()].into_iter().chain(columns.iter().map(|(name, _)| name.clone()));
    let rows = (0..series.goodput.len()).map(|sample| {
        let time = results.start_ns + (sample as u64 + 1) * series.interval_ns;
        let values = columns
            .iter()
            .map(|(_, values)| values.get(sample).map(f64::to_string).unwrap_or_default());
        [time.to_string()].into_iter().chain(values).collect()
    });
    csv_text([header.collect()].into_iter().chain(rows))
}

/// Rows of one length.
pub(crate) fn csv_text(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        let cells = row.iter().map(|cell| csv_cell(cell).into_owned());
        writer.write_record(cells).expect("the rows have one length");
    }
    String::from_utf8_lossy(&writer.into_inner().expect("memory takes all that is written"))
        .into_owned()
}
