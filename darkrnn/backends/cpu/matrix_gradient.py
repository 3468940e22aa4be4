"""The gradient of a matrix: the transposed dy times x, with both copied into strips that the tile reads in order."""

from __future__ import annotations

import numpy as np

from darkrnn.backends.cpu.buffers import Buffers
from darkrnn.backends.cpu.compiler import inline
from darkrnn.backends.cpu.partition import gradient_parts
from darkrnn.backends.cpu.pool import Kernel
from darkrnn.backends.cpu.product import DEEPEST, LINE, PANEL, TILE_ROWS, ceil_div, product, round_up
from darkrnn.backends.cpu.simd import LANES, Floats, Frames, at, load, load_first, prefetch, store, store_first
from darkrnn.backends.cpu.windows import copy_run
from darkrnn.backends.operands import Geometry

_ROWS, _COLUMNS, _DEPTH = 192, 512, min(DEEPEST, 256)  # at one time
_STRIP_SIZE, _PANEL_SIZE = _DEPTH * TILE_ROWS + LINE, _DEPTH * PANEL + LINE  # on different cache sets
_SCRATCH = _ROWS * _COLUMNS + _ROWS // TILE_ROWS * _STRIP_SIZE + _COLUMNS // PANEL * _PANEL_SIZE
_THIN_ROWS = 48
_AHEAD = 8  # pixels


def add_matrix_gradient(total: np.ndarray, xs: np.ndarray, dys: np.ndarray, g: Geometry, buffers: Buffers) -> None:
    bands, area = ceil_div(g.filters, _ROWS), g.height * g.width
    pixels, columns = g.frames * area, ceil_div(g.channels, _COLUMNS)
    panels: np.ndarray | int = 0
    if is_packed := bands > 4:  # x is packed once, so bands cost nothing, and thin ones share the work more evenly
        panels = buffers.empty((ceil_div(pixels, _DEPTH), ceil_div(g.channels, PANEL), _PANEL_SIZE))
        _pack_panels(len(panels), panels, xs, pixels, area, g.channels)
    rows = _THIN_ROWS if is_packed else round_up(ceil_div(g.filters, bands), TILE_ROWS)
    pieces = ceil_div(g.filters, rows) * columns
    with gradient_parts(total, pieces, 1 if is_packed else pixels // (2 * _DEPTH)) as parts:
        sizes = pixels, area, g.channels, g.filters, len(parts), rows
        _add_products(len(parts) * pieces, parts, xs, dys, panels, int(is_packed), *sizes, scratch=_SCRATCH)


@inline
def _deal(target: Floats, step: int, source: Floats, count: int, size: int) -> None:
    """Each `size` values to a place of their own. A vector may run into the next pixel's, which is written later."""
    while count >= round_up(size, LANES):
        for i in range(ceil_div(size, LANES)):
            store(target, i * LANES, load(source, i * LANES))
        target, source, count = at(target, step), at(source, size), count - size
    while count > 0:
        copy_run(target, source, min(size, count))
        target, source, count = at(target, step), at(source, size), count - size


@inline
def _pack(
    target: Floats, step: int, size: int, maps: Frames, area: int, width: int,
    first: int, count: int, column: int, columns: int,
) -> None:  # fmt: skip
    """Some columns of `count` pixels, into strips of `size` columns that lie `step` apart."""
    frame, pixel = divmod(first, area)
    for p in range(count):
        source = at(maps[frame], pixel * width + column)
        frame, pixel = (frame + 1, 0) if pixel + 1 == area else (frame, pixel + 1)
        for c in range(0, columns + LINE, LINE):  # rows lie too far apart for the processor to fetch ahead by itself
            prefetch(source, _AHEAD * width + c)
        _deal(at(target, p * size), step, source, columns, size)


@Kernel
def _pack_panels(task: int, scratch: Floats, panels: Floats, xs: Frames, pixels: int, area: int, channels: int) -> None:
    own, first = at(panels, task * ceil_div(channels, PANEL) * _PANEL_SIZE), task * _DEPTH
    _pack(own, _PANEL_SIZE, PANEL, xs, area, channels, first, min(_DEPTH, pixels - first), 0, channels)


@Kernel
def _add_products(
    task: int, sums: Floats, totals: Floats, xs: Frames, dys: Frames, packed: Floats, is_packed: int,
    pixels: int, area: int, all_channels: int, all_filters: int, parts: int, rows: int,
) -> None:  # fmt: skip
    rest, c0 = divmod(task, ceil_div(all_channels, _COLUMNS))
    part, k0 = divmod(rest, ceil_div(all_filters, rows))
    k0, c0 = k0 * rows, c0 * _COLUMNS
    filters, channels = min(rows, all_filters - k0), min(_COLUMNS, all_channels - c0)
    strips = at(sums, _ROWS * _COLUMNS)
    panels = at(strips, _ROWS // TILE_ROWS * _STRIP_SIZE)
    start, end = pixels * part // parts, pixels * (part + 1) // parts
    for first in range(start, end, _DEPTH):
        count = min(_DEPTH, end - first)
        if is_packed:
            panels = at(packed, (first // _DEPTH * ceil_div(all_channels, PANEL) + c0 // PANEL) * _PANEL_SIZE)
        else:
            _pack(panels, _PANEL_SIZE, PANEL, xs, area, all_channels, first, count, c0, channels)
        _pack(strips, _STRIP_SIZE, TILE_ROWS, dys, area, all_filters, first, count, k0, filters)
        for c in range(0, channels, PANEL):  # a panel's sums lie together, one strip after another
            for k in range(0, filters, TILE_ROWS):
                product(
                    at(sums, c * _ROWS + k * PANEL), PANEL, at(strips, k // TILE_ROWS * _STRIP_SIZE), 1, TILE_ROWS,
                    at(panels, c // PANEL * _PANEL_SIZE), PANEL,
                    min(TILE_ROWS, filters - k), min(PANEL, channels - c), count, first - start,
                )  # fmt: skip
    for k in range(filters):
        target = at(totals, (part * all_filters + k0 + k) * all_channels + c0)
        for c in range(0, channels, LANES):
            own = load(sums, c // PANEL * PANEL * _ROWS + k * PANEL + c % PANEL)
            store_first(target, c, channels - c, load_first(target, c, channels - c) + own)
