"""Convolution of any shape: the windows of a few pixels are gathered in cache and multiplied by packed weights."""

from __future__ import annotations

import numpy as np

from darkrnn.backends.cpu.buffers import Buffers
from darkrnn.backends.cpu.compiler import inline, routine
from darkrnn.backends.cpu.functions import activated
from darkrnn.backends.cpu.geometry import Geometry, decode, encode
from darkrnn.backends.cpu.partition import even_block, gradient_parts, panels_per_task
from darkrnn.backends.cpu.pool import Kernel
from darkrnn.backends.cpu.product import LINE, PANEL, ceil_div, panel_width, product, round_up
from darkrnn.backends.cpu.simd import (
    LANES,
    Floats,
    Frames,
    Ints,
    at,
    load,
    load_first,
    load_strided,
    splat,
    store,
    store_first,
)

_CACHED_FLOATS = 96 * 1024  # gathered windows per task
_GRADIENT_PIXELS = 128
_GRADIENT_ROWS = 512
_GRADIENT_FILTERS = 128


def pack(weights: np.ndarray, buffers: Buffers) -> np.ndarray:
    """(groups, K, C, size, size), with any strides, to (groups, panels, size, size, C, panel width)."""
    groups, filters, channels, size, _ = weights.shape
    width = panel_width(filters)
    packed = buffers.empty((groups, ceil_div(filters, width), size, size, channels, width))
    _pack(groups * packed.shape[1], packed, weights, filters, channels, size, *(step // 4 for step in weights.strides))
    return packed


@Kernel
def _pack(
    task: int, scratch: Floats, packed: Floats, weights: Floats, filters: int, channels: int, size: int,
    group_step: int, filter_step: int, channel_step: int, row_step: int, column_step: int,
) -> None:  # fmt: skip
    width = panel_width(filters)
    group, panel = divmod(task, ceil_div(filters, width))
    for k in range(0, width, LANES):
        count = filters - panel * width - k
        source = at(weights, group * group_step + (panel * width + k) * filter_step)
        for c in range(channels if count > 0 else 0):
            for i in range(size):
                for j in range(size):
                    values = load_strided(source, c * channel_step + i * row_step + j * column_step, filter_step, count)
                    store(packed, (((task * size + i) * size + j) * channels + c) * width + k, values)


@inline
def _copy(target: Floats, source: Floats, count: int) -> None:
    """May write up to a vector too far."""
    for i in range(0, count, LANES):
        store(target, i, load_first(source, i, count - i))


@routine
def _gather(rows: Floats, row_step: int, image: Floats, g: Geometry, pixel: int, count: int, channels: int) -> None:
    """One row per output pixel of a frame: its window, in the order (size, size, channels)."""
    y, x = divmod(pixel, g.out_width)
    touching, reach = channels == g.channels and g.dilation == 1, (g.size - 1) * g.dilation
    for p in range(count):
        top, left = y * g.stride_y - g.lead, x * g.stride_x - g.lead
        row = at(rows, p * row_step)
        if touching and top >= 0 and left >= 0 and top + reach < g.height and left + reach < g.width:
            for i in range(g.size):
                _copy(
                    at(row, i * g.size * channels),
                    at(image, ((top + i) * g.width + left) * channels),
                    g.size * channels,
                )
        else:
            for i in range(g.size):
                for j in range(g.size):
                    v, u = top + i * g.dilation, left + j * g.dilation
                    target = at(row, (i * g.size + j) * channels)
                    if 0 <= v < g.height and 0 <= u < g.width:
                        _copy(target, at(image, (v * g.width + u) * g.channels), channels)
                    else:
                        for c in range(0, channels, LANES):
                            store(target, c, splat(0.0))
        x += 1
        if x == g.out_width:
            y, x = y + 1, 0


@inline
def _row_step(depth: int) -> int:
    """Room for `_copy` to overshoot, and an odd number of cache lines so that rows use different sets."""
    return (ceil_div(depth + LANES - 1, LINE) | 1) * LINE


def convolve(y: np.ndarray, x: np.ndarray, packed: np.ndarray, bias: np.ndarray, activation: int, g: Geometry) -> None:
    row_step, pixels = _row_step(g.size**2 * g.channels // g.groups), g.frames * g.out_height * g.out_width
    block = even_block(pixels, min(max(_CACHED_FLOATS // row_step, 48), 192))
    blocks, panels = ceil_div(pixels, block) * g.groups, packed.shape[1]
    span = panels_per_task(blocks, panels)
    tasks = blocks * ceil_div(panels, span)
    _convolve(tasks, y, x, packed, bias, activation, encode(g), block, span, scratch=block * (row_step + PANEL))


@Kernel
def _convolve(
    task: int, scratch: Floats, y: Floats, x: Floats, packed: Floats, bias: Floats, activation: int,
    geometry: Ints, block: int, span: int,
) -> None:  # fmt: skip
    g = decode(geometry)
    channels, filters, area = g.channels // g.groups, g.filters // g.groups, g.out_height * g.out_width
    depth, width = g.size * g.size * channels, panel_width(filters)
    panels = ceil_div(filters, width)
    rest, group = divmod(task, g.groups)
    piece, first = divmod(rest, ceil_div(g.frames * area, block))
    first *= block
    count = min(block, g.frames * area - first)

    sums, rows, row_step = scratch, at(scratch, block * PANEL), _row_step(depth)
    if g.size == 1 and g.stride_y == 1 and g.stride_x == 1 and g.lead == 0:
        rows, row_step = at(x, first * g.channels + group * channels), g.channels
    else:
        done = 0
        while done < count:
            frame, pixel = divmod(first + done, area)
            run = min(count - done, area - pixel)
            image = at(x, frame * g.height * g.width * g.channels + group * channels)
            _gather(at(rows, done * row_step), row_step, image, g, pixel, run, channels)
            done += run

    for panel in range(piece * span, min((piece + 1) * span, panels)):
        columns, start = min(width, filters - panel * width), group * filters + panel * width
        weights = at(packed, (group * panels + panel) * depth * width)
        product(sums, width, rows, row_step, 1, weights, width, count, columns, depth, 0)
        for p in range(count):
            for k in range(0, columns, LANES):
                value = load(sums, p * width + k) + load_first(bias, start + k, columns - k)
                store_first(y, (first + p) * g.filters + start + k, columns - k, activated(value, activation))


def pack_for_spreading(weights: np.ndarray, buffers: Buffers) -> np.ndarray:
    """As a 1x1 convolution from an output pixel's gradient to that of its whole window."""
    groups, filters = weights.shape[:2]
    return pack(weights.transpose(0, 3, 4, 2, 1).reshape(groups, -1, filters, 1, 1), buffers)


def spread_gradient(dx: np.ndarray, dy: np.ndarray, packed: np.ndarray, g: Geometry) -> None:
    """The input's gradient at any stride."""
    row_step = _row_step(g.size**2 * g.channels // g.groups)
    block = even_block(g.out_height * g.out_width, min(max(_CACHED_FLOATS // row_step, 24), 48))
    _spread_gradient(g.frames, dx, dy, packed, encode(g), block, scratch=block * row_step)


@Kernel
def _spread_gradient(
    frame: int, rows: Floats, dx: Floats, dy: Floats, packed: Floats, geometry: Ints, block: int
) -> None:
    g = decode(geometry)
    channels, filters, area = g.channels // g.groups, g.filters // g.groups, g.out_height * g.out_width
    depth = g.size * g.size * channels
    width, row_step = panel_width(depth), _row_step(depth)
    line, cleared = g.width * g.channels, 0
    image = at(dx, frame * g.height * line)
    for first in range(0, area, block):
        count = min(block, area - first)
        reached = (first + count - 1) // g.out_width * g.stride_y + (g.size - 1) * g.dilation - g.lead + 1
        needed = line * (g.height if first + count == area else min(reached, g.height))
        for i in range(cleared, needed, LANES):  # just ahead of use, while it can stay in cache
            store_first(image, i, min(needed - i, LANES), splat(0.0))
        cleared = max(cleared, needed)
        for group in range(g.groups):
            source = at(dy, (frame * area + first) * g.filters + group * filters)
            for k in range(0, depth, width):
                weights = at(packed, (group * round_up(depth, width) + k) * filters)
                product(
                    at(rows, k),
                    row_step,
                    source,
                    g.filters,
                    1,
                    weights,
                    width,
                    count,
                    min(width, depth - k),
                    filters,
                    0,
                )
            for p in range(count):
                _scatter(at(image, group * channels), at(rows, p * row_step), g, first + p, channels)


@inline
def _scatter(image: Floats, row: Floats, g: Geometry, pixel: int, channels: int) -> None:
    y, x = divmod(pixel, g.out_width)
    for i in range(g.size):
        for j in range(g.size):
            v, u = y * g.stride_y - g.lead + i * g.dilation, x * g.stride_x - g.lead + j * g.dilation
            if 0 <= v < g.height and 0 <= u < g.width:
                target = at(image, (v * g.width + u) * g.channels)
                for c in range(0, channels, LANES):
                    total = load_first(target, c, channels - c) + load(row, (i * g.size + j) * channels + c)
                    store_first(target, c, channels - c, total)


def add_filter_gradient(total: np.ndarray, xs: np.ndarray, dys: np.ndarray, g: Geometry) -> None:
    channels, filters = g.channels // g.groups, g.filters // g.groups
    span = min(channels, round_up(max(_GRADIENT_ROWS // g.size**2, 1), LANES))
    pieces = g.groups * ceil_div(channels, span) * ceil_div(filters, _GRADIENT_FILTERS)
    depth = span * g.size**2
    scratch = _GRADIENT_FILTERS * (depth + _GRADIENT_PIXELS) + _GRADIENT_PIXELS * _row_step(depth)
    with gradient_parts(total, pieces, g.frames * g.out_height * g.out_width // (4 * _GRADIENT_PIXELS)) as parts:
        _filter_gradient(len(parts) * pieces, parts, xs, dys, encode(g), len(parts), span, scratch=scratch)


@Kernel
def _filter_gradient(
    task: int, scratch: Floats, totals: Floats, xs: Frames, dys: Frames, geometry: Ints, parts: int, span: int
) -> None:
    g = decode(geometry)
    channels, filters, area = g.channels // g.groups, g.filters // g.groups, g.out_height * g.out_width
    rest, k0 = divmod(task, ceil_div(filters, _GRADIENT_FILTERS))
    rest, c0 = divmod(rest, ceil_div(channels, span))
    part, group = divmod(rest, g.groups)
    k0, c0, taps = k0 * _GRADIENT_FILTERS, c0 * span, g.size * g.size
    own_filters, own_channels = min(_GRADIENT_FILTERS, filters - k0), min(span, channels - c0)
    depth, width = taps * own_channels, panel_width(own_filters)
    row_step = _row_step(depth)
    sums = scratch  # (panels, depth, width)
    gradients = at(sums, _GRADIENT_FILTERS * depth)  # (panels, pixels, width)
    rows = at(gradients, _GRADIENT_FILTERS * _GRADIENT_PIXELS)

    start, end = g.frames * area * part // parts, g.frames * area * (part + 1) // parts
    for first in range(start, end, _GRADIENT_PIXELS):
        count, done = min(_GRADIENT_PIXELS, end - first), 0
        while done < count:
            frame, pixel = divmod(first + done, area)
            run = min(count - done, area - pixel)
            _gather(
                at(rows, done * row_step), row_step, at(xs[frame], group * channels + c0), g, pixel, run, own_channels
            )
            for p in range(run):
                source = at(dys[frame], (pixel + p) * g.filters + group * filters + k0)
                for k in range(0, own_filters, width):
                    target = at(gradients, k * _GRADIENT_PIXELS + (done + p) * width)
                    _copy(target, at(source, k), min(width, own_filters - k))
            done += run
        for k in range(0, own_filters, width):
            panel, columns = at(gradients, k * _GRADIENT_PIXELS), min(width, own_filters - k)
            product(at(sums, k * depth), width, rows, 1, row_step, panel, width, depth, columns, count, first - start)

    for k in range(own_filters):
        source = at(sums, k // width * width * depth + k % width)
        target = at(totals, ((part * g.filters + group * filters + k0 + k) * channels + c0) * taps)
        for tap in range(taps):
            for c in range(own_channels):
                target[c * taps + tap] += source[(tap * own_channels + c) * width]
