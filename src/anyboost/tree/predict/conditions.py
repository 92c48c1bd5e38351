"""The outcome of every distinct split of a forest for a block of rows, as masks: a bit for a row.

The block is first binned into *byte columns*. A numeric one counts how many of up to 254 of a
column's thresholds lie below each value, with 255 for missing. A categorical one holds, bit by
bit, the outcomes of eight splits on a column.

In the kernels, `block` is (byte columns, `MASK_ROWS`), and `masks` is (masks, `VECTOR_WORDS`).
"""

from typing import NamedTuple

import numpy as np

from anyboost.data.binning import reading
from anyboost.data.binning.reading import BLOCK, ColumnBlock, Csr, Matrix, bisect
from anyboost.jit import intrinsics
from anyboost.jit.extending import VECTOR_BYTES
from anyboost.jit.intrinsics import VECTOR_WORDS, load_vector, pointer, smaller, store_vector
from anyboost.jit.kernel import Task, inline, kernel
from anyboost.tree.forest import Forest, has_bit
from anyboost.utils.arrays import Array, starts_of

MASK_ROWS = 8 * VECTOR_BYTES
MOST_LEAVES = 256  # the first so many masks are working space, for a tree's leaves
EVERY_ROW = MOST_LEAVES  # the mask that follows them
_MISSING = 255
_THRESHOLDS_IN_A_BYTE = 254
_BYTES_IN_A_LOOKUP = 4  # so many categorical byte columns come from one look-up of a code


class ByteColumns(NamedTuple):
    sources: Array  # (byte columns,): the column that each comes from, ascending
    starts: Array  # likewise: where its `thresholds` or its `outcomes` start
    sizes: Array  # likewise: how many thresholds it has; or minus the number of category codes
    # (byte columns + 1,): where its masks start, one for each split. A numeric column's masks send
    # missing values right, and one more holds the rows that are not missing.
    mask_starts: Array
    thresholds: Array  # of all the numeric byte columns, ascending in each
    outcomes: Array  # a uint32 for each code, shared by `_BYTES_IN_A_LOOKUP` byte columns
    firsts: Array  # (columns + 1,): each column's first byte column


def encode_splits(splits: Array, forest: Forest) -> tuple[ByteColumns, Array]:
    """Return splits' byte columns, and masks, (2, splits). A row in both masks goes right."""
    categorical = splits["table"] >= 0
    # Categorical splits are all distinct; numeric ones are the same if their thresholds are.
    identity = np.where(categorical, np.arange(len(splits)), splits["threshold"])
    order = np.lexsort((identity, splits["column"]))
    column, identity = splits["column"][order].astype(np.int64), identity[order]
    is_new = np.ones(len(splits), bool)
    is_new[1:] = (column[1:] != column[:-1]) | (identity[1:] != identity[:-1])
    distinct = np.empty(len(splits), np.int64)
    distinct[order] = np.cumsum(is_new) - 1
    column, thresholds = column[is_new], identity[is_new]
    rank = np.arange(len(column)) - np.searchsorted(column, column)
    place = rank % np.where(forest.levels[column] > 0, 8, _THRESHOLDS_IN_A_BYTE)
    firsts = np.flatnonzero(place == 0)
    sources, counts = column[firsts], np.diff(firsts, append=len(column))
    codes = np.where(forest.levels[sources] > 0, forest.levels[sources] + 1, 0)
    outcome_ends = np.cumsum(codes * (rank[firsts] % (8 * _BYTES_IN_A_LOOKUP) == 0))
    columns = ByteColumns(
        sources,
        np.where(codes > 0, outcome_ends - codes, firsts),
        np.where(codes > 0, -codes, counts),
        EVERY_ROW + 1 + starts_of(counts + (codes == 0)),
        thresholds,
        np.zeros(outcome_ends.max(initial=0), np.uint32),
        np.searchsorted(sources, np.arange(len(forest.levels) + 1)),
    )
    byte = (np.cumsum(place == 0) - 1)[distinct]
    if categorical.any():
        bits = rank[distinct] % (8 * _BYTES_IN_A_LOOKUP)
        _set_outcomes(splits, byte, bits, forest.tables, columns)()
    drops_missing = ~categorical & (splits["missing_left"] != 0)
    allowed = np.where(drops_missing, columns.mask_starts[byte + 1] - 1, EVERY_ROW)
    return columns, np.stack([columns.mask_starts[byte] + place[distinct], allowed])


@kernel
def _set_outcomes(
    task: Task, splits: Array, columns: Array, bits: Array, tables: Array, out: ByteColumns
) -> None:
    """Fill in `out.outcomes` from a forest's `tables`. Each split has a byte column and a bit."""
    for place in range(len(splits)):
        if splits[place].table >= 0:
            column, bitset = columns[place], tables[splits[place].table :]
            outcomes = out.outcomes[out.starts[column] :]
            for code in range(-out.sizes[column]):
                outcomes[code] |= has_bit(bitset, code) << bits[place]


