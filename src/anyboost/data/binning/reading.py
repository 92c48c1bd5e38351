"""How kernels read a table of floats: a block of one column at a time, and each value's bin.

A table holds float32 or float64 numbers, by rows or by columns. Its forms here have a field for
each type, one of which is empty, so that a kernel is compiled only once for them all.
"""

from typing import Annotated, NamedTuple

import numpy as np
from llvmlite import ir

from anyboost.data.table import Table
from anyboost.jit.extending import INT64, AsGiven, Emitter, Int64, cgutils, intrinsic
from anyboost.jit.intrinsics import (
    SINGLES,
    WORDS,
    can_permute,
    count_less,
    lowest_bit,
    pick,
    pointer,
    prefetch,
    smaller,
)
from anyboost.jit.kernel import inline
from anyboost.jit.signatures import Strided
from anyboost.utils.arrays import CACHE_LINE, Array, aligned, record_dtype

BLOCK = 256  # rows
_TILE = 8  # so many neighbouring columns of a row-major matrix are read together
_TILE_STRIDE = BLOCK + 8  # with a power of two, they would compete for one set of the cache
_FEW_EDGES = 6
_LEAST_DEPTH, _MOST_DEPTH = 4, 8  # of a search among edges


class Matrix(NamedTuple):
    """A dense table."""

    rows: int
    width: int
    singles: Array  # (rows, width), or empty
    doubles: Array  # likewise

    @classmethod
    def of(cls, matrix: Array) -> "Matrix":
        singles, doubles = _by_type(matrix)
        return cls(len(matrix), matrix.shape[1], singles.view(Strided), doubles.view(Strided))


class Csr(NamedTuple):
    """A sparse table, in compressed rows."""

    starts: Array  # (rows + 1,): where each row's entries start
    columns: Array  # (entries,)
    singles: Array  # (entries,), or empty
    doubles: Array  # likewise


def _by_type(values: Array) -> tuple[Array, Array]:
    if values.dtype == np.float32:
        return values, np.empty((0,) * values.ndim)
    return np.empty((0,) * values.ndim, np.float32), values


def forms_of(table: Table) -> tuple[Matrix | None, Csr | None]:
    """Return the table's dense form and its sparse one, of which one is None."""
    matrix = table.matrix
    if not table.is_sparse:
        return Matrix.of(matrix), None
    starts = np.ascontiguousarray(matrix.indptr, np.int64)
    return None, Csr(starts, np.ascontiguousarray(matrix.indices, np.int32), *_by_type(matrix.data))


@inline
def value_at(matrix: Csr, entry: int) -> float:
    return matrix.doubles[entry] if len(matrix.doubles) else np.float64(matrix.singles[entry])


class ColumnBlock:
    """A thread's room for `load_column` and `count_below`."""

    tile: Annotated[Array, ("f8", (_TILE, _TILE_STRIDE))]
    found: Annotated[Array, ("i4", BLOCK)]
    fine: Annotated[Array, ("f8", 2**_MOST_DEPTH)]
    coarse: Annotated[Array, ("f8", 16)]


_COLUMN_BLOCK = record_dtype(ColumnBlock)


def new_scratch(threads: int) -> Array:
    """Return a `ColumnBlock` for each thread."""
    return aligned((threads,), _COLUMN_BLOCK)


@intrinsic
def _transpose_tile(emit: Emitter, corner: AsGiven, row_bytes: Int64, out: AsGiven) -> None:
    """Copy 8 rows of 8 floats to 8 columns of a tile. `corner` and `out` are pointers."""
    builder, start = emit.builder, emit.builder.bitcast(corner, cgutils.voidptr_t)
    given = ir.VectorType(emit.context.get_value_type(emit.types[0].dtype), _TILE)
    offsets = (builder.mul(row_bytes, INT64(row)) for row in range(_TILE))
    lines = [emit.load(builder.gep(start, [offset]), given, align=4) for offset in offsets]
    # Each stage exchanges one bit of the line's number with that bit of the place in the line.
    for bit in 1, 2, 4:
        low = [_TILE + place - bit if place & bit else place for place in range(_TILE)]
        for line in (line for line in range(_TILE) if not line & bit):
            pair = lines[line], lines[line + bit]
            lines[line] = emit.shuffle(*pair, low)
            lines[line + bit] = emit.shuffle(*pair, [place + bit for place in low])
    doubles = ir.VectorType(ir.DoubleType(), _TILE)
    for number, values in enumerate(lines):
        values = values if given == doubles else builder.fpext(values, doubles)
        emit.store(values, builder.gep(out, [INT64(number * _TILE_STRIDE)]), align=8)


@inline
def _load(rows: Array, column: int, previous: int, tile: Array) -> int:
    size, width = smaller(BLOCK, len(rows)), rows.shape[1]
    if rows.strides[1] == rows.itemsize and smaller(size, width) >= _TILE:
        first = smaller(column & -_TILE, width - _TILE)
        for row in range(0, size if (column ^ previous) & -_TILE else 0, _TILE):
            at = smaller(row, size - _TILE)
            _transpose_tile(pointer(rows[at], first), rows.strides[0], pointer(tile, at))
        return column - first
    given, out = rows[:, column], tile[0]
    if rows.strides[0] == rows.itemsize:  # which vectorises
        for row in range(size):
            out[row] = pointer(given, 0)[row]
    else:
        for row in range(size):
            out[row] = given[row]
    return 0


