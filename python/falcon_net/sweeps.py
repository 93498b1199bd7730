"""One scenario over many settings and seeds."""

import contextlib
import tempfile
import warnings
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from . import _native
from ._progress import Progress, reporter
from ._scenario import Scenario, StrPath, naming_keys, path_of, source_of, spelling
from ._tables import read_csv
from .controller import Controller, Registration, register
from .errors import InputError, require_type, whole
from .runs import Results, results_of

_RUNS_AT_ONCE = 256


class Sweep:
    """A finished sweep, from a directory like that of `falcon sim sweep --out`."""

    def __init__(self, directory: StrPath) -> None:
        self._directory = Path(path_of("directory", directory)).absolute()
        self._kept: list[bytes] = []
        _native.merge_sweep(self._directory)
        self.runs = read_csv(self._directory / "runs.csv")
        """A row for each run: its settings, its seed and its metrics."""
        self.summary = read_csv(self._directory / "summary.csv")
        """A row for each point and metric: the mean, and half its 95% interval."""

    def results(self, row: int) -> Results:
        """Returns all results of the run in this row of `runs`."""
        row = whole("row", row, 0, len(self.runs) - 1)
        if self._kept:
            return results_of(_native.parse_results(zlib.decompress(self._kept[row])))
        return results_of(_native.parse_results(*_native.sweep_results(self._directory, [row])))

    def __repr__(self) -> str:
        return f"<Sweep of {len(self.runs)} runs>"

    def _keep_in_memory(self) -> None:
        rows = range(len(self.runs))
        for start in rows[::_RUNS_AT_ONCE]:
            texts = _native.sweep_results(self._directory, rows[start : start + _RUNS_AT_ONCE])
            self._kept += [zlib.compress(text, 1) for text in texts]


class Request(NamedTuple):
    source: str | tuple[str, str]
    fingerprint: str
    axes: list[tuple[str, list[str]]]
    seeds: int | None
    directory: str
    jobs: int
    controllers: list[Registration]


def sweep(
    scenario: Scenario,
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    seeds: int | None = None,
    out: StrPath | None = None,
    jobs: int | None = None,
    controllers: Iterable[type[Controller]] = (),
    progress: Progress = False,
) -> Sweep:
    """Runs each combination of the values in `vary` with each seed, on all cores or `jobs`.

    With `out`, finished runs are kept there, and the same call resumes after Ctrl-C. The other
    arguments are those of `simulate`.
    """
    axes = _axes({} if vary is None else vary)
    registrations = register(controllers, (value for values in axes.values() for value in values))
    # Controllers in Python would only wait for each other.
    usual_jobs = 1 if registrations else 0
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out
        request = Request(
            source=source_of(scenario),
            fingerprint="".join(f"\n# {own.name} {own.fingerprint()}" for own in registrations),
            axes=[
                (key, [spelling(key, value) for value in values]) for key, values in axes.items()
            ],
            seeds=None if seeds is None else whole("seeds", seeds, 1, 100_000),
            directory=path_of("out", directory),
            jobs=usual_jobs if jobs is None else whole("jobs", jobs, 1, 4096),
            controllers=registrations,
        )
        for own in registrations:
            if own.kind.version is None and Path(request.directory, "plan.json").exists():
                raise InputError(
                    f"{request.directory} holds a sweep, and {own.name} has no `version` to show "
                    "that it is unchanged; choose a new directory"
                )
        with naming_keys(scenario), reporter(progress) as report:
            unused = _native.run_sweep(request, report)
        done = Sweep(directory)
        if out is None:
            done._keep_in_memory()
    for key, why in unused:
        warnings.warn(f"`{key}` has no effect at any point: {why}", stacklevel=2)
    return done


def _axes(vary: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    require_type("vary", vary, Mapping, "a dict")
    axes = {}
    for key, values in vary.items():
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            raise TypeError(f"vary[{key!r}] must be a list of values, not {values!r:.80}")
        axes[key] = list(values)
        if not axes[key]:
            raise InputError(f"vary[{key!r}] has no values")
    return axes