@inline
def bin_dense(
    columns: ByteColumns, matrix: Matrix, start: int, scratch: ColumnBlock, block: Array
) -> None:
    """Bin as many rows as `block` holds, from `start` on."""
    values, found = scratch.tile[0], scratch.found
    for first in range(start, smaller(matrix.rows, start + MASK_ROWS), BLOCK):
        size, source = smaller(BLOCK, matrix.rows - first), -1
        for column in range(len(columns.sources)):
            reading.prefetch_next(matrix, first, column, len(columns.sources))
            previous, source, count = source, columns.sources[column], columns.sizes[column]
            number, out = column - columns.firsts[source], pointer(block[column], first - start)
            if number == 0:
                values = scratch.tile[reading.load_column(matrix, first, source, previous, scratch)]
            if count > 0:
                edges = columns.thresholds[columns.starts[column] :][:count]
                reading.count_below(scratch, values, edges)
                for row in range(BLOCK):
                    out[row] = found[row] if values[row] == values[row] else _MISSING
                continue
            for row in range(size if number == 0 else 0):
                found[row] = np.int64(values[row] if values[row] >= 0 else -count - 1.0)
            # The codes are now in `found`, which leaves `values` free to hold their outcomes.
            outcomes = pointer(columns.outcomes, columns.starts[column])
            looked_up, part = values.view(np.uint32), number % _BYTES_IN_A_LOOKUP
            for row in range(size if part == 0 else 0):
                looked_up[row] = outcomes[found[row]]
            for row in range(BLOCK):
                out[row] = np.uint32(looked_up[row] >> np.uint32(8 * part))


@inline
def _byte_of(columns: ByteColumns, column: int, value: float) -> int:
    first = columns.starts[column]
    if value != value:
        return _MISSING
    return bisect(columns.thresholds, first, first + columns.sizes[column], value) - first


@inline
def bin_sparse(columns: ByteColumns, matrix: Csr, first: int, size: int, block: Array) -> None:
    for column in range(len(columns.sources)):
        zeros = intrinsics.broadcast_byte(_byte_of(columns, column, 0.0))
        for row in range(0, MASK_ROWS, VECTOR_BYTES):
            store_vector(block[column], row, zeros)
    for row in range(size):
        for entry in range(matrix.starts[first + row], matrix.starts[first + row + 1]):
            source = matrix.columns[entry]
            for column in range(columns.firsts[source], columns.firsts[source + 1]):
                block[column, row] = _byte_of(columns, column, reading.value_at(matrix, entry))


@inline
def _mark(column: Array, bits: int, flip: int, masks: Array, mask: int) -> None:
    """Make a mask of the rows whose byte has these bits; with a `flip` of -1, of the others."""
    out = pointer(masks, mask * VECTOR_WORDS)
    for word in range(VECTOR_WORDS):
        out[word] = intrinsics.where_set(load_vector(column, word * VECTOR_BYTES), bits) ^ flip


@inline
def _mark_greater(column: Array, count: int, masks: Array, first: int) -> None:
    """For each t below `count`, make mask `first + t` of the rows whose byte is greater than t.

    The masks for the lowest b bits give those for one more, at an operation or two each.
    """
    bits, size = 0, 1
    while size <= count:
        _mark(column, size, 0, masks, bits)
        bits, size = bits + 1, 2 * size
    store_vector(masks, first * VECTOR_WORDS, intrinsics.broadcast_byte(0))
    for bit in range(bits):
        has_bit, size = load_vector(masks, bit * VECTOR_WORDS), 1 << bit
        for mask in range(first, first + size):
            greater = load_vector(masks, mask * VECTOR_WORDS)
            store_vector(masks, mask * VECTOR_WORDS, greater | has_bit)
            if mask + size < first + count:
                store_vector(masks, (mask + size) * VECTOR_WORDS, greater & has_bit)


@inline
def make_masks(columns: ByteColumns, block: Array, masks: Array) -> None:
    store_vector(masks, EVERY_ROW * VECTOR_WORDS, intrinsics.broadcast_byte(255))
    for column in range(len(columns.sources)):
        first, stop = columns.mask_starts[column], columns.mask_starts[column + 1]
        if columns.sizes[column] > 0:
            _mark_greater(block[column], columns.sizes[column], masks, first)
            _mark(block[column], _MISSING, -1, masks, stop - 1)
        else:
            for bit in range(stop - first):
                _mark(block[column], 1 << bit, 0, masks, first + bit)
