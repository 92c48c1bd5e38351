"""Batch prediction: every split of a tree is replayed over a block of rows, without a branch."""

from typing import Any

import numpy as np

from anyboost.data.binning import BLOCK, bisect, count_below, load_column
from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import pointer, smaller
from anyboost.runtime.kernel import Task, inline, kernel, span
from anyboost.runtime.lanes import exceed, lanes_of, load_lanes, raise_bit, replace, store_lanes
from anyboost.tree.program import Lines, Program
from anyboost.tree.walk import Rows

GROUP = 4  # a block has this many spare lines, for the leaves that rows reach


@inline
def _encode_dense(lines: Lines, matrix: Array, size: int, scratch: Array, block: Array) -> None:
    values, found = scratch[0], scratch[1].view(np.int64)
    for line in range(len(lines.columns)):
        column, count, out = lines.columns[line], lines.sizes[line], block[line]
        if line == lines.first_of_column[column]:
            load_column(matrix, column, size, line, len(lines.columns), values)
            for row in range(size if count < 0 else 0):
                found[row] = np.int64(values[row] if values[row] >= 0 else -count - 1.0)
        if count < 0:
            answers = pointer(lines.answers, lines.starts[line])
            for row in range(size):
                out[row] = answers[found[row]]
        else:
            count_below(scratch, lines.thresholds[lines.starts[line] :][:count], found)
            for row in range(BLOCK):
                out[row] = found[row] if values[row] == values[row] else 255


@inline
def _byte(lines: Lines, line: int, value: float) -> int:
    first = lines.starts[line]
    if value != value:
        return 255
    return bisect(lines.thresholds, first, first + lines.sizes[line], value) - first


@inline
def _encode_sparse(lines: Lines, rows: Rows, first: int, size: int, block: Array) -> None:
    for line in range(len(lines.columns)):
        store_lanes(block, line * BLOCK, lanes_of(_byte(lines, line, 0.0)))
    for row in range(size):
        for entry in range(rows.starts[first + row], rows.starts[first + row + 1]):
            column = rows.columns[entry]
            for line in range(lines.first_of_column[column], lines.first_of_column[column + 1]):
                block[line, row] = _byte(lines, line, rows.values[entry])


@inline
def _find_leaves(program: Program, tree: int, block: Array) -> Any:
    steps = program.steps[program.step_starts[tree] : program.step_starts[tree + 1]]
    leaves = lanes_of(0)
    if program.by_levels[tree]:
        for place in range(len(steps)):
            step = steps[place]
            right = exceed(load_lanes(block, step.line * BLOCK), step.shift, step.mask, step.limit)
            leaves = raise_bit(leaves, right, step.leaf)
    else:
        for place in range(len(steps)):
            step = steps[place]
            right = exceed(load_lanes(block, step.line * BLOCK), step.shift, step.mask, step.limit)
            leaves = replace(leaves, right, step.leaf, place + 1)
    return leaves


@kernel
def replay(
    task: Task,
    lines: Lines,
    program: Program,
    dense: Array | None,
    sparse: Rows | None,
    scratch: Array,
    blocks: Array,
    scores: Array,
) -> None:
    block, width, outputs = blocks[task.worker], program.values.shape[1], scores.shape[1]
    spare = len(lines.columns)
    found = pointer(block, spare * BLOCK)
    start, stop = span(task, (len(scores) + BLOCK - 1) // BLOCK)
    for first in range(start * BLOCK, stop * BLOCK, BLOCK):
        size = smaller(BLOCK, len(scores) - first)
        if dense is not None:
            _encode_dense(lines, dense[first:], size, scratch[task.worker], block)
        if sparse is not None:
            _encode_sparse(lines, sparse, first, size, block)
        done = 0
        # With one score, four trees share a load and a store of it.
        while outputs == 1 and done + GROUP <= len(program.outputs):
            for lane in range(GROUP):
                store_lanes(
                    block, (spare + lane) * BLOCK, _find_leaves(program, done + lane, block)
                )
            starts, out = program.value_starts[done:], pointer(scores, first)
            a, b = pointer(program.values, starts[0]), pointer(program.values, starts[1])
            c, d = pointer(program.values, starts[2]), pointer(program.values, starts[3])
            for row in range(size):
                total = out[row] + a[found[row]] + b[found[row + BLOCK]]
                out[row] = total + c[found[row + 2 * BLOCK]] + d[found[row + 3 * BLOCK]]
            done += GROUP
        for tree in range(done, len(program.outputs)):
            store_lanes(block, spare * BLOCK, _find_leaves(program, tree, block))
            values = pointer(program.values, program.value_starts[tree] * width)
            out = pointer(scores, first * outputs + program.outputs[tree])
            if width == 1:
                for row in range(size):
                    out[row * outputs] += values[found[row]]
            else:
                for row in range(size):
                    leaf = found[row] * width
                    for output in range(width):
                        out[row * outputs + output] += values[leaf + output]
