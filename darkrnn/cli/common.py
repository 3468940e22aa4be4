"""Flags and small habits that the commands share."""

import json
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from darkrnn.files import replacing

if TYPE_CHECKING:
    from darkrnn.loading import Files
    from darkrnn.network import Network


class Setup(NamedTuple):
    """How to build a network."""

    device: str = "auto"
    threads: int | None = None
    overrides: tuple[str, ...] = ()

    def open(self, cfg: str, weights: str | None, *more: str) -> "Files":
        from darkrnn.backends.threads import set_thread_count, thread_count
        from darkrnn.loading import open_files

        set_thread_count(self.threads or thread_count())
        return open_files(cfg, weights, (*more, *self.overrides))

    def load(self, files: "Files") -> "Network":
        from darkrnn.loading import load_network

        return load_network(files, self.device)


def network_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --device, --threads and --set, which the command receives as `setup`."""

    @click.option(
        "--device", type=click.Choice(["auto", "cpu", "gpu", "reference"]), default="auto", help="Where to run."
    )
    @click.option(
        "--threads", type=click.IntRange(1, 1024), metavar="N", help="Cores to use; by default all that are allowed."
    )
    @click.option(
        "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="A [net] key, SECTION.KEY or INDEX.KEY."
    )
    @wraps(command)
    def with_setup(device: str, threads: int | None, overrides: tuple[str, ...], **arguments: Any) -> None:
        command(setup=Setup(device, threads, overrides), **arguments)

    return with_setup


data_option = click.option("--data", metavar="DATA", help="A YAML, .data or data file; by default data= in the cfg.")
no_memory_option = click.option("--no-memory", is_flag=True, help="Reset the state before every frame.")
SEEDS = click.IntRange(0, 2**63 - 1)


def write_text(target: str, text: str) -> None:
    if target == "-":
        click.echo(text, nl=False)
        return
    with replacing(Path(target)) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(target: str, value: Any) -> None:
    write_text(target, json.dumps(value, indent=1) + "\n")


def progress_bar(**settings: Any) -> Any:
    from tqdm import tqdm

    return tqdm(file=sys.stderr, dynamic_ncols=True, mininterval=0.2 if sys.stderr.isatty() else 20, **settings)


@contextmanager
def noting_signals() -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM only join the list, so that work can stop at a good place. A second one acts at once."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        sys.exit(128 + received[0])
