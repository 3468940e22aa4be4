"""The matrix product under every dense convolution: a tile of sums that stays in registers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from darkrnn.backends.cpu.compiler import inline, shared
from darkrnn.backends.cpu.functions import slope_below_zero
from darkrnn.backends.cpu.simd import (
    FLOATS,
    LANES,
    REGISTERS,
    VECTOR,
    Floats,
    at,
    broadcast,
    call_llvm,
    emit_prefetch,
    vector_pointer,
)

TILE_ROWS = 6
_TILE_VECTORS = REGISTERS // 8
PANEL = LANES * _TILE_VECTORS  # the widest right-hand side of one product
LINE = 16  # floats in a cache line
DEEPEST = max(4800 // PANEL, 160)  # rows of a panel that stay in the first-level cache
_FETCHED = min(
    PANEL // 2, LINE
)  # floats fetched ahead in each step of a tile; any faster and they crowd out its own loads


@inline
def ceil_div(count: int, size: int) -> int:
    return (count + size - 1) // size


@inline
def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


@inline
def panel_width(columns: int) -> int:
    return min(PANEL, round_up(columns, LANES))


def _emit_tile(builder: Any, rows: int, vectors: int, values: Any) -> None:
    c, c_row, a, a_row, a_step, runs, a_jump, b, b_step, depth, add, upcoming, finish, bias, slope = values
    index = depth.type
    starts = [builder.gep(c, [builder.mul(c_row, index(r))]) for r in range(rows)]
    for start in starts:
        emit_prefetch(builder, start, 1, 3)
    sums = [[cgutils.alloca_once_value(builder, VECTOR(None)) for _ in range(vectors)] for _ in starts]

    def accumulate(a: Any, b: Any, k: Any) -> None:
        a_column = builder.gep(a, [builder.mul(k, a_step)])
        b_row = builder.gep(b, [builder.mul(k, b_step)])
        weights = [builder.load(vector_pointer(builder, b_row, index(v * LANES)), align=4) for v in range(vectors)]
        for r, totals in enumerate(sums):
            value = broadcast(builder, builder.load(builder.gep(a_column, [builder.mul(a_row, index(r))])))
            for total, weight in zip(totals, weights):
                name = f"llvm.fmuladd.v{LANES}f32"
                builder.store(call_llvm(builder, name, VECTOR, value, weight, builder.load(total)), total)

    with cgutils.for_range(builder, runs) as run:
        a_run = builder.gep(a, [builder.mul(run.index, a_jump)])
        b_run = builder.gep(b, [builder.mul(builder.mul(run.index, depth), b_step)])
        pairs = builder.lshr(depth, index(1))
        with cgutils.for_range(builder, pairs) as pair:
            ahead = builder.gep(upcoming, [builder.mul(pair.index, index(2 * _FETCHED))])
            for line in range(0, 2 * _FETCHED, LINE):
                emit_prefetch(builder, builder.gep(ahead, [index(line)]), 0, 2)
            for half in (0, 1):
                accumulate(a_run, b_run, builder.add(builder.shl(pair.index, index(1)), index(half)))
        with builder.if_then(builder.trunc(depth, cgutils.bool_t)):
            accumulate(a_run, b_run, builder.sub(depth, index(1)))
    cells = [
        (vector_pointer(builder, start, index(v * LANES)), total, v)
        for start, totals in zip(starts, sums)
        for v, total in enumerate(totals)
    ]
    with builder.if_then(add):
        for output, total, _ in cells:
            builder.store(builder.fadd(builder.load(total), builder.load(output, align=4)), total)
    with builder.if_then(finish):
        for _, total, v in cells:
            value = builder.fadd(
                builder.load(total), builder.load(vector_pointer(builder, bias, index(v * LANES)), align=4)
            )
            bent = builder.fmul(value, broadcast(builder, slope))
            builder.store(builder.select(builder.fcmp_ordered(">", value, bent), value, bent), total)  # a maximum
    for output, total, _ in cells:
        builder.store(builder.load(total), output, align=4)


@intrinsic
def _tile(_: Any, rows: Any, vectors: Any, operands: Any) -> Any:
    """Runs the tile of this size: 1, 2, 4, 5 or TILE_ROWS rows."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked, index = cgutils.unpack_tuple(builder, values[2]), values[0].type
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(values[0], index(8)), values[1]), done)
        for row_count in (TILE_ROWS, 5, 4, 2, 1):
            for vector_count in range(1, _TILE_VECTORS + 1):
                block = builder.append_basic_block()
                switch.add_case(index(row_count * 8 + vector_count), block)
                builder.position_at_end(block)
                _emit_tile(builder, row_count, vector_count, unpacked)
                builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    i, flag = types.intp, types.boolean
    kinds = [FLOATS, i, FLOATS, i, i, i, i, FLOATS, i, i, flag, FLOATS, flag, FLOATS, types.float32]
    return types.void(i, i, types.Tuple(kinds)), emit


@inline
def _next_height(left: int) -> int:
    """Tiles of 5 and 6 rows where they come out even, since a lower one has too few sums to keep the core busy."""
    lacking = -left % TILE_ROWS
    if lacking and left >= 5 * lacking:
        return 5
    return TILE_ROWS if left >= TILE_ROWS and left != 8 else 4 if left >= 4 else 2 if left >= 2 else 1


@shared
def general_product(
    c: Floats, c_row: int, a: Floats, a_row: int, a_step: int, runs: int, a_jump: int, b: Floats, b_step: int,
    rows: int, columns: int, depth: int, add: int, bias: Floats, hinge: int,
) -> None:  # fmt: skip
    """`product`, where a row of a is `runs` stretches of `depth`, `a_jump` apart.

    Unless `hinge` is negative, the bias and that activation are applied before the sums leave their registers.
    """
    vectors, slope = ceil_div(columns, LANES), np.float32(slope_below_zero(hinge))
    together = runs if runs * depth <= DEEPEST else 1
    piece = depth if depth <= DEEPEST else ceil_div(depth, ceil_div(depth, DEEPEST))
    run = start = 0
    while run < runs:  # a range with a variable step would cost a division
        while start < depth:
            count, row, fetched = min(piece, depth - start), 0, 0
            panel = at(b, (run * depth + start) * b_step)
            adding = add != 0 or run + start > 0
            finish = hinge >= 0 and run + together == runs and start + count == depth
            size = together * count * b_step
            while row < rows:
                height = _next_height(rows - row)
                upcoming = at(panel, size + fetched) if fetched < size else panel
                sums = at(c, row * c_row)
                values = at(a, row * a_row + run * a_jump + start * a_step)
                operands = sums, c_row, values, a_row, a_step, together, a_jump, panel, b_step, count
                _tile(height, vectors, operands + (adding, upcoming, finish, bias, slope))  # noqa: RUF005 (Numba)
                row += height
                fetched += count * _FETCHED
            start += piece
        run, start = run + together, 0


@inline
def product(
    c: Floats, c_row: int, a: Floats, a_row: int, a_step: int, b: Floats, b_step: int,
    rows: int, columns: int, depth: int, add: int,
) -> None:  # fmt: skip
    """c[rows, columns] (+)= a[rows, depth] @ b[depth, columns], for up to PANEL columns.

    The rows of b and c must have room for whole vectors. Swap a's strides to use its transpose.
    What follows b in memory is fetched meanwhile, since packed weights lie in their order of use.
    """
    general_product(c, c_row, a, a_row, a_step, 1, 0, b, b_step, rows, columns, depth, add, b, -1)
