"""What Falcon raises, beside TypeError and a socket's OSError."""

import operator
from typing import Literal, SupportsIndex

Code = Literal[
    "invalid",
    "no_controller",
    "no_macroflow",
    "closed",
    "limit",
    "refused",
    "system",
    "run",
    "trace",
]


class Error(Exception):
    """A call has failed. Its `code` is stable, and its text names the cause."""

    def __init__(self, message: str, code: Code) -> None:
        super().__init__(message, code)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


class InputError(Error, ValueError):
    """An argument or a file is wrong."""

    def __init__(self, message: str, code: Code = "invalid") -> None:
        super().__init__(message, code)


def whole(name: str, value: SupportsIndex, low: int, high: int) -> int:
    """Returns an argument that must be a whole number from `low` to `high`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
    if not low <= number <= high:
        raise InputError(f"{name} must be {low} to {high}, not {number}")
    return number


def require_type(name: str, value: object, kind: type | tuple[type, ...], what: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {what}, not {value!r:.80}")
