"""Arrays whose memory is used again, because fresh pages cost a fault each."""

import ctypes
import math
import threading
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

_HUGE_PAGE = 2 << 20  # bytes. NumPy asks for such pages from 4 MiB on; they spare the TLB and fill the caches evenly.
_SLAB = 1 << 20  # floats, from which smaller blocks are cut
_LINE = 16
_read_word, _DATA = ctypes.c_size_t.from_address, object.__basicsize__


def address_of(array: np.ndarray) -> int:
    """The first field of an array in NumPy's stable C interface. `array.ctypes.data` takes ten times as long."""
    return _read_word(id(array) + _DATA).value


def aligned_floats(count: int) -> np.ndarray:
    raw = np.empty(max(count, _SLAB) + _HUGE_PAGE // 4, np.float32)  # untouched pages cost nothing
    start = -address_of(raw) % _HUGE_PAGE // 4
    return raw[start : start + count]


class Buffers:
    """A block returns to its shelf when the last view of it is gone. Shelves are a quarter octave apart."""

    def __init__(self, smallest: int = 1024) -> None:
        self._smallest = smallest  # floats; below this the system's allocator is as good
        self._shelves: defaultdict[int, list[memoryview]] = defaultdict(list)
        self._lent: dict[int, tuple[Any, int, memoryview]] = {}
        self._slab, self._cutting = np.empty(0, np.float32), threading.Lock()

    def empty(self, shape: Sequence[int]) -> np.ndarray:
        count = math.prod(shape)
        if count < self._smallest:
            return np.empty(shape, np.float32)
        shelf, block = self._take(math.ceil(4 * math.log2(count)))
        owner = np.frombuffer(block, np.float32, count)  # every view keeps this array alive, not the block
        watcher = weakref.ref(owner, self._give_back)
        self._lent[id(watcher)] = watcher, shelf, block
        return owner.reshape(shape)

    def has_lent(self, array: np.ndarray) -> bool:
        return any(entry[0]() is array.base for entry in self._lent.values())

    def _take(self, smallest: int) -> tuple[int, memoryview]:
        for shelf in range(smallest, smallest + 5):
            if blocks := self._shelves[shelf]:
                try:
                    return shelf, blocks.pop()
                except IndexError:  # another thread was quicker
                    continue
        count = (math.ceil(2 ** (smallest / 4)) // _LINE + 1) * _LINE
        if count > _SLAB // 2:
            return smallest, aligned_floats(count).data
        with self._cutting:
            slab = self._slab if len(self._slab) >= count else aligned_floats(_SLAB)
            self._slab = slab[count:]
        return smallest, slab[:count].data

    def _give_back(self, watcher: Any) -> None:
        _, shelf, block = self._lent.pop(id(watcher))
        self._shelves[shelf].append(block)
