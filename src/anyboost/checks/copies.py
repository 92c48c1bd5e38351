"""Finding rows that are copies of each other, as oversampling or a careless join leaves them.

Copies must stay on one side of every split, or a model is scored on rows that it has seen. Rows
also repeat by chance, where columns have few values. Those are left alone: new rows will repeat
them too, so what is learned from one does hold for the others.
"""

import itertools
from dataclasses import replace

import numpy as np

from anyboost.data.schema import Schema
from anyboost.data.schema.levels import LEAST_UNSEEN_ROWS
from anyboost.data.table import Copies, Dataset, Table
from anyboost.parallel.context import ParallelContext
from anyboost.utils.arrays import Array

_LEAST_DISTINCT = 30  # rows; fewer are the cells of a small design
_LEAST_SPARSENESS = 1.8  # of the distinct rows, among all the pairings of their two halves
_MOST_DISAGREEMENT = 0.25  # of the targets of equal rows, as a share of that of any two rows
_LEAST_RECURRENCE, _LEAST_DIFFERING = 0.1, 0.08  # from which repeats are taken to be natural
_CELLS_AT_ONCE = 1 << 16


def with_copies(data: Dataset) -> Dataset:
    """Return the dataset, with `copies` if its repeated rows are more than chance would give."""
    parallel, rows = data.parallel, data.total_rows
    even, odd = hash_halves(data.table)
    features = even + odd
    same_features = _count_equal(features, parallel)
    if not parallel.count(np.count_nonzero(same_features > 1)):
        return data

    def distinct(counts: Array) -> float:
        return float(parallel.sum(1 / counts))

    pairings = distinct(_count_equal(even, parallel)) * distinct(_count_equal(odd, parallel))
    if data.table.texts and len(data.table.levels) == 1:  # free text seldom repeats by chance
        pairings = np.inf
    if not _LEAST_DISTINCT <= distinct(same_features) <= pairings / _LEAST_SPARSENESS:
        return data

    y = data.y_by_target.T
    targets = _hash_cells(y, ~np.arange(y.shape[1])).sum(axis=1)
    whole = features + targets
    same_whole, same_target = _count_equal(whole, parallel), _count_equal(targets, parallel)
    disagreement = (same_features - same_whole) / np.maximum(same_features - 1, 1)
    by_chance = (same_features > 1) * (rows - same_target) / (rows - 1)
    if parallel.sum(disagreement) >= _MOST_DISAGREEMENT * parallel.sum(by_chance):
        return data
    keys, is_copy = data.keys, same_whole > 1
    recurrence = _recurrence(data, is_copy)
    # Copying never gives equal rows different targets, so where many have them, rows coincide.
    repeated = (same_features > 1) / same_features
    differing = parallel.sum(repeated * (same_features > same_whole)) / parallel.sum(repeated)
    if recurrence >= _LEAST_RECURRENCE and differing >= _LEAST_DIFFERING:
        return data
    if data.group_keys is not None:
        keys, (whole, is_copy) = data.group_keys, _hash_groups(whole, data.group_keys, parallel)
    keys = np.where(is_copy, (whole >> np.uint64(32)).astype(np.uint32), keys)
    return replace(data, copies=Copies(keys, same_whole, recurrence))


def _recurrence(data: Dataset, is_copy: Array) -> float:
    """Estimate the chance that a new row repeats one of these, if their copies are natural.

    That is the share of rows with a copy (Good and Turing). Oversampling shows as copies that
    favour some targets, and a join as copies of nearly every row, so neither counts.
    """
    target, parallel = data.y_by_target[0], data.parallel
    strata = np.zeros(len(data), np.uint16)
    for level in 0.25, 0.5, 0.75:
        strata += target > parallel.quantiles(target, level)[0]
    copied, rows = parallel.sum(np.array([is_copy, np.ones(len(data))]), strata, 4)
    shares = copied[rows > 0] / rows[rows > 0]
    return float(min(shares.min(), 1 - shares.max()))


