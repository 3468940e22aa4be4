"""The matrix product under every dense convolution: a tile of sums that stays in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from darkrnn.backends.cpu.compiler import inline, shared
from darkrnn.backends.cpu.emitting import Cursor, add_product, hinged, opaque
from darkrnn.backends.cpu.functions import slope_below_zero
from darkrnn.backends.cpu.simd import (
    LANES,
    REGISTERS,
    VECTOR,
    Floats,
    at,
    broadcast,
    emit_prefetch,
    prefetch,
    vector_pointer,
)

TILE_ROWS = 6
_TILE_VECTORS = REGISTERS // 8
PANEL = LANES * _TILE_VECTORS  # the widest right-hand side of one product
LINE = 16  # floats in a cache line
DEEPEST = max(8192 // PANEL, 160)  # rows of a panel at one time, which about fill the first-level cache
_FETCHED = min(PANEL // 2, LINE)  # floats fetched ahead in each step; any faster and they crowd out the tile's loads


class _Operands(NamedTuple):
    """Of a column of tiles; `general_product` explains them."""

    tiles: int
    c: Floats
    c_row: int
    a: Floats
    a_row: int
    a_step: int
    runs: int
    a_jump: int
    a_later: Floats
    b: Floats
    b_step: int
    depth: int
    upcoming: Floats  # fetched meanwhile
    upcoming_end: Floats
    add: bool
    finish: bool
    bias: Floats
    slope: float


@inline
def ceil_div(count: int, size: int) -> int:
    return (count + size - 1) // size


@inline
def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


@inline
def panel_width(columns: int) -> int:
    return min(PANEL, round_up(columns, LANES))


@inline
def fetch(start: Floats, count: int) -> None:
    for i in range(0, count, LINE):
        prefetch(start, i)


def _emit_sums(builder: Any, rows: int, vectors: int, o: _Operands, a: Any, upcoming: Sequence[Any]) -> list[list[Any]]:
    index = o.depth.type
    sums = [[cgutils.alloca_once_value(builder, VECTOR(None)) for _ in range(vectors)] for _ in range(rows)]
    runs, b, ahead, a_ahead = (Cursor(builder, start) for start in (a, o.b, *upcoming))

    def accumulate(thirds: list[Cursor]) -> None:
        b_row, columns = b.take(o.b_step), [cursor.take(o.a_step) for cursor in thirds]
        weights = [builder.load(vector_pointer(builder, b_row, index(v * LANES)), align=4) for v in range(vectors)]
        for r, totals in enumerate(sums):
            value = builder.load(builder.gep(columns[r // 3], [builder.mul(o.a_row, index(r % 3))]))
            for total, weight in zip(totals, weights):
                add_product(builder, total, broadcast(builder, value), weight)

    with cgutils.for_range(builder, o.runs):
        run = runs.take(o.a_jump)
        thirds = [Cursor(builder, builder.gep(run, [builder.mul(o.a_row, index(r))])) for r in range(0, rows, 3)]
        with cgutils.for_range(builder, builder.lshr(o.depth, index(1))):
            fetched = ahead.take(index(2 * _FETCHED))
            for line in range(0, 2 * _FETCHED, LINE):
                emit_prefetch(builder, builder.gep(fetched, [index(line)]), 0, 2)
            accumulate(thirds)
            emit_prefetch(builder, a_ahead.take(index(2 * rows)), 0, 2)
            accumulate(thirds)
        with builder.if_then(builder.trunc(o.depth, cgutils.bool_t)):
            accumulate(thirds)
    return sums


def _emit_tiles(builder: Any, rows: int, vectors: int, o: _Operands) -> None:
    index = o.depth.type
    c, a, a_later, upcoming = (Cursor(builder, start) for start in (o.c, o.a, o.a_later, o.upcoming))

    def cells(corner: Any, sums: list[list[Any]]) -> Iterator[tuple[Any, Any]]:
        row = Cursor(builder, opaque(builder, corner))
        for totals in sums:
            start = row.take(o.c_row)
            yield from ((vector_pointer(builder, start, index(v * LANES)), total) for v, total in enumerate(totals))

    with cgutils.for_range(builder, o.tiles):
        corner = c.take(builder.mul(o.c_row, index(rows)))
        row = Cursor(builder, corner)
        for _ in range(rows):
            emit_prefetch(builder, row.take(o.c_row), 1, 3)
        ahead = upcoming.take(builder.mul(o.depth, index(_FETCHED)))
        ahead = builder.select(builder.icmp_unsigned("<", ahead, o.upcoming_end), ahead, o.b)
        ahead = ahead, a_later.take(builder.mul(builder.mul(o.depth, o.runs), index(rows)))
        sums = _emit_sums(builder, rows, vectors, o, a.take(builder.mul(o.a_row, index(rows))), ahead)
        with builder.if_then(o.add):
            for output, total in cells(corner, sums):
                builder.store(builder.fadd(builder.load(total), builder.load(output, align=4)), total)
        with builder.if_then(o.finish):
            for totals in sums:
                for v, total in enumerate(totals):
                    bias = builder.load(vector_pointer(builder, o.bias, index(v * LANES)), align=4)
                    builder.store(hinged(builder, builder.fadd(builder.load(total), bias), o.slope), total)
        for output, total in cells(corner, sums):
            builder.store(builder.load(total), output, align=4)


@intrinsic
def _tiles(_: Any, rows: Any, vectors: Any, operands: Any) -> Any:
    """Runs tiles of this size, one below another: 1, 2, 4, 5 or TILE_ROWS rows."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked, index = _Operands(*cgutils.unpack_tuple(builder, values[2])), values[0].type
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(values[0], index(8)), values[1]), done)
        for row_count in (TILE_ROWS, 5, 4, 2, 1):
            for vector_count in range(1, _TILE_VECTORS + 1):
                block = builder.append_basic_block()
                switch.add_case(index(row_count * 8 + vector_count), block)
                builder.position_at_end(block)
                _emit_tiles(builder, row_count, vector_count, unpacked)
                builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    return types.void(types.intp, types.intp, operands), emit


