"""Monotone and interaction constraints."""

import numpy as np

from anyboost.data.edges import Bins
from anyboost.runtime.arrays import Array
from anyboost.runtime.intrinsics import larger, smaller
from anyboost.runtime.kernel import Task, kernel
from anyboost.tree.gain import limited_value
from anyboost.tree.split import left_sums


@kernel
def constrain(
    task: Task,
    plans: Array,
    leaves: Array,
    bins: Bins,
    slots: Array,
    monotone: Array | None,
    groups: Array | None,
    live: Array,
    may_use: Array | None,
) -> None:
    """Hand the limits of the leaf being split to its children; with no tasks, reset the root's.

    `groups[group, column]` says which columns may meet, and `live[leaf, group]` which groups hold
    every column on the way to a leaf.
    """
    plan = plans[0]
    number, new = task.number, (plan.leaves - 1) * task.total
    left, right = leaves[number], leaves[new]
    if not task.total:
        left.lower, left.upper = -np.inf, np.inf
    right.lower, right.upper = left.lower, left.upper
    if monotone is not None and task.total and monotone[left.column] and left.slot >= 0:
        planes, last = slots[left.slot, 0], bins.starts[left.column + 1] - 1
        gradient, rest = left_sums(planes, bins, left, None)
        middle = limited_value(left, gradient, rest >> plan.count_bits) / 2
        gradient, rest = planes[0, last] - gradient, planes[1, last] - rest
        middle += limited_value(left, gradient, rest >> plan.count_bits) / 2
        if monotone[left.column] > 0:
            left.upper = right.lower = middle
        else:
            left.lower = right.upper = middle
    if groups is not None:
        for column in range(groups.shape[1]):
            may_use[number, column] = may_use[new, column] = False  # type: ignore[index]
        for group in range(len(groups)):
            alive = (live[number, group] & groups[group, left.column]) if task.total else True
            live[number, group] = live[new, group] = alive
            for column in range(groups.shape[1] if alive else 0):
                if groups[group, column]:
                    may_use[number, column] = may_use[new, column] = True  # type: ignore[index]


@kernel
def enforce_monotone(
    task: Task,
    splits: Array,
    starts: Array,
    rows: Array,
    monotone: Array,
    work: Array,
    values: Array,
) -> None:
    """Clip leaf values so that each tree is monotone, whichever step rule chose them.

    Growth keeps the Newton values in order; a median or a line search need not agree with them.
    Values that are already in order are left alone.
    """
    for tree in range(len(starts) - 1):
        first, count = starts[tree], starts[tree + 1] - starts[tree]
        own, own_rows = splits[first : first + count], rows[first + tree :]
        for output in range(values.shape[1]):
            leaf_values = values[first + tree :, output]
            total, weight, least, most, cuts = work[0], work[1], work[2], work[3], work[4]
            for leaf in range(count + 1):
                weight[leaf] = own_rows[leaf] + 1e-9
                total[leaf] = leaf_values[leaf] * weight[leaf]
                least[leaf] = most[leaf] = leaf_values[leaf]
            for place in range(count - 1, -1, -1):
                left, right = own[place].leaf, place + 1
                low, high = (left, right) if monotone[own[place].column] > 0 else (right, left)
                total[left] += total[right]
                weight[left] += weight[right]
                below, above = smaller(most[low], least[high]), larger(most[low], least[high])
                cuts[place] = smaller(larger(total[left] / weight[left], below), above)
                least[left] = smaller(least[left], least[right])
                most[left] = larger(most[left], most[right])
            least[0], most[0] = -np.inf, np.inf
            for place in range(count):
                left, right, sign = own[place].leaf, place + 1, monotone[own[place].column]
                least[right], most[right] = least[left], most[left]
                cut = smaller(larger(cuts[place], least[left]), most[left])
                if sign > 0:
                    most[left] = least[right] = cut
                elif sign < 0:
                    least[left] = most[right] = cut
            for leaf in range(count + 1):
                leaf_values[leaf] = smaller(larger(leaf_values[leaf], least[leaf]), most[leaf])
