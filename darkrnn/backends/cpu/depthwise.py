"""Convolution with one filter per channel, a vector of channels at a time."""

from __future__ import annotations

import numpy as np

from darkrnn.backends.cpu.buffers import Buffers
from darkrnn.backends.cpu.compiler import inline
from darkrnn.backends.cpu.functions import LINEAR, RELIE, activated, slope_below_zero
from darkrnn.backends.cpu.geometry import decode, encode
from darkrnn.backends.cpu.pool import Kernel
from darkrnn.backends.cpu.product import ceil_div, round_up
from darkrnn.backends.cpu.simd import (
    LANES,
    Floats,
    Frames,
    Ints,
    Vector,
    at,
    load,
    load_first,
    splat,
    store,
    store_first,
    where,
)
from darkrnn.backends.cpu.windows import padded_lines
from darkrnn.backends.operands import Geometry
from darkrnn.backends.threads import thread_count

_ABREAST = 5  # pixels that share each load of a weight
_CACHED_FLOATS = 32 * 1024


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
    line = _band_pixels(g) * round_up(g.channels, LANES)
    lines = max(min(_CACHED_FLOATS // (line * g.stride_y), ceil_div(g.frames * g.out_height, thread_count())), 1)
    lines = ceil_div(g.out_height, ceil_div(g.out_height, lines))
    band = ((lines - 1) * g.stride_y + (g.size - 1) * g.dilation + 1) * line + (abs(g.lead) + 1) * round_up(
        g.channels, LANES
    )
    _convolve(g.frames * ceil_div(g.out_height, lines), y, x, packed, bias, activation, encode(g), lines, scratch=band)


@inline
def _band_pixels(g: Geometry) -> int:
    return (round_up(g.out_width, _ABREAST) - 1) * g.stride_x + (g.size - 1) * g.dilation + 1


@inline
def _filter_line(
    line: Floats, band: Floats, packed: Floats, bias: Floats, slope: Vector, g: Geometry, pixels: int,
    size: int, stride: int, dilation: int,
) -> None:  # fmt: skip
    padded = round_up(g.channels, LANES)
    step = stride * padded
    for c in range(0, g.channels, LANES):
        n, shift = g.channels - c, load_first(bias, c, g.channels - c)
        for column in range(0, g.out_width, _ABREAST):
            s0 = s1 = s2 = s3 = s4 = shift
            for i in range(size):
                for j in range(size):
                    weight = load(packed, (i * size + j) * padded + c)
                    source = at(band, i * dilation * pixels * padded + column * step + c)
                    s0 += weight * load(source, j * dilation * padded)
                    s1 += weight * load(source, (j * dilation + stride) * padded)
                    s2 += weight * load(source, (j * dilation + 2 * stride) * padded)
                    s3 += weight * load(source, (j * dilation + 3 * stride) * padded)
                    s4 += weight * load(source, (j * dilation + 4 * stride) * padded)
            target, left = at(line, column * g.channels + c), g.out_width - column
            _store_bent(target, 0, n, s0, slope)
            _store_bent(target, g.channels, n if left > 1 else 0, s1, slope)
            _store_bent(target, 2 * g.channels, n if left > 2 else 0, s2, slope)
            _store_bent(target, 3 * g.channels, n if left > 3 else 0, s3, slope)
            _store_bent(target, 4 * g.channels, n if left > 4 else 0, s4, slope)


@inline
def _store_bent(target: Floats, offset: int, count: int, value: Vector, slope: Vector) -> None:
    bent = value * slope
    store_first(target, offset, count, where(value > bent, value, bent))


@Kernel
def _convolve(
    task: int, band: Floats, y: Floats, x: Floats, packed: Floats, bias: Floats, activation: int,
    geometry: Ints, lines: int,
) -> None:  # fmt: skip
    g = decode(geometry)
    frame, top = divmod(task, ceil_div(g.out_height, lines))
    top *= lines
    count = min(lines, g.out_height - top)
    pixels = _band_pixels(g)
    padded = round_up(g.channels, LANES)
    image = at(x, frame * g.height * g.width * g.channels)
    reach = (g.size - 1) * g.dilation + 1
    padded_lines(band, image, g, top * g.stride_y - g.lead, (count - 1) * g.stride_y + reach, pixels, padded)
    slope = splat(slope_below_zero(activation if activation <= RELIE else LINEAR))
    for row in range(count):
        line = at(y, (frame * g.out_height + top + row) * g.out_width * g.channels)
        source = at(band, row * g.stride_y * pixels * padded)
        if g.size == 3 and g.stride_x == g.dilation == 1:  # with these known, the taps unroll and share their loads
            _filter_line(line, source, packed, bias, slope, g, pixels, 3, 1, 1)
        else:
            _filter_line(line, source, packed, bias, slope, g, pixels, g.size, g.stride_x, g.dilation)
        for i in range(0, g.out_width * g.channels if activation > RELIE else 0, LANES):
            n = g.out_width * g.channels - i
            store_first(line, i, n, activated(load_first(line, i, n), activation))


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


def add_filter_gradient(total: np.ndarray, xs: np.ndarray, dys: np.ndarray, g: Geometry, buffers: Buffers) -> None:
    by_frame = np.zeros((g.frames, g.size**2, round_up(g.channels, LANES)), np.float32)
    _filter_gradient(g.frames, by_frame, xs, dys, encode(g))
    total += by_frame.sum(axis=0)[:, : g.channels].T.reshape(total.shape)


@Kernel
def _filter_gradient(frame: int, scratch: Floats, by_frame: Floats, xs: Frames, dys: Frames, geometry: Ints) -> None:
    g = decode(geometry)
    padded = round_up(g.channels, LANES)
    for row in range(g.out_height):
        top = row * g.stride_y - g.lead
        gradients = at(dys[frame], row * g.out_width * g.channels)
        rows = _inside(top, g.height, g)
        for i in range(rows[0], rows[1]):
            for j in range(g.size):
                left = j * g.dilation - g.lead
                start = max(0, ceil_div(-left, g.stride_x))
                end = min(g.out_width, ceil_div(g.width - left, g.stride_x))
                line = at(xs[frame], ((top + i * g.dilation) * g.width + left) * g.channels)
                target = at(by_frame, ((frame * g.size + i) * g.size + j) * padded)
                for c in range(0, g.channels, LANES):
                    n, total = g.channels - c, splat(0.0)
                    for column in range(start, end):
                        seen = load_first(line, column * g.stride_x * g.channels + c, n)
                        total += seen * load_first(gradients, column * g.channels + c, n)
                    store(target, c, load(target, c) + total)
