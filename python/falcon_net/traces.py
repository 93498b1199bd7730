"""Live traces, which the `falcon` command makes, and their recordings."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import warnings
from collections.abc import AsyncGenerator, Generator, Iterable
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

from . import _native
from ._scenario import StrPath, path_of
from ._tables import table
from .errors import Error, InputError, require_type

if TYPE_CHECKING:
    import pyarrow

Flag = bool | int | float | str | os.PathLike[str] | Iterable[int | str] | None

_USAGE_ERROR = 2
_MAX_LINE = 1 << 20


@dataclass(frozen=True, repr=False, eq=False)
class Recording:
    """What `falcon trace --record` has saved. What was unavailable is null."""

    header: dict[str, Any]
    """Its first line: when it began, and its `targets`."""
    probes: "pyarrow.Table"
    """A row for each probe, answered or not."""
    hops: "pyarrow.Table"
    """A row for each hop of each reply."""


def read_recording(path: StrPath) -> Recording:
    """Reads a recording. One that is cut off gives its whole samples, and a warning."""
    header, probes, hops, warning = _native.read_recording(path_of("path", path))
    if warning:
        warnings.warn(warning, stacklevel=2)
    return Recording(json.loads(header), table(probes), table(hops))


def trace(*destinations: str, **flags: Flag) -> Generator[dict[str, Any], None, None]:
    """Yields each line of `falcon trace --json` as it comes, until `count` or the loop's end.

    The keywords are that command's flags, as in `interval="10ms"` or `all_paths=True`. It must be
    on PATH, and needs CAP_NET_RAW.
    """
    command = _command(destinations, flags)
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
        ) as process,
    ):
        try:
            yield from map(json.loads, process.stdout or ())
            _check(process.wait(), log)
        finally:
            process.send_signal(signal.SIGTERM)


async def trace_async(*destinations: str, **flags: Flag) -> AsyncGenerator[dict[str, Any], None]:
    """The same for asyncio."""
    command = _command(destinations, flags)
    with tempfile.TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, limit=_MAX_LINE
        )
        try:
            while process.stdout and (line := await process.stdout.readline()):
                yield json.loads(line)
            _check(await process.wait(), log)
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.send_signal(signal.SIGTERM)
            await process.communicate()


def _command(destinations: tuple[str, ...], flags: dict[str, Flag]) -> list[str]:
    program = shutil.which("falcon")
    if program is None:
        raise Error("a live trace needs the command `falcon` on PATH", "trace")
    for destination in destinations:
        require_type("a destination", destination, str, "a name or an address in a string")
    command = [program, "trace", "--json"]
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if name in ("help", "json"):
            raise InputError(f"{name} is no keyword of a trace")
        if value is True:
            command.append(flag)
        elif isinstance(value, Iterable) and not isinstance(value, str):
            command += [f"{flag}={item}" for item in value]
        elif value is not None and value is not False:
            command.append(f"{flag}={value}")
    return [*command, "--", *destinations]


def _check(status: int, log: IO[bytes]) -> None:
    log.seek(0)
    said = log.read().decode(errors="replace").strip()
    if status == _USAGE_ERROR:
        raise InputError(said.split("\n\nUsage:")[0].split("\n\nFor more")[0])
    if status != 0:
        raise Error(said or f"falcon trace has ended with status {status}", "trace")
    if said:
        warnings.warn(said, stacklevel=3)
