"""3x3 convolution at stride 1 with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray, 2015.

    y = A' [(G w G') * (B' x B)] A

Each 6x6 patch of the input gives 4x4 outputs. The 36 elementwise products become 36 matrix products
over the channels, one per "plane".
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from darkrnn.backends.cpu.buffers import Buffers
from darkrnn.backends.cpu.compiler import inline, routine
from darkrnn.backends.cpu.functions import activated
from darkrnn.backends.cpu.geometry import decode, encode
from darkrnn.backends.cpu.partition import even_block, gradient_parts, panels_per_task
from darkrnn.backends.cpu.pool import Kernel
from darkrnn.backends.cpu.product import LINE, PANEL, ceil_div, panel_width, product, round_up
from darkrnn.backends.cpu.simd import (
    LANES,
    Floats,
    Frames,
    Ints,
    Vector,
    at,
    load,
    load_first,
    load_strided,
    store,
    store_first,
)
from darkrnn.backends.operands import Geometry

Vectors: TypeAlias = tuple[Vector, ...]

_PATCH = 36 * LANES  # floats for one half-transformed patch, at the start of the scratch
_CHANNELS = 128  # transformed at once
_BLOCK = 48  # patches transformed at once
_GRADIENT_BLOCK = 48
_GRADIENT_SPAN = 64  # channels and filters per task


def suits(g: Geometry) -> bool:
    """Not for few channels, where transforms cost more than they save, nor where patches are mostly waste."""
    if (g.size, g.stride_y, g.stride_x, g.dilation, g.groups) != (3, 1, 1, 1, 1) or min(g.channels, g.filters) < 8:
        return False
    patches = _patch_count(g)
    return patches >= 12 and 36 * patches < 0.7 * 9 * g.frames * g.out_height * g.out_width


@inline
def _patch_count(g: Geometry) -> int:
    return g.frames * ceil_div(g.out_height, 4) * ceil_div(g.out_width, 4)


@inline
def _corner(g: Geometry, patch: int) -> tuple[int, int, int]:
    """Frame, row and column of a patch's first output."""
    rest, across = divmod(patch, ceil_div(g.out_width, 4))
    frame, down = divmod(rest, ceil_div(g.out_height, 4))
    return frame, 4 * down, 4 * across


@inline
def _plane_size(rows: int, row_step: int) -> int:
    """An odd number of cache lines keeps the 36 planes off each other's cache sets."""
    return (ceil_div(rows * row_step, LINE) | 1) * LINE


@inline
def _times_bt(d: Vectors) -> Vectors:
    a, b, c, e = d[4] - 4.0 * d[2], d[3] - 4.0 * d[1], d[4] - d[2], d[3] - d[1]
    return 4.0 * d[0] - d[2] + a, a + b, a - b, c + 2.0 * e, c - 2.0 * e, d[5] - d[3] - 4.0 * e


@inline
def _times_at(m: Vectors) -> Vectors:
    a, b, c, e = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return m[0] + a + c, b + 2.0 * e, a + 4.0 * c, b + 8.0 * e + m[5]


@inline
def _times_a(d: Vectors) -> Vectors:
    a, b, c, e = d[0] + d[2], d[1] + d[3], d[0] + 4.0 * d[2], 2.0 * d[1] + 8.0 * d[3]
    return d[0], a + b, a - b, c + e, c - e, d[3]


@inline
def _times_g(w0: Vector, w1: Vector, w2: Vector) -> Vectors:
    a, b = (w0 + w2) * (-1 / 6), w0 * (1 / 24) + w2 * (1 / 6)
    return w0 * 0.25, a - w1 * (1 / 6), a + w1 * (1 / 6), b + w1 * (1 / 12), b - w1 * (1 / 12), w2


@inline
def _times_gt(u: Vectors) -> Vectors:
    a, b = (u[1] + u[2]) * (1 / 6), u[3] + u[4]
    return u[0] * 0.25 - a + b * (1 / 24), (u[2] - u[1]) * (1 / 6) + (u[3] - u[4]) * (1 / 12), b * (1 / 6) - a + u[5]


