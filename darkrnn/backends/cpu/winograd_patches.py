"""Patches of a map to Winograd's planes and back. A plane has a row of channels for each patch."""

from __future__ import annotations

import numpy as np

from darkrnn.backends.cpu.compiler import inline, routine
from darkrnn.backends.cpu.functions import LINEAR, RELIE, activated, slope_below_zero
from darkrnn.backends.cpu.product import ceil_div
from darkrnn.backends.cpu.simd import LANES, LINE, Floats, at, load_first, prefetch, splat, store, store_first
from darkrnn.backends.cpu.winograd_lines import Edge, times_a, times_at, times_bt
from darkrnn.backends.operands import Geometry

STRETCH = 64  # channels that are transformed at one time
HALF_ROW = 8 * STRETCH + LINE  # the odd line keeps a column of a patch off one cache set
HALF = 9 * HALF_ROW  # floats for a half-transformed patch, and then a spare row
_SPARE = 8 * HALF_ROW


@inline
def patch_count(g: Geometry, m: int) -> int:
    return g.frames * ceil_div(g.out_height, m) * ceil_div(g.out_width, m)


@inline
def corner(g: Geometry, m: int, patch: int) -> tuple[int, int, int]:
    """Frame, row and column of a patch's first output."""
    rest, across = divmod(patch, ceil_div(g.out_width, m))
    frame, down = divmod(rest, ceil_div(g.out_height, m))
    return frame, m * down, m * across


@inline
def plane_size(rows: int, row_step: int) -> int:
    """An odd number of cache lines keeps the planes off each other's cache sets."""
    return (ceil_div(rows * row_step, LINE) | 1) * LINE


@inline
def _zeros(half: Floats) -> Floats:
    for c in range(0, STRETCH, LANES):
        store(half, _SPARE + c, splat(0.0))
    return at(half, _SPARE)


@inline
def fetch_pixels(line: Floats, pixels: int, step: int, channels: int) -> None:
    for c in range(0, channels, LINE):
        for j in range(pixels):
            prefetch(line, j * step + c)


@routine
def transform_input(
    planes: Floats, plane: int, image: Floats, g: Geometry, m: int, top: int, left: int, channels: int, half: Floats
) -> None:
    y, x, n, zeros = top - g.lead, left - g.lead, m + 2, _zeros(half)
    for c in range(0, channels, STRETCH):
        count = min(STRETCH, channels - c)
        for i in range(n):
            edge = Edge(-x, g.width - x if 0 <= y + i < g.height else 0, zeros)
            line = at(image, ((y + i) * g.width + x) * g.channels + c)
            fetch_pixels(at(line, (g.width if i < n - 1 else m - i * g.width) * g.channels), 8, g.channels, count)
            times_bt(m, at(half, i * HALF_ROW), STRETCH, line, g.channels, count, edge, None)
        for j in range(n):
            times_bt(m, at(planes, j * plane + c), n * plane, at(half, j * STRETCH), HALF_ROW, count, None, None)


@routine
def transform_gradient(
    planes: Floats, plane: int, image: Floats, g: Geometry, m: int, top: int, left: int, filters: int, half: Floats
) -> None:
    n, zeros = m + 2, _zeros(half)
    for k in range(0, filters, STRETCH):
        count = min(STRETCH, filters - k)
        for i in range(m):
            edge = Edge(0, g.out_width - left if top + i < g.out_height else 0, zeros)
            line = at(image, ((top + i) * g.out_width + left) * g.filters + k)
            fetch_pixels(at(line, (g.out_width if i < m - 1 else m - i * g.out_width) * g.filters), 6, g.filters, count)
            times_a(m, at(half, i * HALF_ROW), STRETCH, line, g.filters, count, edge, None)
        for j in range(n):
            times_a(m, at(planes, j * plane + k), n * plane, at(half, j * STRETCH), HALF_ROW, count, None, None)


@inline
def write_output(
    image: Floats, g: Geometry, m: int, top: int, left: int, planes: Floats, plane: int, filters: int,
    bias: Floats, activation: int, half: Floats,
) -> None:  # fmt: skip
    """For up to STRETCH filters."""
    n, edge = m + 2, Edge(0, min(m, g.out_width - left), at(half, _SPARE))
    slope = np.float32(slope_below_zero(activation if activation <= RELIE else LINEAR))
    for j in range(n):
        times_at(m, at(half, j * STRETCH), HALF_ROW, at(planes, j * plane), n * plane, filters, None, None)
    for i in range(min(m, g.out_height - top)):
        line = at(image, ((top + i) * g.out_width + left) * g.filters)
        times_at(m, line, g.filters, at(half, i * HALF_ROW), STRETCH, filters, edge, (bias, slope))
        for j in range(edge.high if activation > RELIE else 0):
            for k in range(0, filters, LANES):
                value = activated(load_first(line, j * g.filters + k, filters - k), activation)
                store_first(line, j * g.filters + k, filters - k, value)
