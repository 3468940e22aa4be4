"""Matching a data set's classes with a trained model's, by name."""

from darkrnn import boxes
from darkrnn.data.clips import Clip
from darkrnn.data.description import read_names
from darkrnn.loading import Files
from darkrnn.parser import Architecture
from darkrnn.tasks.companions import find_companion


def keeps_its_classes(architecture: Architecture) -> bool:
    """Whether the layer that tells classes apart is frozen, as in a graft."""
    before = reversed(architecture.layers[: architecture.detection_heads[-1].index])
    return next((layer.common.frozen for layer in before if layer.tensors), False)


def names_that_include(files: Files, names: list[str] | None) -> list[str] | None:
    """The model's own names, if it has all of these among them."""
    classes = files.architecture.detection_heads[-1].options.classes
    known = read_names(path)[:classes] if (path := find_companion(files, ".names")) else []
    return known if names and set(names) <= set(known) else None


def renumber(clips: list[Clip], names: list[str], known: list[str]) -> None:
    for clip in clips if names != known[: len(names)] else ():
        clip.labels = {number: rows.copy() for number, rows in clip.labels.items()}
        for row in (row for rows in clip.labels.values() for row in rows if 0 <= row[boxes.CLASS] < len(names)):
            row[boxes.CLASS] = known.index(names[int(row[boxes.CLASS])])