@inline
def _next_tiles(left: int) -> tuple[int, int]:
    """Height and number. 5 and 6 rows where they come out even, since a lower tile has too few sums to be fast."""
    lacking = -left % TILE_ROWS
    if lacking and left >= 5 * lacking:
        return 5, lacking
    if left >= TILE_ROWS and left != 8:
        return TILE_ROWS, 1 if lacking else left // TILE_ROWS
    return 4 if left >= 4 else 2 if left >= 2 else 1, 1


@shared
def general_product(
    c: Floats, c_row: int, a: Floats, a_row: int, a_step: int, runs: int, a_jump: int, a_later: Floats,
    b: Floats, b_step: int, rows: int, columns: int, depth: int, add: int, bias: Floats, hinge: int,
) -> None:  # fmt: skip
    """`product`, where a row of a is `runs` stretches of `depth`, `a_jump` apart.

    As many values as a has are fetched meanwhile, from `a_later` on.
    Unless `hinge` is negative, the bias and that activation are applied before the sums leave their registers.
    """
    vectors, slope = ceil_div(columns, LANES), np.float32(slope_below_zero(hinge))
    together = runs if runs * depth <= DEEPEST else 1
    piece = depth if depth <= DEEPEST else ceil_div(depth, ceil_div(depth, DEEPEST))
    run = start = 0
    while run < runs:  # a range with a variable step would cost a division
        while start < depth:
            count, row = min(piece, depth - start), 0
            panel, size = at(b, (run * depth + start) * b_step), together * count * b_step
            upcoming = at(panel, size)
            adding = add != 0 or run + start > 0
            finish = hinge >= 0 and run + together == runs and start + count == depth
            while row < rows:
                height, tiles = _next_tiles(rows - row)
                later = at(a_later, (run * depth + start) * rows + row * together * count)
                operands = _Operands(
                    tiles, at(c, row * c_row), c_row, at(a, row * a_row + run * a_jump + start * a_step), a_row, a_step,
                    together, a_jump, later, panel, b_step, count, upcoming, at(panel, 2 * size),
                    adding, finish, bias, slope,
                )  # fmt: skip
                _tiles(height, vectors, operands)
                row += height * tiles
                upcoming = at(upcoming, tiles * count * _FETCHED)
            start += piece
        run, start = run + together, 0


@inline
def product(
    c: Floats, c_row: int, a: Floats, a_row: int, a_step: int, b: Floats, b_step: int,
    rows: int, columns: int, depth: int, add: int, a_lead: int = 0,
) -> None:  # fmt: skip
    """c[rows, columns] (+)= a[rows, depth] @ b[depth, columns], for up to PANEL columns.

    The rows of b and c must have room for whole vectors. Swap a's strides to use its transpose.
    What follows b in memory is fetched meanwhile, since packed weights lie in their order of use.
    So are as many values as a has, from `a_lead` after its start.
    """
    general_product(c, c_row, a, a_row, a_step, 1, 0, at(a, a_lead), b, b_step, rows, columns, depth, add, b, -1)
