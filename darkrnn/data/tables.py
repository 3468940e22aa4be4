"""Sequences of numbers, from CSV (a row for each step) or from NumPy's files."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from darkrnn.data.problems import Problems
from darkrnn.data.rows import number, read_cells
from darkrnn.errors import DarkrnnError, did_you_mean
from darkrnn.files import reading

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


def read_table(path: Path, columns: Mapping[str, Sequence[str]], problems: Problems, per_step: bool = False) -> Table:
    """`per_step` settles what labels of (sequences, T) are when T could also be their width."""
    return (
        _from_arrays(path, per_step) if path.suffix.lower() in (".npz", ".npy") else _from_csv(path, columns, problems)
    )


def _from_csv(path: Path, columns: Mapping[str, Sequence[str]], problems: Problems) -> Table:
    rows = read_cells(path)
    for _, (line, header) in zip(range(_MOST_TITLES), rows):
        if "sequence" in (names := [name.lower() for name in header]):
            break
    else:
        raise DarkrnnError(f"{path}:1: a table needs a header with a column named sequence; see docs/sequences.md")
    if repeated := next((name for name in names if name and names.count(name) > 1), None):
        raise DarkrnnError(f"{path}:{line}: two columns are named {repeated}; rename one")

    def find(wanted: Sequence[str]) -> list[int]:
        if lacking := next((name for name in wanted if name.lower() not in names), None):
            raise DarkrnnError(
                f"{path}:{line}: there is no column {lacking}{did_you_mean(lacking, header) or '; add it'}"
            )
        return [names.index(name.lower()) for name in wanted]

    labels = find(columns.get("label", [name for name in names if _LABEL.fullmatch(name)]))
    weight, (owner, *step) = (
        find(columns.get("weight", ["weight"] * ("weight" in names))),
        find(["sequence", *["step"] * ("step" in names)]),
    )
    rest = [name for i, name in enumerate(names) if name and i not in (*labels, *weight, owner, *step)]
    features = find(columns.get("features", rest))
    numeric, groups = [*step, *weight, *features], defaultdict(list)
    for line, cells in rows:
        cells += [""] * (len(names) - len(cells))
        try:
            if any(cells[len(names) :]):
                problems.error(
                    f"{path}:{line}",
                    f"{len(cells)} cells, but the header has {len(names)}; quote any that hold a comma",
                )
            else:
                groups[cells[owner]].append(
                    (
                        line,
                        cells[step[0]] if step else None,
                        [cells[i] for i in labels],
                        [number(cells[i]) for i in numeric],
                    )
                )
        except ValueError:
            faulty = next(i for i in numeric if not _is_number(cells[i]))
            problems.error(
                f"{path}:{line}",
                f"{header[faulty]} is {cells[faulty][:40]!r}, not a number; fill it in or remove the row",
            )
    for owner_id, group in groups.items() if step else ():
        group.sort(key=lambda row: row[3][0])
        if twin := next((b for a, b in zip(group, group[1:]) if a[3][0] == b[3][0]), None):
            problems.error(f"{path}:{twin[0]}", f"sequence {owner_id} has step {twin[1]} twice; remove one")
    if not groups:
        problems.settle()
        raise DarkrnnError(f"{path}: there are no rows below the header")
    lines, steps, texts, values = zip(*(row for group in groups.values() for row in group))
    numbers, lengths = np.array(values, np.float32)[:, len(step) :], [len(group) for group in groups.values()]
    return Table(
        path, numbers[:, len(weight) :], np.array(texts, object).reshape(len(lines), -1) if labels else np.zeros((len(lines), 0)),
        numbers[:, 0] if weight else None, _ranges(lengths), list(groups), steps if step else _counted(lengths),
        np.array(lines), [header[i] for i in features], [header[i] for i in labels],
    )  # fmt: skip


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
    try:
        with reading(path) as file:
            loaded = np.load(path, mmap_mode="r") if path.suffix.lower() == ".npy" else np.load(file)
            arrays = (
                {"x": loaded} if isinstance(loaded, np.ndarray) else {name.lower(): loaded[name] for name in loaded}
            )
    except DarkrnnError:
        raise
    except (ValueError, EOFError, OSError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise DarkrnnError(
            f"{path}: this is not a whole NumPy file of plain arrays; save numbers or strings, not objects"
        ) from None
    found = {role: arrays[name] for role, names in _ARRAY_NAMES.items() for name in reversed(names) if name in arrays}
    if "inputs" not in found:
        raise DarkrnnError(f"{path}: it holds {', '.join(arrays) or 'nothing'}; name the inputs x and the labels y")
    return found


def _from_arrays(path: Path, per_step: bool) -> Table:
    arrays = _load_arrays(path)
    x = arrays["inputs"]
    if x.ndim < 2 or x.dtype.kind not in "biuf" or not x.size:
        raise DarkrnnError(f"{path}: the inputs are numbers of (sequences, T, ...), not {x.dtype} of {x.shape}")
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

    features, y, weights = by_row(x, True).astype(np.float32), arrays.get("labels"), arrays.get("weights")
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
