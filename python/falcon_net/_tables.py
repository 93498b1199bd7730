"""Arrow tables. pyarrow is imported late, so that a program that only sends can do without it."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow


def table(native: object) -> "pyarrow.Table":
    import pyarrow

    return pyarrow.table(native)


def read_csv(path: Path) -> "pyarrow.Table":
    import pyarrow.csv

    return pyarrow.csv.read_csv(path)
