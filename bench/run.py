"""Times darkrnn and each peer in turn, interleaved, each in a process of its own with the same threads."""

import multiprocessing
import os
import platform
import time
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

for _pinned in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # these slow the matrix product that sets the peak
    os.environ.pop(_pinned, None)

import click
import numpy as np
from peak_memory import peak_mib
from threadpoolctl import threadpool_info
from workloads import WORKLOADS, Workload, prepared

from darkrnn.backends.threads import set_thread_count, thread_count
from darkrnn.loading import open_files

_CHECKED = 3  # calls whose results must agree; they also warm up
_TURN_SECONDS = 0.6
_REST_SECONDS = 0.15  # for the other side's threads to stop spinning


def _serve(line: Connection, workload: Workload, shared: Path, is_peer: bool, device: str, threads: int) -> None:
    set_thread_count(threads)
    once = prepared(workload, shared, is_peer, device)
    line.send(np.array([np.ravel(once()) for _ in range(_CHECKED)]))
    while line.recv():
        once()  # so that what was prefetched during the rest is not counted as free
        stamps = [time.perf_counter()]
        while len(stamps) < 3 or stamps[-1] - stamps[0] < _TURN_SECONDS:
            once()
            stamps.append(time.perf_counter())
        line.send(np.diff(stamps))
    line.send(peak_mib())


def _compare(workload: Workload, shared: Path, device: str, rounds: int) -> tuple[list[np.ndarray], list[float], float]:
    """For darkrnn and the peer: seconds and peak MiB. Then the largest difference of their results, relative."""
    context, lines, results = multiprocessing.get_context("spawn"), [], []
    for is_peer in (False, True):
        line, theirs = context.Pipe()
        context.Process(
            target=_serve, args=(theirs, workload, shared, is_peer, device, thread_count()), daemon=True
        ).start()
        theirs.close()
        lines.append(line)
        results.append(line.recv())
    difference = float(np.abs(results[0] - results[1]).max() / np.abs(results[1]).max())
    if not difference < 1e-3:
        raise click.ClickException(
            f"{workload}: the results differ by {difference:.1e}, so the times would mean nothing"
        )

    def ask(line: Connection, more: bool) -> Any:
        time.sleep(_REST_SECONDS)
        line.send(more)
        return line.recv()

    turns = [[ask(line, True) for line in lines] for _ in range(rounds)]
    return [np.concatenate(own) for own in zip(*turns)], [ask(line, False) for line in lines], difference


def _matrix_peak() -> float:
    """Operations a second."""
    a, seconds = np.ones((2048, 2048), np.float32), []
    for _ in range(8):
        began = time.perf_counter()
        a @ a
        seconds.append(time.perf_counter() - began)
    return 2 * len(a) ** 3 / min(seconds)


def _direct_operations(workload: Workload, shared: Path) -> int:
    """Training takes three products for each one in inference."""
    architecture = open_files(shared / workload.cfg, None).architecture
    frames = 1 if workload.kind == "frame" else 3 * architecture.settings.frames_per_update
    return 2 * frames * sum(layer.multiply_adds for layer in architecture.layers)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    fields = (
        dict(map(str.strip, line.split(":", 1)) for line in info.read_text().splitlines() if ":" in line)
        if info.exists()
        else {}
    )
    known = [f"{key} {fields[key]}" for key in ("cpu family", "model") if key in fields]
    return fields.get("model name", platform.processor()) + (f" ({', '.join(known)})" if known else "")


def _spread(seconds: np.ndarray) -> str:
    low, middle, high = 1000 * np.percentile(seconds, [25, 50, 75])
    return f"{middle:.3g} ±{(high - low) / 2:.2g}" if middle < 100 else f"{middle:.0f} ±{(high - low) / 2:.0f}"


def _on_gpu(shared: Path, rounds: int) -> None:
    import torch

    if not torch.cuda.is_available():
        raise click.ClickException("this PyTorch sees no card; install a CUDA build of it")
    click.echo(f"{torch.cuda.get_device_name()}; PyTorch {version('torch')} with cuDNN, both without TF32.\n")
    click.echo("| workload | darkrnn, ms | PyTorch, ms | ratio | difference |\n" + "| --- " * 5 + "|")
    for workload in (workload for workload in WORKLOADS if workload.cfg.startswith("bench/")):
        (ours, theirs), _, difference = _compare(workload, shared, "gpu", rounds)
        ratio = np.median(theirs) / np.median(ours)
        click.echo(f"| {workload} | {_spread(ours)} | {_spread(theirs)} | {ratio:.2f} | {difference:.0e} |")


@click.command()
@click.option("--shared", type=click.Path(exists=True, path_type=Path), default=Path(__file__).parents[2] / "shared")
@click.option("--threads", type=int, default=thread_count())
@click.option("--rounds", type=int, default=7)
@click.option("--only", default="", help="Workloads whose name holds this text.")
@click.option(
    "--device", type=click.Choice(["cpu", "gpu"]), default="cpu", help="On a GPU, the peer is PyTorch with cuDNN."
)
def main(shared: Path, threads: int, rounds: int, only: str, device: str) -> None:
    set_thread_count(threads)
    if device == "gpu":
        _on_gpu(shared, rounds)
        return
    peak = _matrix_peak()
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    click.echo(f"{_processor()}, {threads} threads; PyTorch {version('torch')}, ONNX Runtime {version('onnxruntime')}.")
    click.echo(
        f"Matrix-product peak: {peak / 1e9:.0f} GFLOP/s ({blas['internal_api']}, {blas.get('architecture')} kernel).\n"
    )
    click.echo(
        "| workload | peer | darkrnn, ms | peer, ms | ratio | must | aim | of peak | darkrnn, MiB | peer, "
        "MiB | difference |"
    )
    click.echo("| --- " * 11 + "|")
    for workload in (workload for workload in WORKLOADS if only in str(workload)):
        (ours, theirs), memory, difference = _compare(workload, shared, "cpu", rounds)
        ratio = np.median(theirs) / np.median(ours)
        share = _direct_operations(workload, shared) / np.median(ours) / peak
        times = (
            workload,
            workload.peer(device),
            _spread(ours),
            _spread(theirs),
            f"{ratio:.2f}",
            workload.must,
            workload.aim,
        )
        click.echo(
            "| " + " | ".join(map(str, (*times, f"{share:.0%}", *map(round, memory), f"{difference:.0e}"))) + " |"
        )


if __name__ == "__main__":
    main()
