"""Sequences of numbers, from CSV (a row for each step) or from NumPy's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from darkrnn.data.problems import Problems
from darkrnn.data.tables.from_arrays import read_numpy
from darkrnn.data.tables.from_csv import read_csv
from darkrnn.data.tables.table import Table, joined

__all__ = ["Table", "joined", "read_table"]


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], problems: Problems, steps: int, per_step: bool = False
) -> Table:
    """A CSV whose header has `columns["variables"]` holds an event of `steps` steps in each row.

    `per_step` settles what labels of (sequences, T) are when T could also be their width.
    """
    if path.suffix.lower() in (".npz", ".npy"):
        return read_numpy(path, per_step, (steps, len(columns.get("variables", ())) // steps))
    return read_csv(path, columns, problems, steps)
