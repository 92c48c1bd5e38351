"""A forest as a program of byte comparisons, for `replay`.

A block of rows is first turned into lines of bytes. A numeric line counts how many of up to 254 of
a column's thresholds lie below each value, with 255 for missing. A categorical line holds, bit by
bit, the answers to eight splits on a column. Every split is then `((byte + shift) & mask) > limit`,
where a shift of one wraps missing round to the left.
"""

from typing import NamedTuple

import numpy as np

from anyboost.runtime.arrays import Array, starts_of
from anyboost.runtime.kernel import Task, kernel
from anyboost.tree.forest import Forest

MOST_LEAVES = 256
_PER_LINE = 254
_LEVELS_IN_A_BYTE = 8

STEP = np.dtype(
    [("line", "u4"), ("shift", "u1"), ("mask", "u1"), ("limit", "u1"), ("leaf", "u1")], align=True
)


class Lines(NamedTuple):
    columns: Array  # the column that each line comes from, ascending
    starts: Array  # where its thresholds, or its byte for each code, start
    sizes: Array  # how many thresholds it has; or minus the number of codes
    thresholds: Array
    answers: Array
    first_of_column: Array


class Program(NamedTuple):
    steps: Array
    step_starts: Array
    by_levels: Array  # whether a tree's steps are its levels, and its values indexed by their bits
    values: Array
    value_starts: Array
    outputs: Array


@kernel
def _tabulate(task: Task, splits: Array, starts: Array, table_starts: Array, out: Array) -> None:
    """For each entry of a tree's table of values, the leaf that it stands for."""
    for tree in range(len(starts) - 1):
        table, first = out[table_starts[tree] : table_starts[tree + 1]], starts[tree] + tree
        own = splits[starts[tree] : starts[tree + 1]]
        by_levels = len(own) > 0 and own[0].level >= 0
        for entry in range(len(table)):
            table[entry] = first if by_levels else first + entry
        for place in range(len(own) if by_levels else 0):
            leaf, bit = first + own[place].leaf, 1 << own[place].level
            for entry in range(len(table)):
                moves = (table[entry] == leaf) & ((entry & bit) != 0)
                table[entry] = first + place + 1 if moves else table[entry]


@kernel
def _gather_answers(task: Task, tests: Array, steps: Array, tables: Array, lines: Lines) -> None:
    for place in range(len(tests)):
        if tests[place].table >= 0:
            line, bits = steps[place].line, tables[tests[place].table :]
            answers, mask = lines.answers[lines.starts[line] :], steps[place].mask
            for code in range(-lines.sizes[line]):
                answers[code] |= mask * ((bits[code >> 3] >> (code & 7)) & 1)


def fits(forest: Forest) -> bool:
    too_deep = (forest.splits["level"] >= _LEVELS_IN_A_BYTE).any()
    return np.diff(forest.starts).max() < MOST_LEAVES and not too_deep


def compile_forest(forest: Forest) -> tuple[Lines, Program]:
    splits, counts = forest.splits, np.diff(forest.starts)
    tree = np.repeat(np.arange(len(forest)), counts)
    level = splits["level"].astype(np.int64)
    # Of the splits on one level of a symmetric tree, the first speaks for all.
    speaks = level < 0
    speaks[:1] = True
    speaks[1:] |= (level[1:] != level[:-1]) | (tree[1:] != tree[:-1])
    tests = splits.compress(speaks)
    depths = np.zeros(len(forest), np.int64)
    np.maximum.at(depths, tree, level + 1)
    value_starts = starts_of(np.where(depths > 0, 1 << depths, counts + 1))
    leaves = np.empty(value_starts[-1], np.int64)
    _tabulate(splits, forest.starts, value_starts, leaves)()
    lines, steps = _lay_out(tests, forest)
    steps["leaf"] = np.where(tests["level"] < 0, tests["leaf"], 1 << tests["level"].clip(0))
    step_starts = starts_of(np.bincount(tree[speaks], minlength=len(forest)))
    values = forest.values[leaves]
    return lines, Program(steps, step_starts, depths > 0, values, value_starts, forest.outputs)


def _lay_out(tests: Array, forest: Forest) -> tuple[Lines, Array]:
    categorical = tests["table"] >= 0
    # Categorical tests are all distinct; numeric ones are the same if their thresholds are.
    identity = np.where(categorical, np.arange(len(tests)), tests["threshold"])
    order = np.lexsort((identity, tests["column"]))
    column, identity = tests["column"][order].astype(np.int64), identity[order]
    is_new = np.ones(len(tests), bool)
    is_new[1:] = (column[1:] != column[:-1]) | (identity[1:] != identity[:-1])
    distinct = np.empty(len(tests), np.int64)
    distinct[order] = np.cumsum(is_new) - 1
    column, thresholds = column[is_new], identity[is_new]
    rank = np.arange(len(column)) - np.searchsorted(column, column)
    place = rank % np.where(forest.levels[column] > 0, 8, _PER_LINE)
    firsts = np.flatnonzero(place == 0)
    line_columns = column[firsts]
    codes = np.where(forest.levels[line_columns] > 0, forest.levels[line_columns] + 1, 0)
    answer_starts = starts_of(codes)
    lines = Lines(
        line_columns,
        np.where(codes > 0, answer_starts[:-1], firsts),
        np.where(codes > 0, -codes, np.diff(firsts, append=len(column))),
        thresholds,
        np.zeros(answer_starts[-1], np.uint8),
        np.searchsorted(line_columns, np.arange(len(forest.levels) + 1)),
    )
    steps = np.zeros(len(tests), STEP)
    steps["line"], place = (np.cumsum(place == 0) - 1)[distinct], place[distinct]
    steps["shift"] = shift = ~categorical & (tests["missing_left"] != 0)
    steps["mask"] = np.where(categorical, 1 << (place & 7), 255)
    steps["limit"] = np.where(categorical, 0, place + shift)
    if categorical.any():
        _gather_answers(tests, steps, forest.tables, lines)()
    return lines, steps
