"""Batch prediction: every split of a tree is replayed over a block of rows, without a branch."""

from typing import Any

import numpy as np

from anyboost.data.binning import BLOCK, bisect, count_below
from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import pointer, smaller
from anyboost.runtime.kernel import Task, inline, kernel, span
from anyboost.runtime.lanes import exceed, lanes_of, load_lanes, raise_bit, replace, store_lanes
from anyboost.tree.program import Lines, Program
from anyboost.tree.walk import Rows


@inline
def _encode_dense(lines: Lines, matrix: Array, size: int, scratch: Array, block: Array) -> None:
    values, found = scratch[0], scratch[1].view(np.int64)
    for line in range(len(lines.columns)):
        column, count, out = lines.columns[line], lines.sizes[line], block[line]
        if line == lines.first_of_column[column]:
            given = matrix[:, column]
            for row in range(size):
                values[row] = given[row]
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
    found = block[spare]
    start, stop = span(task, (len(scores) + BLOCK - 1) // BLOCK)
    for first in range(start * BLOCK, stop * BLOCK, BLOCK):
        size = smaller(BLOCK, len(scores) - first)
        if dense is not None:
            _encode_dense(lines, dense[first:], size, scratch[task.worker], block)
        if sparse is not None:
            _encode_sparse(lines, sparse, first, size, block)
        for tree in range(len(program.outputs)):
            store_lanes(block, spare * BLOCK, _find_leaves(program, tree, block))
            values = pointer(program.values, program.value_starts[tree] * width)
            out = pointer(scores, first * outputs + program.outputs[tree])
            if outputs == 1:
                for row in range(size):
                    out[row] += values[found[row]]
            elif width == 1:
                for row in range(size):
                    out[row * outputs] += values[found[row]]
            else:
                for row in range(size):
                    leaf = found[row] * width
                    for output in range(width):
                        out[row * outputs + output] += values[leaf + output]
