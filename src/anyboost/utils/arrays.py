"""The array type, and allocation that suits the kernels."""

import inspect
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]

CACHE_LINE = 64


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line, so that no short row straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % CACHE_LINE
    return raw[skip : skip + size].view(dtype).reshape(shape)


def starts_of(sizes: Any) -> Array:
    """Return where each of some consecutive runs starts, and where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def commonest(counts: Array, most: int) -> Array:
    """Return the positions of the greatest counts, without zeros. A tie goes to the earlier."""
    return np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))]


def ratio(top: Array | float, bottom: Array, least: Array | float = 0.0) -> Array:
    """Return the quotients, with zero wherever `bottom` is not above `least`."""
    zeros = np.zeros(np.broadcast(top, bottom).shape)
    return np.divide(top, bottom, out=zeros, where=bottom > least)


def record_dtype(fields: type) -> np.dtype:
    """Make a structured dtype from a class's annotations, which then describe its records.

    `int` and `float` take 64 bits; `Annotated[int, "<i4"]` names another format.
    """
    formats = {int: "i8", float: "f8"}
    annotations = inspect.get_annotations(fields).items()
    return np.dtype([(n, formats.get(t) or t.__metadata__[0]) for n, t in annotations], align=True)
