"""The methods that explain and export any fitted estimator."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.schema import Schema
from anyboost.data.table import Table
from anyboost.explain import dependence, shapley
from anyboost.explain.trees import TreeReader
from anyboost.explain.wording import natural
from anyboost.losses.links import INVERSE_LINKS
from anyboost.runtime.arrays import Array
from anyboost.runtime.team import Team


class Dependence(NamedTuple):
    values: Array
    average: Array


class Explaining:
    # What `Estimator` provides.
    _task: ClassVar[str]
    _schema: Schema
    _used_offset: bool
    _fitted: Callable[..., Ensemble]
    _table: Callable[..., Table]
    _team: Callable[..., Team]
    _offset: Callable[..., Array | None]

    def shap_values(self, X: Any, *, offset: Any = None, background: Any = None) -> Array:
        """Each column's part in each row's raw score, and last the base value, with any offset.

        The shape is (rows, columns + 1), or (rows, columns + 1, scores) if a row has several. Rows
        are compared with those of `background`, which for trees defaults to the training rows.
        """
        table = self._table(X)
        usual = None if background is None else self._table(background)
        return self._shap_values(table, self._offset(offset, len(table)), usual)

    def _shap_values(self, table: Table, offset: Array | None, background: Table | None) -> Array:
        ensemble = self._fitted()
        with self._team() as team:
            values = shapley.shap_values(ensemble, table, background, team)
        if offset is not None:
            values[:, -1] += offset
        if values.shape[2] == 1:
            return values[:, :, 0]
        if ensemble.link == "sorted":  # as `predict` puts quantiles that cross in order
            return np.take_along_axis(values, values.sum(axis=1, keepdims=True).argsort(), axis=2)
        if hasattr(self, "_decisions"):
            return self._decisions(values.reshape(-1, values.shape[2])).reshape(values.shape)
        return values

    def partial_dependence(
        self, X: Any, column: Any, *, points: int = 30, offset: Any = None
    ) -> Dependence:
        """Up to `points` of a column's values, and the mean prediction if every row had each.

        For a classifier, `average` has the mean probability of each class.
        """
        table = self._table(X)
        position = self._schema.position(column, "partial_dependence")
        grid, average = self._dependence(table, position, points, self._offset(offset, len(table)))
        return Dependence(natural(self._schema.columns[position], grid), average)

    def _dependence(
        self, table: Table, position: int, points: int, offset: Array | None
    ) -> tuple[Array, Array]:
        if not isinstance(points, Integral) or points < 2:
            raise ValueError(f"points must be a whole number of at least 2; got {points!r}")
        ensemble, grid = self._fitted(), dependence.grid_of(table, position, points)
        if not len(grid):
            raise ValueError(
                f"column {self._schema.names[position]!r} of X has only missing or unseen values: "
                "pass rows like those of training"
            )
        link = INVERSE_LINKS[ensemble.link]
        with self._team() as team:
            average = dependence.averages(
                table, position, grid, lambda rows: link(ensemble.predict(rows, offset, team))
            )
        single = average.shape[1] == 1 and self._task != "classification"
        return grid, average[:, 0] if single else average

    def tree_table(self) -> Any:
        """Every node of every tree, as a `pyarrow.Table`; docs/explaining.md lists its columns."""
        return TreeReader(self._fitted(), self._schema).table()

    def tree_text(self, tree: int = 0) -> str:
        """One tree, as nested conditions. Trees are numbered as the columns of `apply`."""
        return TreeReader(self._fitted(), self._schema).text(tree)

    def to_onnx(self) -> Any:
        """The model as an `onnx.ModelProto`, whose first output is what `predict` gives.

        A model fitted on a frame has one (rows, 1) input for each column: strings for categories,
        with "" for missing, and doubles for the rest. See docs/exporting.md.
        """
        from anyboost.formats.onnx import to_onnx

        classes = getattr(self, "classes_", None)
        return to_onnx(self._fitted(), self._schema, classes, self._used_offset)
