"""Has Dask read only the columns that the arguments of a call need."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import dask.dataframe as dd
from dask.dataframe.dask_expr._expr import Expr


class _Together(Expr):
    """Several expressions as one. Dask's own such class is newer than the oldest that we allow."""

    @property
    def columns(self) -> list[Any]:
        """Those that it needs of its operands, which is all of them."""
        return [name for operand in self.operands for name in operand.columns]


def narrowed(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments, with each frame's choice of columns pushed down to where it is read.

    They are simplified together. Apart, X and y would each get a run of a shuffle, in an order of
    its own; so they stay as they are if Dask would repeat any step.
    """
    frames = {n: one for n, one in arguments.items() if isinstance(one, dd.DataFrame | dd.Series)}
    before = _Together(*(frame.expr for frame in frames.values()))
    after = before.simplify()
    steps, later_steps = _count_steps(before.walk()), _count_steps(after.walk())
    if any(later_steps[kind] > count for kind, count in steps.items() if kind != "Projection"):
        return arguments
    pairs = zip(frames.items(), after.operands, strict=True)
    return arguments | {name: type(frame)(expression) for (name, frame), expression in pairs}


def _count_steps(expressions: Iterable[object]) -> Counter[str]:
    return Counter(type(expression).__name__ for expression in expressions)