@inline
def load_column(matrix: Matrix, first: int, column: int, previous: int, block: ColumnBlock) -> int:
    """Load a column from the row `first` on, and return which line of `block.tile` holds it.

    `previous` is the column that was last loaded for these rows, or -1. Values past the end of the
    matrix are stale.
    """
    if len(matrix.doubles):
        return _load(matrix.doubles[first:], column, previous, block.tile)
    return _load(matrix.singles[first:], column, previous, block.tile)


@inline
def _prefetch_part(rows: Array, part: int, parts: int) -> None:
    per_line, width = CACHE_LINE // rows.itemsize, rows.shape[1]
    if len(rows) and rows.strides[0] == width * rows.itemsize and parts * per_line >= width:
        count = BLOCK * width // per_line  # of cache lines
        for line in range(count * part // parts, count * (part + 1) // parts):
            prefetch(rows, line * per_line)


@inline
def prefetch_next(matrix: Matrix, first: int, part: int, parts: int) -> None:
    """Ask for one of some `parts` of the block after that from the row `first`.

    Reading down a row-major matrix defeats the CPU's own prefetcher.
    """
    _prefetch_part(matrix.singles[first + BLOCK :], part, parts)
    _prefetch_part(matrix.doubles[first + BLOCK :], part, parts)


@inline
def bisect(ordered: Array, low: int, high: int, value: float) -> int:
    """Return the first place from `low` whose entry is at least the value, or else `high`."""
    while low < high:
        middle = (low + high) >> 1
        if ordered[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@intrinsic
def _search_as_singles(
    emit: Emitter, edges: AsGiven, depth: Int64, values: AsGiven, out: AsGiven
) -> Int64:
    """Do `count_below` by binary searches, 16 at a time, of edges that stay in registers.

    The pointer `edges` is to `2**depth` of them, of which the last is infinite. All the numbers are
    rounded to float32, so a value that then equals an edge may be wrong. This returns a bit for
    each 16 values, which says whether one of them does.
    """
    builder, doubles = emit.builder, ir.VectorType(ir.DoubleType(), SINGLES)
    flags = ir.VectorType(ir.IntType(1), SINGLES)
    doubts = cgutils.alloca_once_value(builder, INT64(0))

    def rounded(start: ir.Value, offset: ir.Value) -> ir.Value:
        given = emit.load(builder.gep(start, [offset]), doubles, align=8)
        return builder.fptrunc(given, ir.VectorType(ir.FloatType(), SINGLES))

    def every_other(vectors: list[ir.Value], first: int) -> list[ir.Value]:
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        return [emit.shuffle(*pair, range(first, 2 * SINGLES, 2)) for pair in pairs]

    for levels in emit.cases(depth, range(_LEAST_DEPTH, _MOST_DEPTH + 1)):
        # Every other edge is on the lowest level of the search tree, and so on upwards.
        rest, tree = [rounded(edges, INT64(at)) for at in range(0, 2**levels, SINGLES)], []
        for _ in range(levels):
            tree.append(every_other(rest, 0))
            rest = every_other(rest, 1)
        with cgutils.for_range(builder, INT64(BLOCK // SINGLES)) as loop:
            row = builder.mul(loop.index, INT64(SINGLES))
            own, places, ties = rounded(values, row), WORDS(0), flags(0)
            for level in reversed(tree):
                edge = pick(emit, level, places)
                is_below = builder.sext(builder.fcmp_ordered("<", edge, own), WORDS)
                places = builder.sub(builder.add(places, places), is_below)
                ties = builder.or_(ties, builder.fcmp_ordered("==", edge, own))
            emit.store(places, builder.gep(out, [row]), align=4)
            has_tie = emit.call("llvm.vector.reduce.or.v16i1", flags.element, ties)
            bit = builder.shl(builder.zext(has_tie, INT64), loop.index)
            builder.store(builder.or_(builder.load(doubts), bit), doubts)
    return builder.load(doubts)


@inline
def count_below(block: ColumnBlock, values: Array, edges: Array) -> None:
    """Put in `block.found` how many of the ascending edges are less than each of `BLOCK` values."""
    out, fine, coarse = block.found, block.fine, block.coarse
    if len(edges) >= len(fine):
        for row in range(BLOCK):
            out[row] = bisect(edges, 0, len(edges), values[row])
        return
    if len(edges) <= (1 if can_permute() else _FEW_EDGES):
        for row in range(BLOCK):
            out[row] = 0
        for edge in edges:
            for row in range(BLOCK):
                out[row] += edge < values[row]
        return
    depth, doubts = _LEAST_DEPTH, (1 << BLOCK // SINGLES) - 1
    while len(edges) >> depth:
        depth += 1
    for place in range(1 << depth):
        fine[place] = np.inf
    for place in range(len(edges)):
        fine[place] = edges[place]
    if can_permute():
        doubts = _search_as_singles(pointer(fine, 0), depth, pointer(values, 0), pointer(out, 0))
    # Up to 255 edges are 16 groups of 16: one vector comparison finds the group, one the edge.
    for group in range(16 if doubts else 0):
        coarse[group] = fine[16 * group + 15] if 16 * group < 1 << depth else np.inf
    while doubts:
        start, doubts = SINGLES * lowest_bit(doubts), doubts & (doubts - 1)
        own, found = pointer(values, start), pointer(out, start)
        for row in range(SINGLES):
            first = 16 * count_less(coarse, 0, own[row]) if depth > _LEAST_DEPTH else 0
            found[row] = first + count_less(fine, first, own[row])
