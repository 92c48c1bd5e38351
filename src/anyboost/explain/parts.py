"""What explanations and exports read of an ensemble."""

import numpy as np

from anyboost.boosting.ensemble import Ensemble
from anyboost.boosting.parts import Part
from anyboost.data.schema import Schema
from anyboost.features.dates.calendar import Calendar
from anyboost.learners.sklearn_adapter import AdapterSum
from anyboost.utils.arrays import Array


def readable_parts(ensemble: Ensemble, purpose: str) -> list[Part]:
    """Return the ensemble's parts, if all are trees or effects."""
    for part in ensemble.parts:
        if isinstance(part.term, AdapterSum):
            raise ValueError(
                f"{purpose} needs one of anyboost's own learners, but this model's learner is a "
                f"{type(part.term.terms[0].models[0]).__name__}"
            )
    return ensemble.parts


def derived_from_dates(ensemble: Ensemble, schema: Schema) -> list[str]:
    """Return the names of the columns that the terms may read in place of dates, or beside them."""
    names = [
        calendar.describe(number, schema).name
        for calendar in ensemble.derivation.features
        if isinstance(calendar, Calendar)
        for number, part in enumerate(calendar.parts)
        if part.name not in ("exact", "outside")
    ]
    return list(dict.fromkeys(names))


def joint_sources(ensemble: Ensemble) -> list[int]:
    """Return the user's columns behind the joint ones; see `Features.is_joint`."""
    return ensemble.derivation.joint_sources.tolist()


def origins_of(ensemble: Ensemble) -> Array:
    """Return a row for each derived column: the user's columns behind it, padded with -1.

    A joint column has none, as `explain.joint` finds their parts.
    """
    return np.where(ensemble.derivation.is_joint[:, None], -1, ensemble.derivation.origins)
