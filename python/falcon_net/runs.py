"""One run of the simulator."""

import json
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _native
from ._progress import Progress, reporter
from ._scenario import Scenario, StrPath, naming_keys, path_of, source_of, spelling
from ._tables import table
from .controller import Controller, register
from .errors import InputError, require_type

if TYPE_CHECKING:
    import pyarrow


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    """What a run found, as far as a results file keeps it."""

    results: dict[str, Any]
    """The JSON of `falcon sim run --json`."""
    findings: list[str]
    """The same in sentences."""
    series: "pyarrow.Table"
    """Queues and rates over time."""

    def __repr__(self) -> str:
        return "\n".join(self.findings)


@dataclass(frozen=True, repr=False, eq=False)
class Run(Results):
    """A run that this process has done."""

    flows: "pyarrow.Table"
    """A row for each completed flow, also those outside a measured time."""
    readings: "pyarrow.Table | None"
    """If asked for, a row for each hop of each report that has reached a sender."""


def scenarios() -> dict[str, str]:
    """Returns the text of each built-in scenario, by name."""
    return dict(_native.built_in_scenarios())


def simulate(
    scenario: Scenario | None = None,
    *,
    cc: str | type[Controller] | None = None,
    signal: str | None = None,
    buffer: str | None = None,
    duration: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    topology: StrPath | None = None,
    flows: StrPath | None = None,
    controllers: Iterable[type[Controller]] = (),
    readings: bool = False,
    progress: Progress = False,
) -> Run:
    """Runs a scenario: a built-in name, a file, or a dict with a file's keys.

    The arguments are the flags of `falcon sim run`, and `settings` is its `--set`. `controllers`
    are further classes that the scenario may name. `progress` may be a function, which is told
    the share that is done. Ctrl-C, or any exception of a callback, ends the run.
    """
    settings = {} if settings is None else settings
    require_type("settings", settings, Mapping, "a dict")
    require_type("cc", cc, (str, type, type(None)), "a name or a subclass of Controller")
    flags = [
        ("cc", "transport.cc", cc),
        ("signal", "transport.signal", signal),
        ("buffer", "switch.buffer", buffer),
        ("duration", "duration", duration),
        ("seed", "seed", seed),
    ]
    changes = [flag for flag in flags if flag[2] is not None]
    for name, key, _ in changes:
        if key in settings:
            raise InputError(f"{name} and settings[{key!r}] are the same; give only one")
    changes += [(key, key, value) for key, value in settings.items()]
    with naming_keys(scenario), reporter(progress) as report:
        outcome, completions, reports = _native.simulate(
            None if scenario is None else source_of(scenario),
            (
                None if topology is None else path_of("topology", topology),
                None if flows is None else path_of("flows", flows),
            ),
            [(key, spelling(key, value), f"{name}={value!r:.80}") for name, key, value in changes],
            register(controllers, (value for _, _, value in changes)),
            bool(readings),
            report,
        )
    found = results_of(outcome)
    if cycle := found.results["deadlock"]:
        warnings.warn(f"flow control has deadlocked at {', '.join(cycle)}", stacklevel=2)
    kept = table(reports) if readings else None
    return Run(found.results, found.findings, found.series, table(completions), kept)


def read_results(path: StrPath) -> Results:
    """Reads what `falcon sim run --json` has printed."""
    return results_of(_native.read_results(path_of("path", path)))


def results_of(outcome: tuple[str, list[str], object]) -> Results:
    text, findings, series = outcome
    return Results(json.loads(text), findings, table(series))