@inline
def _load_four(p: Floats, step: int) -> Vectors:
    return load(p, 0), load(p, step), load(p, 2 * step), load(p, 3 * step)


@inline
def _load_six(p: Floats, step: int) -> Vectors:
    return load(p, 0), load(p, step), load(p, 2 * step), load(p, 3 * step), load(p, 4 * step), load(p, 5 * step)


@inline
def _store_six(p: Floats, step: int, v: Vectors) -> None:
    store(p, 0, v[0])
    store(p, step, v[1])
    store(p, 2 * step, v[2])
    store(p, 3 * step, v[3])
    store(p, 4 * step, v[4])
    store(p, 5 * step, v[5])


@inline
def _pixel(line: Floats, x: int, width: int, step: int, count: int) -> Vector:
    return load_first(line, x * step, count if 0 <= x < width else 0)


@routine
def _transform_input(
    planes: Floats, plane: int, image: Floats, g: Geometry, top: int, left: int, channels: int, half: Floats
) -> None:
    w, step, x = g.width, g.channels, left - g.lead
    for c in range(0, channels, LANES):
        for i in range(6):
            y = top - g.lead + i
            line = at(image, y * w * step + c)
            n = channels - c if 0 <= y < g.height else 0
            row = (
                _pixel(line, x, w, step, n), _pixel(line, x + 1, w, step, n), _pixel(line, x + 2, w, step, n),
                _pixel(line, x + 3, w, step, n), _pixel(line, x + 4, w, step, n), _pixel(line, x + 5, w, step, n),
            )  # fmt: skip
            _store_six(at(half, 6 * i * LANES), LANES, _times_bt(row))
        for j in range(6):
            _store_six(at(planes, j * plane + c), 6 * plane, _times_bt(_load_six(at(half, j * LANES), 6 * LANES)))


@routine
def _transform_gradient(
    planes: Floats, plane: int, image: Floats, g: Geometry, top: int, x: int, filters: int, half: Floats
) -> None:
    w, step = g.out_width, g.filters
    for k in range(0, filters, LANES):
        for i in range(4):
            line = at(image, (top + i) * w * step + k)
            n = filters - k if top + i < g.out_height else 0
            row = (
                _pixel(line, x, w, step, n), _pixel(line, x + 1, w, step, n),
                _pixel(line, x + 2, w, step, n), _pixel(line, x + 3, w, step, n),
            )  # fmt: skip
            _store_six(at(half, 6 * i * LANES), LANES, _times_a(row))
        for j in range(6):
            _store_six(at(planes, j * plane + k), 6 * plane, _times_a(_load_four(at(half, j * LANES), 6 * LANES)))


@inline
def _write_output(
    image: Floats, g: Geometry, top: int, left: int, planes: Floats, plane: int, filters: int,
    bias: Floats, activation: int, half: Floats,
) -> None:  # fmt: skip
    columns = min(4, g.out_width - left)
    for k in range(0, filters, LANES):
        for j in range(6):
            column = _times_at(_load_six(at(planes, j * plane + k), 6 * plane))
            for i in range(4):
                store(half, (6 * i + j) * LANES, column[i])
        shift = load_first(bias, k, filters - k)
        for i in range(min(4, g.out_height - top)):
            row = _times_at(_load_six(at(half, 6 * i * LANES), LANES))
            line = at(image, ((top + i) * g.out_width + left) * g.filters + k)
            for j in range(4):
                if j < columns:
                    store_first(line, j * g.filters, filters - k, activated(row[j] + shift, activation))


