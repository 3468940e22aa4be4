"""The matrix product under every dense convolution: a tile of sums that stays in registers."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from darkrnn.backends.cpu.compiler import inline, shared
from darkrnn.backends.cpu.simd import (
    FLOATS,
    INT32,
    LANES,
    REGISTERS,
    VECTOR,
    Floats,
    at,
    broadcast,
    call_llvm,
    vector_pointer,
)

TILE_ROWS = 6
_TILE_VECTORS = REGISTERS // 8
PANEL = LANES * _TILE_VECTORS  # the widest right-hand side of one product
LINE = 16  # floats in a cache line
_DEPTH = 128  # rows of a panel that stay in the first-level cache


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
    c, c_row, a, a_row, a_step, b, b_step, depth, add, upcoming = values
    index = depth.type
    outputs = [
        [
            vector_pointer(builder, c, builder.add(builder.mul(c_row, index(r)), index(v * LANES)))
            for v in range(vectors)
        ]
        for r in range(rows)
    ]
    sums = [[cgutils.alloca_once_value(builder, VECTOR(None)) for _ in row] for row in outputs]
    pairs = [pair for row, totals in zip(outputs, sums) for pair in zip(row, totals)]
    with cgutils.for_range(builder, depth) as loop:
        line = builder.bitcast(builder.gep(upcoming, [builder.mul(loop.index, index(LINE))]), cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), line, INT32(0), INT32(2), INT32(1))
        b_row = builder.gep(b, [builder.mul(loop.index, b_step)])
        a_column = builder.gep(a, [builder.mul(loop.index, a_step)])
        weights = [builder.load(vector_pointer(builder, b_row, index(v * LANES)), align=4) for v in range(vectors)]
        for r, totals in enumerate(sums):
            value = broadcast(builder, builder.load(builder.gep(a_column, [builder.mul(a_row, index(r))])))
            for total, weight in zip(totals, weights):
                name = f"llvm.fmuladd.v{LANES}f32"
                builder.store(call_llvm(builder, name, VECTOR, value, weight, builder.load(total)), total)
    with builder.if_then(add):
        for output, total in pairs:
            builder.store(builder.fadd(builder.load(total), builder.load(output, align=4)), total)
    for output, total in pairs:
        builder.store(builder.load(total), output, align=4)


@intrinsic
def _tile(_: Any, rows: Any, vectors: Any, operands: Any) -> Any:
    """Runs the tile of this size: 1, 2, 4 or TILE_ROWS rows."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked, index = cgutils.unpack_tuple(builder, values[2]), values[0].type
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(values[0], index(8)), values[1]), done)
        for row_count in (TILE_ROWS, 4, 2, 1):
            for vector_count in range(1, _TILE_VECTORS + 1):
                block = builder.append_basic_block()
                switch.add_case(index(row_count * 8 + vector_count), block)
                builder.position_at_end(block)
                _emit_tile(builder, row_count, vector_count, unpacked)
                builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    i = types.intp
    return types.void(i, i, types.Tuple([FLOATS, i, FLOATS, i, i, FLOATS, i, i, types.boolean, FLOATS])), emit


@shared
def product(
    c: Floats, c_row: int, a: Floats, a_row: int, a_step: int, b: Floats, b_step: int,
    rows: int, columns: int, depth: int, add: int,
) -> None:  # fmt: skip
    """c[rows, columns] (+)= a[rows, depth] @ b[depth, columns], for up to PANEL columns.

    The rows of b and c must have room for whole vectors. Swap a's strides to use its transpose.
    What follows b in memory is fetched meanwhile, since packed weights lie in their order of use.
    """
    vectors = ceil_div(columns, LANES)
    pieces = ceil_div(depth, _DEPTH + _DEPTH // 4)
    piece = ceil_div(depth, pieces)
    for start in range(0, depth, piece):
        count, row, fetched = min(piece, depth - start), 0, 0
        panel, adding = at(b, start * b_step), add != 0 or start > 0
        while row < rows:
            left = rows - row
            height = TILE_ROWS if left >= TILE_ROWS and left != 8 else 4 if left >= 4 else 2 if left >= 2 else 1
            upcoming = at(panel, count * b_step + fetched) if fetched < count * b_step else panel
            sums, values = at(c, row * c_row), at(a, row * a_row + start * a_step)
            _tile(height, vectors, (sums, c_row, values, a_row, a_step, panel, b_step, count, adding, upcoming))
            row += height
            fetched += count * LINE
