"""The parts of an ensemble that explanations and exports read."""

from typing import Any

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.derivation import Derivation
from anyboost.learners.effects import EffectTerm
from anyboost.runtime.arrays import Array
from anyboost.tree.forest import Forest
from anyboost.tree.predict import ForestPredictor


def forest_or_effects(ensemble: Ensemble, purpose: str) -> Forest | EffectTerm | None:
    """All the terms as one; None if there are none."""
    predictor = ensemble.predictor
    if isinstance(predictor, ForestPredictor):
        return predictor.forest
    if predictor is None or isinstance(predictor, EffectTerm):
        return predictor
    term: Any = ensemble.rounds[0].term
    learner = type(getattr(term, "models", [term])[0]).__name__
    raise ValueError(
        f"{purpose} needs one of anyboost's own learners, but this model's learner is a {learner}"
    )


def origins_of(ensemble: Ensemble) -> Array:
    """A row for each column that the terms read: the user's columns behind it, padded with -1."""
    if ensemble.derivation is not None:
        return ensemble.derivation.origins
    return np.arange(len(ensemble.levels))[:, None]


def values_by_code(derivation: Derivation, lookup: int) -> Array:
    """What a lookup of one column gives for each code, and last for a missing value."""
    lookups = derivation.lookups
    low, high = lookups.starts[lookup : lookup + 2]
    rows = np.full(derivation.source_levels[lookups.sources[lookup, 0]] + 1, low + lookup)
    rows[lookups.keys[low:high]] = np.arange(low, high) + lookup + 1
    return lookups.values[rows]
