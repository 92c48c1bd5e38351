"""Rows on a worker, whatever holds them: cutting and joining the arguments of `fit`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.dispatch import concat
from scipy import sparse

from anyboost.estimators.inputs import Inputs
from anyboost.runtime.arrays import Array


def count(values: Any) -> int:
    return values.shape[0] if sparse.issparse(values) else len(values)


def take(values: Any, rows: Array | slice) -> Any:
    if isinstance(values, pa.Table) and not isinstance(rows, slice):
        return values.take(rows)
    if sparse.issparse(values):
        values = values.tocsr()
    return getattr(values, "iloc", values)[rows]


def join(pieces: Sequence[Any]) -> Any:
    # The types of an empty piece are often only a guess.
    pieces = [piece for piece in pieces if count(piece)] or pieces[:1]
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if isinstance(first, pa.Table):
        return pa.concat_tables(pieces, promote_options="permissive")
    if isinstance(first, pd.DataFrame | pd.Series):
        # Unlike pandas', Dask's concat keeps categories whose levels differ.
        return concat([piece.reset_index(drop=True) for piece in pieces], ignore_order=True)
    if sparse.issparse(first):
        return sparse.vstack(pieces, "csr")
    return (np.ma if any(map(np.ma.isMaskedArray, pieces)) else np).concatenate(pieces)


@dataclass(frozen=True)
class Part:
    """Some rows of one data set, with their places in the whole of it, in ascending order."""

    arguments: dict[str, Any]
    places: Array

    def take(self, rows: Array) -> Self:
        arguments = {name: take(values, rows) for name, values in self.arguments.items()}
        return type(self)(arguments, self.places[rows])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        parts = sorted(parts, key=lambda part: part.places[:1].tolist())
        names = parts[0].arguments
        arguments = {name: join([part.arguments[name] for part in parts]) for name in names}
        whole = cls(arguments, np.concatenate([part.places for part in parts]))
        in_order = (whole.places[1:] > whole.places[:-1]).all()
        return whole if in_order else whole.take(whole.places.argsort())

    def within(self, rest: Inputs) -> Inputs:
        """`rest` holds the arguments that do not go row by row."""
        extra = {name: values for name, values in self.arguments.items() if name in rest.extra}
        plain = {name: values for name, values in self.arguments.items() if name not in extra}
        return replace(rest, **plain, extra=rest.extra | extra, layout=self.places)
