"""A linear model's coefficients."""

from typing import Any, NamedTuple

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.learners.effects import LineTerm
from anyboost.utils.arrays import Array


class Coefficients(NamedTuple):
    intercept: Array  # (outputs,)
    slopes: Array  # (outputs, columns)
    tables: dict[int, Array]  # by column, (outputs, codes): what each level adds, and last a gap


def coefficients_of(ensemble: Ensemble, learner: Any) -> Coefficients:
    terms = [part.term for part in ensemble.parts if isinstance(part.term, LineTerm)]
    if len(terms) < len(ensemble.parts) or not (terms or learner in ("linear", "columns")):
        raise AttributeError("only learner='linear' and learner='columns' give coefficients")
    if not ensemble.derivation.is_identity:
        raise AttributeError("a model with derived columns has no coefficients for the user's")
    intercept = ensemble.base.copy()
    slopes = np.zeros((len(intercept), len(ensemble.levels)))
    tables: dict[int, Array] = {}
    for effect in (effect for term in terms for effect in term.effects):
        # A constant is the value at zero, or that of a level that training never saw.
        values, constant = effect.polynomials[:, 0], effect.polynomials[-2, 0]
        if len(effect.edges):
            slope = effect.polynomials[0, 1] / (np.ptp(effect.edges) or 1)
            slopes[effect.output, effect.column] += slope
            constant = constant - slope * effect.edges[0]
        intercept[effect.output] += constant
        table = tables.setdefault(effect.column, np.zeros((len(intercept), len(values))))
        table[effect.output] += values - constant
    return Coefficients(intercept, slopes, tables)
