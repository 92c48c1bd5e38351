"""Checks on what a model file holds, before a kernel trusts it."""

import numpy as np
from numpy.typing import DTypeLike

from anyboost.utils.arrays import Array

#: What reading a malformed model may raise.
DAMAGE = ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError


def require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"it has bad {what}")


def require_array(array: Array, dtype: DTypeLike, shape: tuple[int | None, ...], what: str) -> None:
    """Raise unless an array is finite, and has this type and shape. None allows any length."""
    require(array.dtype == dtype and array.ndim == len(shape) and np.isfinite(array).all(), what)
    require(all(a in (None, b) for a, b in zip(shape, array.shape, strict=True)), what)


def checked(
    arrays: dict[str, Array],
    name: str,
    dtype: DTypeLike,
    shape: tuple[int | None, ...],
    low: float = -np.inf,
    stop: float | Array = np.inf,
) -> Array:
    """Return a named array, if it passes `require_array` and is from `low` to below `stop`."""
    require_array(arrays[name], dtype, shape, name)
    require(within(arrays[name], low, stop), name)
    return arrays[name]


def within(values: Array, low: float, stop: float | Array) -> bool:
    return bool(((values >= low) & (values < stop)).all())
