"""Arrays whose memory is used again, because fresh pages cost a fault each."""

import math
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

_ALIGNMENT = 64
_SMALLEST = 1024  # floats; below this the system's allocator is as good


def aligned_floats(count: int) -> np.ndarray:
    raw = np.empty(count + _ALIGNMENT // 4, np.float32)
    start = -raw.ctypes.data % _ALIGNMENT // 4
    return raw[start : start + count]


class Buffers:
    """A block returns to its shelf when the last view of it is gone. Shelves are a quarter octave apart."""

    def __init__(self) -> None:
        self._shelves: defaultdict[int, list[memoryview]] = defaultdict(list)
        self._lent: dict[int, tuple[Any, int, memoryview]] = {}

    def empty(self, shape: Sequence[int]) -> np.ndarray:
        count = math.prod(shape)
        if count < _SMALLEST:
            return np.empty(shape, np.float32)
        shelf, block = self._take(math.ceil(4 * math.log2(count)))
        owner = np.frombuffer(block, np.float32, count)  # every view keeps this array alive, not the block
        watcher = weakref.ref(owner, self._give_back)
        self._lent[id(watcher)] = watcher, shelf, block
        return owner.reshape(shape)

    def _take(self, smallest: int) -> tuple[int, memoryview]:
        for shelf in range(smallest, smallest + 5):
            if blocks := self._shelves[shelf]:
                try:
                    return shelf, blocks.pop()
                except IndexError:  # another thread was quicker
                    continue
        return smallest, aligned_floats(math.ceil(2 ** (smallest / 4)) + 1).data

    def _give_back(self, watcher: Any) -> None:
        _, shelf, block = self._lent.pop(id(watcher))
        self._shelves[shelf].append(block)
