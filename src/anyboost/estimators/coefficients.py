"""The coefficients of a model whose learner is "linear" or "columns"."""

from typing import Any

import numpy as np

from anyboost.learners.effects import LineTerm
from anyboost.runtime.arrays import Array


class Coefficients:
    """The raw score is `intercept_ + X @ coef_`, plus `level_effects_` for levels and gaps."""

    @property
    def coef_(self) -> Array:
        """Each column's weight, zero if categorical; a row for each output, as in scikit-learn."""
        return self._single(self._linear_model()[1])

    @property
    def intercept_(self) -> Any:
        """The raw score's constant."""
        return self._single(self._linear_model()[0])

    @property
    def level_effects_(self) -> dict[str, dict[str | None, Any]]:
        """By column, what each level adds to the raw score, and under None what a gap adds."""
        model: Any = self
        tables = sorted(self._linear_model()[2].items())
        columns = [(model._schema.columns[position], table.T) for position, table in tables]
        return {
            column.name: {
                **{level: self._single(table[code]) for code, level in enumerate(column.levels)},
                None: self._single(table[-1]),
            }
            for column, table in columns
        }

    def _single(self, values: Array) -> Any:
        return values[0] if len(values) == 1 and not hasattr(self, "classes_") else values

    def _linear_model(self) -> tuple[Array, Array, dict[int, Array]]:
        model: Any = self
        ensemble = model._fitted()
        predictor = ensemble.predictor
        if predictor is None and model.learner in ("linear", "columns"):
            predictor = LineTerm([])
        if not isinstance(predictor, LineTerm):
            raise AttributeError("only learner='linear' and learner='columns' give coefficients")
        intercept = ensemble.base.copy()
        slopes = np.zeros((len(intercept), len(ensemble.levels)))
        tables: dict[int, Array] = {}
        for effect in predictor.effects:
            # A constant is the value at zero, or that of a level that training never saw.
            values, constant = effect.polynomials[:, 0], effect.polynomials[-2, 0]
            if len(effect.edges):
                slope = effect.polynomials[0, 1] / (np.ptp(effect.edges) or 1)
                slopes[effect.output, effect.column] += slope
                constant = constant - slope * effect.edges[0]
            intercept[effect.output] += constant
            table = tables.setdefault(effect.column, np.zeros((len(intercept), len(values))))
            table[effect.output] += values - constant
        return intercept, slopes, tables
