"""Turns a caller's scenario and settings into the simulator's TOML."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from . import _native
from .errors import InputError, require_type

StrPath = str | os.PathLike[str]
Scenario = StrPath | Mapping[str, Any]

_DICT = "scenario"
_MAX_DEPTH = 16


def source_of(scenario: Scenario) -> str | tuple[str, str]:
    """Gives a path or a built-in name, or else a name and a text with one key on each line."""
    if not isinstance(scenario, Mapping):
        return path_of("scenario", scenario, "a name, a path or a dict")
    lines = (f"{_quoted(key)} = {_toml(key, value)}\n" for key, value in _leaves(scenario))
    return _DICT, "".join(lines)


def path_of(name: str, path: StrPath, what: str = "a path") -> str:
    require_type(name, path, (str, os.PathLike), what)
    if not os.fspath(path):
        raise InputError(f"{name} is empty")
    return os.fsdecode(path)


@contextlib.contextmanager
def naming_keys(scenario: Scenario | None) -> Iterator[None]:
    """Makes an error name a dict's key, since its caller has seen no lines."""
    try:
        yield
    except InputError as error:
        found = re.match(rf"{_DICT}:(\d+)(:\d+)?", str(error))
        if not (found and isinstance(scenario, Mapping)):
            raise
        keys = [key for key, _ in _leaves(scenario)]
        key = keys[min(int(found[1]), len(keys)) - 1] if keys else _DICT
        raise InputError(key + str(error)[found.end() :]) from None


def spelling(key: str, value: object) -> str:
    """A value as `--set` takes it. A controller's class stands for its name."""
    require_type("a key", key, str, "a string")
    value = value.__name__ if isinstance(value, type) else value
    return value if isinstance(value, str) else _toml(key, value)


def _leaves(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    if prefix.count(".") > _MAX_DEPTH:
        raise InputError(f"{prefix} is nested too deeply")
    for key in table:
        require_type("a key", key, str, "a string")
    # The order of a dict must not make a stored sweep look changed.
    for key, value in sorted(table.items()):
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _quoted(key: str) -> str:
    return ".".join(json.dumps(part, ensure_ascii=False) for part in key.split("."))


def _toml(key: str, value: object) -> str:
    try:
        text = _native.toml_of_json(json.dumps(value, default=_plain, sort_keys=True))
    except (TypeError, ValueError) as error:
        raise InputError(f"{key}: {error}") from None
    if text is None:
        raise InputError(f"{key}: a scenario cannot hold {value!r:.80}")
    return text


def _plain(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    if isinstance(value, type):
        return value.__name__
    # NumPy's numbers and arrays.
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a scenario cannot hold {value!r:.80}")
