"""Slicing and concatenating the arguments of `fit` by rows, in any kind of container."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.dispatch import concat
from scipy import sparse

from anyboost.data.sources.arrow import common_order
from anyboost.data.sources.source import concatenate
from anyboost.data.targets import column_names, declared_order
from anyboost.tasks.inputs import Inputs
from anyboost.utils.arrays import Array


def count(values: Any) -> int:
    return values.shape[0] if sparse.issparse(values) else len(values)


def sliceable(values: Any) -> Any:
    """Return an argument in memory as one that `take` suits, with its names and its order."""
    if not (column_names(values) or declared_order(values)):
        return np.asanyarray(values)
    if hasattr(values, "to_pandas"):
        return values.to_pandas()
    return values if hasattr(values, "iloc") else pd.Series(values)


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
    if isinstance(first, pd.DataFrame | pd.Series):
        # Unlike pandas', Dask's concat keeps categories whose levels differ.
        whole = concat([piece.reset_index(drop=True) for piece in pieces], ignore_order=True)
        if isinstance(first, pd.DataFrame):
            return _restore_order(whole, pieces)
        return _restore_order(whole.to_frame(), [piece.to_frame() for piece in pieces]).iloc[:, 0]
    return concatenate(pieces)


def _restore_order(whole: pd.DataFrame, pieces: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Make the columns ordered again that are ordered alike in every piece."""
    for position, dtypes in enumerate(zip(*(piece.dtypes for piece in pieces), strict=False)):
        if all(getattr(dtype, "ordered", False) for dtype in dtypes):
            orders = [tuple(dtype.categories) for dtype in dtypes]
            if order := common_order(orders):
                levels = dtypes[orders.index(order)].categories
                column = whole.iloc[:, position].astype("category")
                whole.isetitem(position, column.cat.set_categories(levels, ordered=True))
    return whole


@dataclass(frozen=True)
class Part:
    """Some rows of one data set. `places`, (rows,), has their ascending global positions."""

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
        """These rows as `Inputs`. `rest` holds the arguments that are not per row."""
        extra = {name: values for name, values in self.arguments.items() if name in rest.extra}
        plain = {name: values for name, values in self.arguments.items() if name not in extra}
        return replace(rest, **plain, extra=rest.extra | extra, layout=self.places)
