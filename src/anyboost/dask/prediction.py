"""Lazy prediction, partition by partition."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np

from anyboost.dask.partitions import is_lazy, partitions_of
from anyboost.dask.projection import narrowed
from anyboost.model.model import Model
from anyboost.utils.arrays import Array


def lazily(
    model: Model, method: Callable[..., Array], X: Any, offset: Any, *others: Any, **options: Any
) -> da.Array:
    """What the method would give, as a Dask array with a chunk for each partition of X."""
    X, offset = narrowed({"X": X, "offset": offset}).values()
    pieces = partitions_of(X, "X")
    sizes = X.chunks[0] if isinstance(X, da.Array) else [math.nan] * len(pieces)
    if hasattr(offset, "columns") and not is_lazy(offset):  # an array would lose the names
        offset = model.check_offset(offset, len(offset))
    offsets = _offsets(offset, sizes)
    # No rows are enough to show the result's shape, and any column that is missing.
    blank = np.empty((0, *X.shape[1:])) if isinstance(X, da.Array) else X._meta
    no_offset = None if offset is None else np.empty(0)
    example = method(model, blank, *others, offset=no_offset, **options)
    # Dask gives each task one thread.
    model = replace(model, n_jobs=model.n_jobs or 1)
    shared, chunks = dask.delayed(model, traverse=False), []
    for piece, own, size in zip(pieces, offsets, sizes, strict=True):
        task = dask.delayed(method)(shared, piece, *others, offset=own, **options)
        chunks.append(da.from_delayed(task, (size, *example.shape[1:]), meta=example))
    return da.concatenate(chunks)


def _offsets(offset: Any, sizes: Any) -> list[Any]:
    if offset is None or np.isscalar(offset):
        return [offset] * len(sizes)
    if not np.isnan(sizes).any() and (isinstance(offset, da.Array) or not is_lazy(offset)):
        offset = da.asarray(offset)
        if offset.shape[:1] == (sum(sizes),):
            offset = offset.rechunk({0: tuple(sizes)})
    pieces = partitions_of(offset, "offset")
    if len(pieces) != len(sizes):
        raise ValueError(
            f"offset has {len(pieces)} partitions but X has {len(sizes)}: give it the same rows "
            "in the same partitions"
        )
    return pieces
