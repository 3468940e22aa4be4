"""Sequences of numbers, from CSV (a row for each step) or from NumPy's files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darkrnn.data.problems import Problems
from darkrnn.data.rows import Separators, number, read_cells
from darkrnn.errors import DarkrnnError, did_you_mean
from darkrnn.npz import read_arrays

_LABEL = re.compile(r"(label|target)s?([_\d].*)?")
_ARRAY_NAMES = {
    "inputs": ("x", "inputs", "input", "features", "data"),
    "labels": ("y", "labels", "label", "targets", "target", "truth"),
    "lengths": ("lengths", "length"),
    "weights": ("weights", "weight"),
    "ids": ("ids", "id", "sequence"),
}
_MOST_TITLES = 5  # rows above the header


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


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], problems: Problems, steps: int, per_step: bool = False
) -> Table:
    """A CSV whose header has `columns["variables"]` holds an event of `steps` steps in each row.

    `per_step` settles what labels of (sequences, T) are when T could also be their width.
    """
    if path.suffix.lower() in (".npz", ".npy"):
        return _from_arrays(path, per_step, (steps, len(columns.get("variables", ())) // steps))
    rows = read_cells(path)
    marks = {"sequence", *map(str.lower, columns.get("variables", ()))}
    found = next((row for row in islice(rows, _MOST_TITLES) if marks & set(map(str.lower, row[1]))), None)
    if not found:
        needed = f"a column named {columns.get('variables', ['sequence'])[0]}"
        raise DarkrnnError(f"{path}:1: a table needs a header with {needed}; see docs/sequences.md")
    header = _Header(f"{path}:{found[0]}", found[1], columns)
    table = _from_csv(path, header, rows, problems)
    return _unrolled(table, steps) if header.has_events else table


def _unrolled(events: Table, steps: int) -> Table:
    lengths = [steps] * len(events.features)
    each = {
        name: v.repeat(steps, axis=0)
        for name in ("labels", "weights", "lines")
        if (v := getattr(events, name)) is not None
    }
    ids = [name for name, rows in zip(events.ids, events.sequences) for _ in rows]
    features = events.features.reshape(sum(lengths), -1)
    return replace(
        events,
        features=features,
        sequences=_ranges(lengths),
        steps=_counted(lengths),
        ids=ids,
        feature_names=(),
        **each,
    )


class _Row(NamedTuple):
    line: int
    step: str
    labels: list[str]
    numbers: list[float]  # the step and the weight, where there are such columns, and then the features


class _Header:
    """Which columns hold what."""

    def __init__(self, place: str, titles: list[str], given: Mapping[str, Sequence[str]]) -> None:
        self.place = place
        self.titles = titles
        self.names = [title.lower() for title in titles]
        if repeated := next((name for name in self.names if name and self.names.count(name) > 1), None):
            raise DarkrnnError(f"{place}: two columns are named {repeated}; rename one")
        self.has_events = any(name.lower() in self.names for name in given.get("variables", ()))
        self.sequence = self._find([name for name in ("sequence", "event", "id") if name in self.names][:1])
        self.step = self._find(["step"] * ("step" in self.names))
        self.labels = self._find(given.get("label", [name for name in self.names if _LABEL.fullmatch(name)]))
        self.weight = self._find(given.get("weight", ["weight"] * ("weight" in self.names)))
        taken = *self.sequence, *self.step, *self.labels, *self.weight
        rest = [name for column, name in enumerate(self.names) if name and column not in taken]
        self.features = self._find(given.get("variables" if self.has_events else "features", rest))
        self.numeric = [*self.step, *self.weight, *self.features]

    def _find(self, wanted: Sequence[str]) -> list[int]:
        if (lacking := next((name for name in wanted if name.lower() not in self.names), None)) is not None:
            remedy = did_you_mean(lacking, self.titles) or "; add it"
            raise DarkrnnError(f"{self.place}: there is no column {lacking}{remedy}")
        return [self.names.index(name.lower()) for name in wanted]

    def row(self, line: int, cells: list[str]) -> _Row:
        """Raises ValueError with the reason."""
        if any(cells[len(self.names) :]):
            raise ValueError(f"{len(cells)} cells, but the header has {len(self.names)}; quote any that hold a comma")
        try:
            numbers = [number(cells[column]) for column in self.numeric]
        except ValueError:
            title, cell = next((self.titles[i], cells[i]) for i in self.numeric if not _is_number(cells[i]))
            raise ValueError(
                f"{title} is {cell[:40]!r}, not a number; mend it, or name the features in the YAML file"
            ) from None
        return _Row(line, cells[self.step[0]] if self.step else "", [cells[i] for i in self.labels], numbers)


def _from_csv(path: Path, header: _Header, rows: Iterator[tuple[int, list[str]]], problems: Problems) -> Table:
    groups = defaultdict[tuple[str, int], list[_Row]](list)  # events stay apart, whatever their ids
    separators = Separators()
    for count, (line, cells) in enumerate(rows):
        cells += [""] * (len(header.names) - len(cells))
        try:
            row = header.row(line, cells)
            separators.see(f"{path}:{line}", (cells[column] for column in header.numeric))
            groups[cells[header.sequence[0]] if header.sequence else str(count), count * header.has_events].append(row)
        except ValueError as reason:
            problems.error(f"{path}:{line}", str(reason))
    separators.report(problems)
    for (name, _), group in groups.items() if header.step else ():
        group.sort(key=lambda row: row.numbers[0])
        if twin := next((b for a, b in pairwise(group) if a.numbers[0] == b.numbers[0]), None):
            problems.error(f"{path}:{twin.line}", f"sequence {name} has step {twin.step} twice; remove one")
    for (name, _), group in groups.items():
        if name.lower() in ("total", "sum") and len(group) == 1:
            problems.warn(
                f"{path}:{group[0].line}",
                f"{name} is read as a sequence of one step; remove it if it adds up the others",
            )
    if not groups:
        problems.settle()
        raise DarkrnnError(f"{path}: there are no rows below the header")
    lines, steps, labels, values = zip(*(row for group in groups.values() for row in group))
    numbers = np.array(values, np.float32)[:, len(header.step) :]
    lengths = [len(group) for group in groups.values()]
    return Table(
        path,
        features=numbers[:, len(header.weight) :],
        labels=np.array(labels, object).reshape(len(lines), len(header.labels)),
        weights=numbers[:, 0] if header.weight else None,
        sequences=_ranges(lengths),
        ids=[name for name, _ in groups],
        steps=steps if header.step else _counted(lengths),
        lines=np.array(lines),
        feature_names=[header.titles[column] for column in header.features],
        label_names=[header.titles[column] for column in header.labels],
    )


def _is_number(cell: str) -> bool:
    try:
        number(cell)
    except ValueError:
        return False
    return True


def _ranges(lengths: Sequence[int] | np.ndarray) -> list[range]:
    return [range(end - length, end) for length, end in zip(lengths, np.cumsum(lengths))]


def _counted(lengths: Sequence[int] | np.ndarray) -> list[object]:
    return [step for length in lengths for step in range(length)]


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    arrays = {name.lower(): values for name, values in read_arrays(path).items()}
    found = {role: arrays[name] for role, names in _ARRAY_NAMES.items() for name in reversed(names) if name in arrays}
    if "inputs" not in found:
        raise DarkrnnError(f"{path}: it holds {', '.join(arrays) or 'nothing'}; name the inputs x and the labels y")
    return found


def _from_arrays(path: Path, per_step: bool, event: tuple[int, int]) -> Table:
    arrays = _load_arrays(path)
    x = arrays["inputs"]
    if x.ndim < 2 or x.dtype.kind not in "biuf" or not x.size:
        raise DarkrnnError(f"{path}: the inputs are numbers of (sequences, T, ...), not {x.dtype} of {x.shape}")
    x = x.reshape(len(x), *event) if x[0].size == event[0] * event[1] else x
    count, steps = x.shape[:2]
    if odd := next((role for role, array in arrays.items() if array.shape[:1] != (count,)), None):
        raise DarkrnnError(f"{path}: there are {count} sequences, but the {odd} have the shape {arrays[odd].shape}")
    lengths = arrays.get("lengths", np.full(count, steps))
    if lengths.ndim > 1 or lengths.dtype.kind not in "iuf" or not ((lengths >= 1) & (lengths <= steps)).all():
        raise DarkrnnError(f"{path}: lengths needs one number from 1 to {steps} for each sequence")
    lengths = lengths.astype(int)
    present = np.arange(steps) < lengths[:, None]

    def by_row(array: np.ndarray, has_steps: bool) -> np.ndarray:
        return (
            array[present].reshape(present.sum(), -1) if has_steps else array.reshape(count, -1).repeat(lengths, axis=0)
        )

    features = by_row(x, True).astype(np.float32)
    y = arrays.get("labels")
    weights = arrays.get("weights")
    if not np.isfinite(features).all():
        raise DarkrnnError(
            f"{path}: the inputs hold NaN or infinity; fill those in, or give lengths if they are padding"
        )
    labels = (
        np.zeros((len(features), 0)) if y is None else by_row(y, y.shape[1:2] == (steps,) and (per_step or y.ndim > 2))
    )
    labels = labels.astype(float) if labels.dtype.kind in "biuf" else labels.astype(str).astype(object)
    if weights is not None and (weights.shape not in ((count,), (count, steps)) or weights.dtype.kind not in "biuf"):
        raise DarkrnnError(f"{path}: weights are numbers of ({count},) or ({count}, {steps}), not {weights.shape}")
    weights = None if weights is None else by_row(weights, weights.ndim == 2)[:, 0].astype(np.float32)
    ids = [str(name) for name in arrays.get("ids", range(count))]
    return Table(path, features, labels, weights, _ranges(lengths), ids, _counted(lengths))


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
        weights=weights, sequences=_ranges([len(rows) for t in tables for rows in t.sequences]),
        ids=[name for t in tables for name in t.ids], steps=[step for t in tables for step in t.steps], lines=None,
    )  # fmt: skip
