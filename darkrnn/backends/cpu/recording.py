"""Runs a function's kernels again without the function: one call into the pool, and no Python between layers."""

import threading
from typing import Any

import numpy as np

from darkrnn.backends.cpu import copying, pool
from darkrnn.backends.cpu.buffers import Buffers
from darkrnn.backends.operands import Repeatable


class _Local(threading.local):
    buffers: Buffers | None = None  # of the recording that this thread is making
    spoilt = False


local = _Local()


def spoil() -> None:
    """Comes before work outside a kernel, which a recording would miss."""
    local.spoilt = True


class Repeated:
    """The first call is plain, and packs the weights. The second is recorded, on buffers that nothing else uses."""

    def __init__(self, function: Repeatable, result_buffers: Buffers) -> None:
        self._function, self._result_buffers, self._turn = function, result_buffers, threading.Lock()
        self._calls, self._scratch, self._jobs = 0, 0, b""
        self._buffers = Buffers(smallest=1)
        self._kept: list[np.ndarray] = []  # weights and constants, whose addresses the jobs hold

    def __call__(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        with self._turn:
            self._calls += 1
            if self._jobs:
                return self._replay(arrays)
            if self._calls != 2:
                return self._function(arrays)
            self._inputs = [self._buffers.empty(array.shape) for array in arrays]
            for own, array in zip(self._inputs, arrays):
                own[...] = array
            self._record()
            results = [np.array(own, order="C") for own in self._outputs]
            self._ways_in = list(map(copying.Route, self._inputs, self._inputs))
            self._ways_out = list(map(copying.Route, results, self._outputs))
            return results

    def _replay(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """The Python all comes first, since the jobs push it out of the caches."""
        jobs = []
        for place, (own, array) in enumerate(zip(self._inputs, arrays)):
            if not copying.can_read(array) or array.shape != own.shape:
                own[...] = array
                continue
            if array.strides != self._ways_in[place].source_strides:
                self._ways_in[place] = copying.Route(own, array)
            jobs.append(self._ways_in[place].job(own, array))
        results = [self._result_buffers.empty(own.shape) for own in self._outputs]
        jobs += [self._jobs, *map(copying.Route.job, self._ways_out, results, self._outputs)]
        pool.run_jobs(b"".join(jobs), self._scratch)
        return results

    def _record(self) -> None:
        jobs = []

        def listen(job: bytes, scratch: int, arguments: tuple[Any, ...]) -> None:
            jobs.append(job)
            self._scratch = max(self._scratch, scratch)
            self._kept += [a for a in arguments if isinstance(a, np.ndarray) and not self._buffers.has_lent(a)]

        local.buffers, local.spoilt, pool.local.listener = self._buffers, False, listen
        try:
            self._outputs = self._function(self._inputs)
        finally:
            local.buffers = pool.local.listener = None
        self._jobs = b"" if local.spoilt else b"".join(jobs)
