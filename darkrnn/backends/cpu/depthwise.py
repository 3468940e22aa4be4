"""Convolution with one filter per channel, a vector of channels at a time."""

from __future__ import annotations

import numpy as np

from darkrnn.backends.cpu.buffers import Buffers
from darkrnn.backends.cpu.compiler import inline
from darkrnn.backends.cpu.functions import activated
from darkrnn.backends.cpu.geometry import Geometry, decode, encode
from darkrnn.backends.cpu.partition import rows_per_task
from darkrnn.backends.cpu.pool import Kernel
from darkrnn.backends.cpu.product import ceil_div, round_up
from darkrnn.backends.cpu.simd import LANES, Floats, Frames, Ints, at, load, load_first, splat, store, store_first


def suits(g: Geometry) -> bool:
    return g.groups == g.channels == g.filters > 1


def pack(weights: np.ndarray, buffers: Buffers) -> np.ndarray:
    """(C, 1, 1, size, size) to (size * size, C in whole vectors)."""
    channels = len(weights)
    packed = np.zeros((weights[0].size, round_up(channels, LANES)), np.float32)
    packed[:, :channels] = weights.reshape(channels, -1).T
    return packed


pack_for_spreading = pack


@inline
def _inside(origin: int, extent: int, g: Geometry) -> tuple[int, int]:
    """The taps of a window at `origin` that fall within 0..extent."""
    if origin >= 0 and origin + (g.size - 1) * g.dilation < extent:
        return 0, g.size
    return max(0, ceil_div(-origin, g.dilation)), min(g.size, ceil_div(extent - origin, g.dilation))


def convolve(y: np.ndarray, x: np.ndarray, packed: np.ndarray, bias: np.ndarray, activation: int, g: Geometry) -> None:
    lines = rows_per_task(g.out_width * g.channels * g.size)
    _convolve(ceil_div(g.frames * g.out_height, lines), y, x, packed, bias, activation, encode(g), lines)


@Kernel
def _convolve(
    task: int, scratch: Floats, y: Floats, x: Floats, packed: Floats, bias: Floats, activation: int,
    geometry: Ints, lines: int,
) -> None:  # fmt: skip
    g = decode(geometry)
    padded, step = round_up(g.channels, LANES), g.stride_x * g.channels
    for line in range(task * lines, min((task + 1) * lines, g.frames * g.out_height)):
        frame, row = divmod(line, g.out_height)
        top, column = row * g.stride_y - g.lead, 0
        rows = _inside(top, g.height, g)
        while column < g.out_width:
            left = column * g.stride_x - g.lead
            columns = _inside(left, g.width, g)
            # Four neighbours share each load of the weights, where none of them meets the edge.
            four = (
                left >= 0 and left + 3 * g.stride_x + (g.size - 1) * g.dilation < g.width and column + 4 <= g.out_width
            )
            corner = at(x, ((frame * g.height + top) * g.width + left) * g.channels)
            for c in range(0, g.channels, LANES):
                n = g.channels - c
                first = second = third = fourth = load_first(bias, c, n)
                for i in range(rows[0], rows[1]):
                    for j in range(columns[0], columns[1]):
                        weight = load(packed, (i * g.size + j) * padded + c)
                        source = at(corner, (i * g.width + j) * g.dilation * g.channels + c)
                        first += weight * load_first(source, 0, n)
                        if four:
                            second += weight * load_first(source, step, n)
                            third += weight * load_first(source, 2 * step, n)
                            fourth += weight * load_first(source, 3 * step, n)
                target = at(y, (line * g.out_width + column) * g.channels + c)
                store_first(target, 0, n, activated(first, activation))
                if four:
                    store_first(target, g.channels, n, activated(second, activation))
                    store_first(target, 2 * g.channels, n, activated(third, activation))
                    store_first(target, 3 * g.channels, n, activated(fourth, activation))
            column += 4 if four else 1


def spread_gradient(dx: np.ndarray, dy: np.ndarray, packed: np.ndarray, g: Geometry) -> None:
    dx.fill(0)
    _spread_gradient(g.frames, dx, dy, packed, encode(g))


@Kernel
def _spread_gradient(frame: int, scratch: Floats, dx: Floats, dy: Floats, packed: Floats, geometry: Ints) -> None:
    g = decode(geometry)
    padded = round_up(g.channels, LANES)
    for row in range(g.out_height):
        for column in range(g.out_width):
            top, left = row * g.stride_y - g.lead, column * g.stride_x - g.lead
            rows, columns = _inside(top, g.height, g), _inside(left, g.width, g)
            source = at(dy, ((frame * g.out_height + row) * g.out_width + column) * g.channels)
            corner = at(dx, ((frame * g.height + top) * g.width + left) * g.channels)
            for i in range(rows[0], rows[1]):
                for j in range(columns[0], columns[1]):
                    target = at(corner, (i * g.width + j) * g.dilation * g.channels)
                    for c in range(0, g.channels, LANES):
                        n = g.channels - c
                        share = load(packed, (i * g.size + j) * padded + c) * load_first(source, c, n)
                        store_first(target, c, n, load_first(target, c, n) + share)


def add_filter_gradient(total: np.ndarray, xs: np.ndarray, dys: np.ndarray, g: Geometry) -> None:
    by_frame = np.zeros((g.frames, g.size**2, round_up(g.channels, LANES)), np.float32)
    _filter_gradient(g.frames, by_frame, xs, dys, encode(g))
    total += by_frame.sum(axis=0)[:, : g.channels].T.reshape(total.shape)


@Kernel
def _filter_gradient(frame: int, scratch: Floats, by_frame: Floats, xs: Frames, dys: Frames, geometry: Ints) -> None:
    g = decode(geometry)
    padded = round_up(g.channels, LANES)
    for row in range(g.out_height):
        top, gradients = row * g.stride_y - g.lead, at(dys[frame], row * g.out_width * g.channels)
        rows = _inside(top, g.height, g)
        for i in range(rows[0], rows[1]):
            for j in range(g.size):
                left = j * g.dilation - g.lead
                start, end = max(0, ceil_div(-left, g.stride_x)), min(g.out_width, ceil_div(g.width - left, g.stride_x))
                line = at(xs[frame], ((top + i * g.dilation) * g.width + left) * g.channels)
                target = at(by_frame, ((frame * g.size + i) * g.size + j) * padded)
                for c in range(0, g.channels, LANES):
                    n, total = g.channels - c, splat(0.0)
                    for column in range(start, end):
                        seen = load_first(line, column * g.stride_x * g.channels + c, n)
                        total += seen * load_first(gradients, column * g.channels + c, n)
                    store(target, c, load(target, c) + total)
