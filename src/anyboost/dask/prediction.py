"""Lazy prediction, partition by partition."""

import math
from typing import Any

import dask
import dask.array as da
import numpy as np

from anyboost.dask.partitions import is_lazy, pieces_of
from anyboost.runtime.arrays import Array


def lazily(model: Any, method: str, X: Any, offset: Any, **options: Any) -> da.Array:
    """What the method would give, as a Dask array with a chunk for each partition of X."""
    pieces = pieces_of(X, "X")
    sizes = X.chunks[0] if isinstance(X, da.Array) else [math.nan] * len(pieces)
    offsets = _offsets(offset, sizes)
    # No rows are enough to show the result's shape, and any column that is missing.
    blank = np.empty((0, *X.shape[1:])) if isinstance(X, da.Array) else X._meta
    no_offset = None if offset is None else np.empty(0)
    example = getattr(model, method)(blank, offset=no_offset, **options)
    # Dask gives each task one thread.
    model.n_jobs = model.n_jobs or 1
    shared, predict = dask.delayed(model, traverse=False), dask.delayed(_predict)
    chunks = [
        da.from_delayed(
            predict(shared, method, piece, own, options), (size, *example.shape[1:]), meta=example
        )
        for piece, own, size in zip(pieces, offsets, sizes, strict=True)
    ]
    return da.concatenate(chunks)


def _offsets(offset: Any, sizes: Any) -> list[Any]:
    if offset is None:
        return [None] * len(sizes)
    if not np.isnan(sizes).any() and (isinstance(offset, da.Array) or not is_lazy(offset)):
        offset = da.asarray(offset)
        if offset.shape[:1] == (sum(sizes),):
            offset = offset.rechunk({0: tuple(sizes)})
    pieces = pieces_of(offset, "offset")
    if len(pieces) != len(sizes):
        raise ValueError(
            f"offset has {len(pieces)} partitions but X has {len(sizes)}: give it the same rows "
            "in the same partitions"
        )
    return pieces


def _predict(model: Any, method: str, X: Any, offset: Any, options: dict[str, Any]) -> Array:
    return getattr(model, method)(X, offset=offset, **options)