def without_copied_levels(schema: Schema, data: Dataset) -> tuple[Schema, Dataset]:
    """Return the schema and the rows without levels that only a row and its copies have.

    Beside many values of one row, which are no levels, these would tell which rows were
    oversampled. The table's codes are changed in place.
    """
    if data.copies is None:
        return schema, data
    columns, shares = list(schema.columns), data.copies.shares
    for position in np.flatnonzero(schema.levels).tolist():
        column, cells = columns[position], data.table.column(position)
        if data.parallel.count(np.count_nonzero(cells == column.unseen_code)) < LEAST_UNSEEN_ROWS:
            continue
        codes = np.fmin(cells, column.unseen_code).astype(np.intp)
        rows = data.parallel.allreduce_sum(1.0 * np.bincount(codes, shares, len(column.levels) + 1))
        is_kept = rows[:-1] > 1.5
        levels = tuple(itertools.compress(column.levels, is_kept))
        columns[position] = replace(column, levels=levels)
        recoded = np.r_[np.where(is_kept, is_kept.cumsum() - 1, len(levels)), len(levels), np.nan]
        cells = data.table.codes(position)
        cells[:] = recoded[np.fmin(cells, np.float32(len(recoded) - 1)).astype(np.intp)]
    schema = replace(schema, columns=tuple(columns))
    return schema, replace(data, table=replace(data.table, levels=schema.levels))


def _hash_groups(hashes: Array, keys: Array, parallel: ParallelContext) -> tuple[Array, Array]:
    """Return the sum of the hashes of each row's group, and whether another group has the same."""

    def sum_by_key(keys: Array, hashes: Array) -> tuple[Array, Array]:
        distinct, places = np.unique(keys, return_inverse=True)
        sums = np.zeros(len(distinct), np.uint64)
        np.add.at(sums, places, hashes)
        return distinct, sums

    of_shards = parallel.allgather(sum_by_key(keys, hashes))
    groups, sums = sum_by_key(*map(np.concatenate, zip(*of_shards, strict=True)))
    _, kinds, counts = np.unique(sums, return_inverse=True, return_counts=True)
    places = np.searchsorted(groups, keys)
    return sums[places], counts[kinds][places] > 1


def _hash_cells(values: Array, columns: Array) -> Array:
    """Return 64 bits for each value in its column. Zero gives zero, as a sparse table needs."""
    bits = np.where(values == values, values + np.float64(0), np.nan).view(np.uint64)
    odd = np.uint64(0x9E3779B97F4A7C15)
    for factor in (2 * columns + 1).astype(np.uint64) * odd, odd, odd:
        bits ^= bits >> np.uint64(31)
        bits *= factor
    return bits


def hash_halves(table: Table) -> Array:
    """Return a hash of each row's even columns and one of its odd columns, shaped (2, rows)."""
    halves = np.zeros((2, len(table)), np.uint64)
    if table.is_sparse:
        matrix = table.matrix
        columns = matrix.indices.astype(np.int64)
        places = columns % 2 * len(table) + np.arange(len(table)).repeat(np.diff(matrix.indptr))
        np.add.at(halves.ravel(), places, _hash_cells(matrix.data, columns))
        return halves
    columns, step = np.arange(len(table.levels)), 1 + _CELLS_AT_ONCE // len(table.levels)
    for rows, batch in table.batches():
        for start in range(0, len(batch), step):
            cells = _hash_cells(batch.matrix[start : start + step], columns)
            sums = cells[:, ::2].sum(axis=1), cells[:, 1::2].sum(axis=1)
            halves[:, rows][:, start : start + step] = sums
    for position, texts in table.texts.items():  # texts that occur once all have the same code
        halves[position % 2] += _hash_cells(texts.checksums(), np.array([position]))
    return halves


def _count_equal(hashes: Array, parallel: ParallelContext) -> Array:
    """Return how many rows of all the shards have each row's hash. Each shard totals a share."""
    distinct, places, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    if parallel.sharded:
        owners = distinct % np.uint64(parallel.size)
        asked = parallel.all_to_all(lambda peer: (distinct[owners == peer], counts[owners == peer]))
        all_hashes, all_counts = map(np.concatenate, zip(*asked, strict=True))
        known, where = np.unique(all_hashes, return_inverse=True)
        totals = np.bincount(where, all_counts)
        answers = parallel.all_to_all(lambda peer: totals[np.searchsorted(known, asked[peer][0])])
        for peer, answer in enumerate(answers):
            counts[owners == peer] = answer
    return counts[places]
