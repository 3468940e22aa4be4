"""Private. From a cfg and a weights file to a network that can run."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeAlias

from darkrnn.backends import select_backend
from darkrnn.cfg import read_cfg
from darkrnn.dialect import parse_in_dialect
from darkrnn.errors import DarkrnnError
from darkrnn.files import locate
from darkrnn.network import Network
from darkrnn.parser import Architecture
from darkrnn.weights import WeightsFile, count_floats, read_spans, whole_spans

log = logging.getLogger(__name__)

PathLike: TypeAlias = str | os.PathLike[str]


class Files(NamedTuple):
    """A cfg that has been understood, and its weights, still unread."""

    cfg: Path
    architecture: Architecture
    weights: WeightsFile | None


def open_files(cfg: PathLike, weights: PathLike | None, overrides: Iterable[str] = ()) -> Files:
    path = locate(cfg)
    if path.suffix.lower() == ".weights":
        raise DarkrnnError(f"{path}: these are weights; the cfg comes first and the weights second")
    sections = read_cfg(path, overrides)
    file = None if weights is None else WeightsFile.open(locate(weights))
    return Files(path, parse_in_dialect(sections, file), file)


def empty_network(files: Files, device: str, card: int = 0) -> Network:
    """Its parameters have no values yet."""
    needed = 4 * count_floats(files.architecture.layers)
    if hasattr(os, "sysconf") and needed > (memory := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
        sizes = f"the weights take {needed / 2**30:,.0f} GiB, and this machine has {memory / 2**30:.0f}"
        raise DarkrnnError(f"{files.cfg}: {sizes}; make the layers smaller")
    return Network(files.architecture, select_backend(device, card))


def load_network(files: Files, device: str, seed: int = 0) -> Network:
    spans = whole_spans(files.weights, files.architecture.layers) if files.weights else []
    network = empty_network(files, device)
    network.initialize(seed, read_spans(files.weights, spans) if files.weights else ())
    network.header = files.weights.header if files.weights else network.header
    return network
