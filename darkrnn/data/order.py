"""An endless order of examples that needs no memory of where it is."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np


class Shuffled:
    """Each epoch holds every example once, in an order of its own."""

    def __init__(self, count: int, seed: Sequence[int]) -> None:
        self.count = count
        self._epoch = lru_cache(maxsize=2)(lambda epoch: np.random.default_rng([*seed, epoch]).permutation(count))

    def __getitem__(self, position: int) -> int:
        epoch, place = divmod(position, self.count)
        return int(self._epoch(epoch)[place])