def pack(weights: np.ndarray, buffers: Buffers) -> np.ndarray:
    """(1, K, C, 3, 3), with any strides, to (panels, runs of channels, 36, channels of the run, panel width)."""
    _, filters, channels, _, _ = weights.shape
    width = panel_width(filters)
    packed = buffers.empty((ceil_div(filters, width), 36 * channels, width))
    tasks = len(packed) * ceil_div(channels, _CHANNELS)
    _pack(tasks, packed, weights, filters, channels, *(step // 4 for step in weights.strides[1:]), scratch=_PATCH)
    return packed


@Kernel
def _pack(
    task: int, half: Floats, packed: Floats, weights: Floats, filters: int, channels: int,
    filter_step: int, channel_step: int, row_step: int, column_step: int,
) -> None:  # fmt: skip
    width = panel_width(filters)
    panel, run = divmod(task, ceil_div(channels, _CHANNELS))
    depth = min(_CHANNELS, channels - run * _CHANNELS)
    planes = at(packed, (panel * channels + run * _CHANNELS) * 36 * width)
    plane = depth * width
    for c in range(depth):
        for k in range(0, min(width, filters - panel * width), LANES):
            first = panel * width + k
            source = at(weights, first * filter_step + (run * _CHANNELS + c) * channel_step)
            for tap in range(9):
                offset = tap // 3 * row_step + tap % 3 * column_step
                store(half, (18 + tap) * LANES, load_strided(source, offset, filter_step, filters - first))
            for i in range(3):
                w = at(half, (18 + 3 * i) * LANES)
                _store_six(at(half, 6 * i * LANES), LANES, _times_g(load(w, 0), load(w, LANES), load(w, 2 * LANES)))
            for j in range(6):
                column = _times_g(load(half, j * LANES), load(half, (6 + j) * LANES), load(half, (12 + j) * LANES))
                _store_six(at(planes, j * plane + c * width + k), 6 * plane, column)


def convolve(y: np.ndarray, x: np.ndarray, packed: np.ndarray, bias: np.ndarray, activation: int, g: Geometry) -> None:
    patches, panels = _patch_count(g), len(packed)
    block = even_block(patches, _BLOCK if g.channels * g.filters > 64 * 64 else _BLOCK // 2)
    blocks = ceil_div(patches, block)
    span = panels_per_task(blocks, panels)
    if g.channels > _CHANNELS:  # the sums of every panel then wait for the next run of channels
        span = min(span, 256 // PANEL)
    held = span if g.channels > _CHANNELS else 1
    scratch = _PATCH + 36 * (_plane_size(block, _CHANNELS) + held * _plane_size(block, PANEL))
    _convolve(blocks * ceil_div(panels, span), y, x, packed, bias, activation, encode(g), block, span, scratch=scratch)


@Kernel
def _convolve(
    task: int, half: Floats, y: Floats, x: Floats, packed: Floats, bias: Floats, activation: int,
    geometry: Ints, block: int, span: int,
) -> None:  # fmt: skip
    g = decode(geometry)
    patches, width = _patch_count(g), panel_width(g.filters)
    piece, first = divmod(task, ceil_div(patches, block))
    first *= block
    count = min(block, patches - first)
    row_step = round_up(min(g.channels, _CHANNELS), LANES)
    input_plane, sum_plane = _plane_size(block, row_step), _plane_size(block, width)
    inputs = at(half, _PATCH)
    for c in range(0, g.channels, _CHANNELS):
        depth = min(_CHANNELS, g.channels - c)
        for p in range(count):
            frame, top, left = _corner(g, first + p)
            image = at(x, frame * g.height * g.width * g.channels + c)
            _transform_input(at(inputs, p * row_step), input_plane, image, g, top, left, depth, half)
        for panel in range(piece * span, min((piece + 1) * span, ceil_div(g.filters, width))):
            k = panel * width
            slot = panel - piece * span if g.channels > _CHANNELS else 0
            sums = at(inputs, 36 * (input_plane + slot * sum_plane))
            columns = min(width, g.filters - k)
            for e in range(36):
                values = at(inputs, e * input_plane)
                weights = at(packed, ((panel * g.channels + c) * 36 + e * depth) * width)
                product(at(sums, e * sum_plane), width, values, row_step, 1, weights, width, count, columns, depth, c)
            for p in range(count if c + depth == g.channels else 0):
                frame, top, left = _corner(g, first + p)
                image = at(y, frame * g.out_height * g.out_width * g.filters + k)
                _write_output(
                    image, g, top, left, at(sums, p * width), sum_plane, columns, at(bias, k), activation, half
                )


def add_filter_gradient(total: np.ndarray, xs: np.ndarray, dys: np.ndarray, g: Geometry) -> None:
    pieces = ceil_div(g.channels, _GRADIENT_SPAN) * ceil_div(g.filters, _GRADIENT_SPAN)
    planes = 2 * _plane_size(_GRADIENT_BLOCK, _GRADIENT_SPAN + LINE) + _plane_size(_GRADIENT_SPAN, _GRADIENT_SPAN)
    with gradient_parts(total, pieces, _patch_count(g) // (4 * _GRADIENT_BLOCK)) as parts:
        _filter_gradient(len(parts) * pieces, parts, xs, dys, encode(g), len(parts), scratch=_PATCH + 36 * planes)


@Kernel
def _filter_gradient(
    task: int, half: Floats, totals: Floats, xs: Frames, dys: Frames, geometry: Ints, parts: int
) -> None:
    g = decode(geometry)
    rest, c0 = divmod(task, ceil_div(g.channels, _GRADIENT_SPAN))
    part, k0 = divmod(rest, ceil_div(g.filters, _GRADIENT_SPAN))
    c0, k0 = c0 * _GRADIENT_SPAN, k0 * _GRADIENT_SPAN
    channels = min(_GRADIENT_SPAN, g.channels - c0)
    filters = min(_GRADIENT_SPAN, g.filters - k0)
    row_step, width = round_up(channels, LANES), round_up(filters, LANES)
    input_plane = _plane_size(_GRADIENT_BLOCK, row_step)
    gradient_plane = _plane_size(_GRADIENT_BLOCK, width)
    inputs, sum_plane = at(half, _PATCH), _plane_size(channels, width)
    gradients = at(inputs, 36 * input_plane)
    sums = at(gradients, 36 * gradient_plane)

    start, end = _patch_count(g) * part // parts, _patch_count(g) * (part + 1) // parts
    for first in range(start, end, _GRADIENT_BLOCK):
        count = min(_GRADIENT_BLOCK, end - first)
        for p in range(count):
            frame, top, left = _corner(g, first + p)
            _transform_input(at(inputs, p * row_step), input_plane, at(xs[frame], c0), g, top, left, channels, half)
            _transform_gradient(
                at(gradients, p * width), gradient_plane, at(dys[frame], k0), g, top, left, filters, half
            )
        for e in range(36):
            for k in range(0, filters, PANEL):
                product(
                    at(sums, e * sum_plane + k), width, at(inputs, e * input_plane), 1, row_step,
                    at(gradients, e * gradient_plane + k), width, channels, min(PANEL, filters - k), count,
                    first - start,
                )  # fmt: skip

    for k in range(0, filters, LANES):
        for c in range(channels):
            target = at(totals, ((part * g.filters + k0 + k) * g.channels + c0 + c) * 9)
            _add_taps(target, g.channels * 9, at(sums, c * width + k), sum_plane, min(LANES, filters - k), half)


@inline
def _add_taps(target: Floats, filter_step: int, planes: Floats, plane: int, filters: int, half: Floats) -> None:
    for j in range(6):
        column = _times_gt(_load_six(at(planes, j * plane), 6 * plane))
        for i in range(3):
            store(half, (6 * i + j) * LANES, column[i])
    taps = at(half, 18 * LANES)
    for i in range(3):
        row = _times_gt(_load_six(at(half, 6 * i * LANES), LANES))
        for j in range(3):
            store(taps, (3 * i + j) * LANES, row[j])
    for k in range(filters):
        for tap in range(9):
            target[k * filter_step + tap] += taps[tap * LANES + k]
