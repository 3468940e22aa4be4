"""One pool of threads that runs every kernel.

A kernel is a function of a task number. Each thread starts on its own share of the tasks, which keeps
data in the same core's cache from one layer to the next, and then helps the others. Numba's own pool
is not used: its loops take far longer to compile, and its fallback aborts when two threads call it.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import struct
import sys
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from darkrnn.backends.cpu.atomics import (
    FLUSH_DENORMALS,
    MAX_ARGUMENTS,
    atomic_add,
    atomic_load,
    call_address,
    compare_and_swap,
    swap_float_mode,
)
from darkrnn.backends.cpu.buffers import aligned_floats
from darkrnn.backends.cpu.compiler import compile_function, routine
from darkrnn.backends.cpu.simd import Ints, at
from darkrnn.backends.threads import thread_count

# The board that the threads share, in 64-bit words. Counters have cache lines of their own.
_LINE = 16
_THREADS, _YIELD, _UNFINISHED = 0, 1, _LINE
_KERNEL, _TASKS, _SCRATCH, _SCRATCH_BYTES, _ARGUMENTS = range(2 * _LINE, 2 * _LINE + 5)
_UNCLAIMED = _ARGUMENTS + MAX_ARGUMENTS + _LINE  # one counter per thread
_IDLE_ROUNDS = 2000  # about a millisecond of waiting before a worker sleeps


@routine
def _run_unclaimed(board: Ints, thread: int) -> bool:
    threads, worked = board[_THREADS], False
    for turn in range(threads):
        owner = (thread + turn) % threads
        left = atomic_load(board, _UNCLAIMED + owner * _LINE)
        while left > 0:
            # The job is read only after the claim: it cannot be replaced while one of its tasks is unfinished.
            if compare_and_swap(board, _UNCLAIMED + owner * _LINE, left, left - 1):
                task = board[_TASKS] * (owner + 1) // threads - left
                scratch = board[_SCRATCH] + thread * board[_SCRATCH_BYTES]
                call_address(board[_KERNEL], task, scratch, at(board, _ARGUMENTS))
                atomic_add(board, _UNFINISHED, -1)
                worked = True
            left = atomic_load(board, _UNCLAIMED + owner * _LINE)
    return worked


def _take_part(board: Ints, thread: int) -> None:
    """Thread 0 posts the job and returns when it is done; the others return when none has come for a while."""
    mode = swap_float_mode(FLUSH_DENORMALS, -1)
    if thread == 0:
        tasks, threads = board[_TASKS], board[_THREADS]
        atomic_add(board, _UNFINISHED, tasks)
        for owner in range(threads):
            atomic_add(board, _UNCLAIMED + owner * _LINE, tasks * (owner + 1) // threads - tasks * owner // threads)
    idle = 0
    while atomic_load(board, _UNFINISHED) > 0 if thread == 0 else idle < _IDLE_ROUNDS:
        if _run_unclaimed(board, thread):
            idle = 0
        else:
            idle += 1
            call_address(board[_YIELD], 0, 0, board)  # a decoder or loader may need the core
    swap_float_mode(mode, 0)


def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _Pool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._take_part = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(compile_function(_take_part).address)
        self._board = np.zeros(_UNCLAIMED + threads * _LINE, np.int64)
        self._board[[_THREADS, _YIELD]] = threads, _yield_address()
        self._address = self._board.ctypes.data
        self._scratch_floats = -1
        self._closed = False
        self._sleepers: list[threading.Lock] = []
        self._workers = [threading.Thread(target=self._serve, args=(i,), daemon=True) for i in range(1, threads)]
        for worker in self._workers:
            worker.start()

    def run(self, kernel: int, tasks: int, arguments: list[int], scratch_floats: int) -> None:
        if scratch_floats > self._scratch_floats:
            self._scratch_floats = (scratch_floats // 1024 + 1) * 1024
            self._scratch = aligned_floats(self.threads * self._scratch_floats)
            self._scratch.fill(0)
            self._scratch_address = self._scratch.ctypes.data
        job = (kernel, tasks, self._scratch_address, 4 * self._scratch_floats, *arguments)
        struct.pack_into(f"{len(job)}q", self._board.data, 8 * _KERNEL, *job)
        if tasks > 1:
            self._wake()
        self._take_part(self._address, 0)

    def close(self) -> None:
        self._closed = True
        for worker in self._workers:
            while worker.is_alive():
                self._wake()
                worker.join(0.002)

    def _wake(self) -> None:
        while self._sleepers:
            self._sleepers.pop().release()

    def _serve(self, thread: int) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while not self._closed:
            self._take_part(self._address, thread)
            self._sleepers.append(alarm)
            alarm.acquire()


_pool: _Pool | None = None
_turn = threading.Lock()


class Kernel:
    """Decorates `function(task, scratch, *arguments)`. `scratch` is the running thread's own."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    @cached_property
    def _compiled(self) -> Any:
        return compile_function(self._function)

    def __call__(self, tasks: int, *arguments: Any, scratch: int = 0) -> None:
        """Runs tasks 0..tasks-1 on integers and arrays, with `scratch` floats for each thread."""
        global _pool
        words = [argument.ctypes.data if type(argument) is np.ndarray else argument for argument in arguments]
        address = self._compiled.address
        with _turn:
            if _pool is None or _pool.threads != thread_count():
                _close()
                _pool = _Pool(thread_count())
            _pool.run(address, tasks, words, scratch)


@atexit.register
def _close() -> None:
    if _pool is not None:
        _pool.close()


def _forget_parents_threads() -> None:
    global _pool, _turn
    _pool, _turn = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_threads)
