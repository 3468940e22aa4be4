"""Which task a network and its data make, and which command fits."""

from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from darkrnn.arrays import classes_of
from darkrnn.data.description import Description
from darkrnn.data.problems import Problems
from darkrnn.errors import DarkrnnError
from darkrnn.layers.softmax import Softmax
from darkrnn.loading import Files
from darkrnn.network import Network
from darkrnn.parser import Architecture
from darkrnn.tasks.companions import read_notes
from darkrnn.tasks.report import Report
from darkrnn.training.job import Job

TABLE_SUFFIXES = (".csv", ".tsv", ".npz", ".npy")
_FITTING = {"detect": "a detector", "generate": "a language model", "predict": "a classifier or a regression"}


class Task(Protocol):
    """A module."""

    def training_job(self, files: Files, description: Description, seed: int, problems: Problems) -> Job: ...

    def evaluate(self, files: Files, network: Network, description: Description, memory: bool) -> Report: ...


def task_for(architecture: Architecture, description: Description) -> Task:
    sources = [Path(entry.source) for entry in description.train + description.valid]
    if architecture.detection_heads:
        name = "detection"
    elif any(source.suffix.lower() in TABLE_SUFFIXES for source in sources):
        name = "sequences"
    elif architecture.input_shape[:2] != (1, 1):
        name = "images"
    elif models_language(architecture):
        name = "language"
    else:
        raise DarkrnnError(
            f"{description.path}: this network takes a table (.csv or .npz). To model text, "
            f"end it with [softmax] over as many outputs as its inputs={architecture.input_shape.size}"
        )
    return cast(Task, import_module(f"darkrnn.tasks.{name}.task"))


def models_language(architecture: Architecture) -> bool:
    output, shape = architecture.output, architecture.input_shape
    return isinstance(output, Softmax) and output.shape == shape and classes_of(output) == shape.size


def check_command(files: Files, command: str, is_table: bool = False) -> None:
    if files.architecture.detection_heads:
        fitting = "detect"
    elif models_language(files.architecture) and read_notes(files).get("task", "language") == "language":
        fitting = "predict" if is_table and "task" not in read_notes(files) else "generate"
    else:
        fitting = "predict"
    if command != fitting:
        raise DarkrnnError(
            f"{files.cfg}: this is {_FITTING[fitting]}, so `{command}` does not fit; use `darkrnn {fitting}`"
        )
