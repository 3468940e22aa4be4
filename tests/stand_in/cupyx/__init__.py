import numpy
from cupy.cuda import Pinned


def empty_pinned(shape, dtype=float):
    return numpy.empty(shape, dtype).view(Pinned)
