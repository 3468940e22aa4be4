"""A table in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from darkrnn.errors import DarkrnnError


@dataclass
class Table:
    """The steps of all sequences, one after another."""

    path: Path
    features: np.ndarray  # (rows, D), in Darknet's order
    labels: np.ndarray  # (rows, L) of strings, blank for none, or of numbers, NaN for none
    weights: np.ndarray | None  # (rows,)
    sequences: list[range]  # of rows
    ids: list[str]
    steps: Sequence[object]  # each row's own name for its step
    lines: np.ndarray | None = None  # of each row in a CSV
    feature_names: Sequence[str] = ()
    label_names: Sequence[str] = ()

    def place_of(self, row: int) -> str:
        return str(self.path) if self.lines is None else f"{self.path}:{self.lines[row]}"

    def only(self, chosen: Sequence[int]) -> "Table":
        return replace(self, sequences=[self.sequences[i] for i in chosen], ids=[self.ids[i] for i in chosen])


def ranges_of(lengths: Sequence[int] | np.ndarray) -> list[range]:
    return [range(end - length, end) for length, end in zip(lengths, np.cumsum(lengths))]


def counted_steps(lengths: Sequence[int] | np.ndarray) -> list[object]:
    return [step for length in lengths for step in range(length)]


def joined(tables: Sequence[Table]) -> Table:
    first, *rest = tables
    if not rest:
        return first
    for table in rest:
        if (table.feature_names, table.features.shape[1], table.labels.shape[1]) != (
            first.feature_names,
            first.features.shape[1],
            first.labels.shape[1],
        ):
            raise DarkrnnError(f"{table.path}: its columns differ from those of {first.path}; give both the same")
    weights = np.concatenate([np.ones(len(t.features), np.float32) if t.weights is None else t.weights for t in tables])
    return replace(
        first, features=np.concatenate([t.features for t in tables]), labels=np.concatenate([t.labels for t in tables]),
        weights=weights, sequences=ranges_of([len(rows) for t in tables for rows in t.sequences]),
        ids=[name for t in tables for name in t.ids], steps=[step for t in tables for step in t.steps], lines=None,
    )  # fmt: skip
