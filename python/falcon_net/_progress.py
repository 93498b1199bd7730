"""How a run or a sweep shows its progress."""

import contextlib
import sys
from collections.abc import Callable, Iterator

Progress = bool | Callable[[float], object]


@contextlib.contextmanager
def reporter(progress: Progress) -> Iterator[Callable[[float], object]]:
    """Gives the function that is to be told which share is done."""
    if callable(progress):
        yield progress
    elif progress is True:
        try:
            yield lambda done: print(f"\r{done:4.0%}", end="", file=sys.stderr, flush=True)
        finally:
            print(file=sys.stderr)
    elif progress is False:
        yield lambda _: None
    else:
        raise TypeError(f"progress must be True, False or a function, not {progress!r:.80}")
