"""Monotone and interaction constraints, from the user's names for columns to arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anyboost.data.schema import Schema
from anyboost.utils.arrays import Array


def monotone_signs(given: Any, schema: Schema) -> Array | None:
    """-1, 0 or 1 for each column; None if nothing is constrained."""
    if given is None:
        return None
    if not isinstance(given, Mapping):
        if np.ndim(given) != 1 or len(given) != len(schema.columns):
            raise ValueError(
                "monotone_constraints must be a dict such as {'price': -1}, or a list with one "
                f"entry for each of the {len(schema.columns)} columns; got {given!r}"
            )
        given = dict(zip(schema.names, given, strict=True))
    signs = np.zeros(len(schema.columns), np.int64)
    for column, sign in given.items():
        position = schema.position(column, "monotone_constraints")
        name = schema.names[position]
        if sign not in (-1, 0, 1):
            raise ValueError(f"monotone_constraints gives {name!r} {sign!r}: use -1, 0 or 1")
        if sign and schema.levels[position]:
            raise ValueError(
                f"monotone_constraints names {name!r}, whose categories have no order: "
                "give it as an ordered categorical that is not in categorical_features"
            )
        signs[position] = sign
    return signs if signs.any() else None


def _is_collection(value: Any) -> bool:
    return isinstance(value, list | tuple | set | range | np.ndarray)


def interaction_groups(given: Any, schema: Schema) -> Array | None:
    """Return flags shaped (groups, columns). Columns that no group names form one more group."""
    if given is None:
        return None
    if not _is_collection(given) or not all(map(_is_collection, given)):
        raise ValueError(
            "interaction_constraints must be a list of groups of columns, such as "
            f"[['age', 'income'], ['region']]; got {given!r}"
        )
    groups = np.zeros((len(given) + 1, len(schema.columns)), bool)
    for group, columns in zip(groups, given, strict=False):
        group[[schema.position(column, "interaction_constraints") for column in columns]] = True
    groups[-1] = ~groups.any(axis=0)
    return groups if len(given) else None
