"""The signature of a logged model, which decides how MLflow parses and checks a request.

MLflow refuses what it cannot convert to a column's type, such as int64 for a double or a pandas
categorical for a string. So a column has a type only where parsing would otherwise change it.
"""

import re
from typing import Any

import numpy as np
from mlflow.models import ModelSignature, infer_signature
from mlflow.types.schema import AnyType, ColSpec, Schema

from anyboost.data.schema.column import Column
from anyboost.data.schema.level_hashes import hash_in
from anyboost.data.sources.values import level_text
from anyboost.model.model import Model


def signature_of(model: Model, method: str, offset: str | None, example: Any) -> ModelSignature:
    """Describe the columns that the model reads, with its offset's, and what `method` answers."""
    gaps = {name: [None] for name in model.feature_names}
    answer = getattr(model, method)(gaps, offset=None if offset is None else [0.0])
    outputs = infer_signature(model_output=answer).outputs
    return ModelSignature(_inputs(model, offset, example), outputs)


def _inputs(model: Model, offset: str | None, example: Any) -> Schema | None:
    columns = model.schema.columns
    types = ["string" if _needs_text(column) else AnyType() for column in columns]
    if not (model.has_text_names or offset or "string" in types):
        # An array has no text to lose, and a signature would fix its type of number.
        return infer_signature(example).inputs if isinstance(example, np.ndarray) else None
    if not (model.has_text_names or offset):
        return Schema(list(map(ColSpec, types)))
    specifications = {} if offset is None else {offset: ColSpec(AnyType(), offset)}
    for column, kind in zip(columns, types, strict=True):
        # LightGBM wrote underscores for spaces, and MLflow drops a column that it does not know.
        names = dict.fromkeys(
            name
            for name in (
                column.name,
                column.name.replace("_", " "),
                *getattr(example, "columns", ()),
            )
            if isinstance(name, str) and model.schema.conventions.spell(name) == column.name
        )
        specifications |= {name: ColSpec(kind, name, required=len(names) == 1) for name in names}
    return Schema(list(specifications.values()))


def _needs_text(column: Column) -> bool:
    date_format = column.spelling.date_format if column.spelling else None
    is_only_digits = bool(re.fullmatch(r"(%\w)+", date_format or ""))
    return is_only_digits or column.is_free_text or any(map(_may_be_misread, column.levels))


def _may_be_misread(level: str) -> bool:
    """Tell whether a reader of CSV could turn this level into another, as it does 02134."""
    try:
        return level_text(float(level)) != level
    except ValueError:
        is_boolean = level.lower() in ("true", "false") and not level.istitle()
        return is_boolean or hash_in(level) is not None
