//! A sweep as a Slurm job array. The nodes need the `falcon` binary and the sweep's files at the same paths.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use falcon_output::{Kind, Outputs};
use itertools::Itertools;

use super::Error;

/// The jobs of a sweep that was submitted.
#[derive(Debug)]
#[non_exhaustive]
pub struct Jobs {
    /// The id of the job array that does the runs.
    pub array: u64,
    /// The tasks in that array.
    pub tasks: usize,
    /// The id of the job that merges their results.
    pub merge: u64,
    /// The sweep's directory, as they name it.
    pub directory: PathBuf,
}

/// Task *i* of `tasks` does `falcon sim work --part`. Only the tasks with `missing` runs are submitted.
/// `extra` are further arguments for sbatch.
pub fn submit(
    falcon: &Path,
    directory: &Path,
    missing: &[usize],
    tasks: usize,
    extra: &[String],
) -> Result<Jobs, Error> {
    let directory =
        std::path::absolute(directory).map_err(|error| Error::Slurm(error.to_string()))?;
    let falcon = quoted(falcon)?;
    let own = directory.join("slurm");
    let sweep = quoted(&directory)?;
    falcon_output::create_directory(&own)?;
    let part = format!(
        "--part \"$((SLURM_ARRAY_TASK_ID + 1))/{tasks}\" --jobs \"${{SLURM_CPUS_PER_TASK:-1}}\""
    );
    let mut outputs = Outputs::default();
    let mut script = |name: &str, arguments: &str| {
        let text = format!("{SCRIPT_START}{falcon} sim {name} {arguments}\n");
        outputs.check(&own.join(format!("{name}.sh")), SCRIPT)?.write(text)
    };
    falcon_output::commit([script("work", &format!("{sweep} {part}"))?, script("merge", &sweep)?])?;

    let wanted: Vec<_> = missing.iter().map(|run| run % tasks).sorted().dedup().collect();
    let indices = format!("--array={}", ranges(&wanted));
    let array = sbatch(&own, "work", &[&indices, "--output=work-%A-%a.log"], extra)?;
    let after = format!("--dependency=afterany:{array}");
    let merge = sbatch(&own, "merge", &[&after, "--output=merge-%j.log"], extra)?;
    Ok(Jobs { array, tasks: wanted.len(), merge, directory })
}

/// Gives the job's id.
fn sbatch(directory: &Path, script: &str, own: &[&str], extra: &[String]) -> Result<u64, Error> {
    let mut command = Command::new("sbatch");
    command.current_dir(directory).args(["--parsable", &format!("--job-name=falcon-{script}")]);
    command.args(own).args(extra).arg(format!("{script}.sh")).stderr(Stdio::inherit());
    let output = command.output().map_err(|error| {
        Error::Slurm(format!("cannot run sbatch, which submits jobs to Slurm: {error}"))
    })?;
    let reply = String::from_utf8_lossy(&output.stdout);
    // A cluster's name may follow the id.
    let id = reply.trim().split(';').next().unwrap_or_default();
    if !output.status.success() {
        let status = output.status;
        let logs = directory.display();
        return Err(Error::Slurm(format!("sbatch failed ({status}); any logs are in {logs}")));
    }
    id.parse().map_err(|_| Error::Slurm(format!("sbatch gave no job id, but `{}`", reply.trim())))
}

/// As in `0-3,7`.
fn ranges(numbers: &[usize]) -> String {
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|&a, &b| a + 1 == b).map(range).join(",")
}

fn quoted(path: &Path) -> Result<String, Error> {
    let text = (path.to_str()).ok_or_else(|| {
        Error::Slurm(format!("{} is not UTF-8, so no script can name it", path.display()))
    })?;
    Ok(format!("'{}'", text.replace('\'', r"'\''")))
}

const SCRIPT_START: &str = "#!/bin/sh\nexec ";
/// One that its user has added lines to is not replaced.
const SCRIPT: Kind = Kind {
    name: "the script of a sweep as it was written",
    recognizes: |head| {
        let text = String::from_utf8_lossy(head);
        let endings = ["'\n", "SLURM_CPUS_PER_TASK:-1}\"\n"];
        text.starts_with(SCRIPT_START)
            && text.contains("' sim ")
            && endings.iter().any(|ending| text.ends_with(ending))
    },
};
