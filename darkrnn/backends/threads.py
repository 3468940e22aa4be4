"""How many threads the process may keep busy."""

import math
import os
import sys
from pathlib import Path

from threadpoolctl import threadpool_limits

_chosen: int | None = None


def thread_count() -> int:
    global _chosen
    if _chosen is None:
        _chosen = _available_cores()
    return _chosen


def set_thread_count(count: int) -> None:
    """For the kernels, BLAS and OpenCV together."""
    global _chosen
    _chosen = count
    threadpool_limits(count)
    os.environ["OPENCV_FOR_THREADS_NUM"] = "1"  # its work runs beside the kernels, whose pool has the cores
    os.environ["OPENCV_FFMPEG_THREADS"] = str(count)
    if opencv := sys.modules.get("cv2"):
        opencv.setNumThreads(1)


def _available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, container_limit(Path("/sys/fs/cgroup")) or cores)


def container_limit(cgroup: Path) -> int | None:
    """The cores' worth of time that a control group allows, in either version of its files."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(word) for name in names for word in (cgroup / name).read_text().split())
        except (OSError, ValueError):  # absent, or "max"
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None
