"""The command's checks: cross-validation in `train`, and data drift in `predict`."""

from typing import Any

import pyarrow as pa

import anyboost
from anyboost.cli.messages import note, say, warn
from anyboost.cli.output import probability_name, write_tables
from anyboost.data.sources.arrow import take_rows
from anyboost.explain.dependence import sample_rows
from anyboost.io.rows import FileRows, labels_among
from anyboost.model.drift import DriftCheck
from anyboost.model.model import Model
from anyboost.utils.text import counted, listing

_ROWS_OF_BATCH, _MOST_WARNINGS = 2000, 5


def cross_validate(
    model: Any, arguments: dict[str, Any], roles: dict[str, str], folds: int, output: str | None
) -> None:
    result = anyboost.cross_validate(model, **arguments, cv=folds)
    for line in repr(result).split("\n"):
        say(line)
    if output is None:
        return
    values = result.predictions.reshape(len(result.folds), -1).T
    names = [f"prediction_{place}" for place in range(1, len(values) + 1)]
    if labels := labels_among(roles):
        names = [probability_name(roles[role]) for role in labels]
    elif result.classes is not None:
        names = list(map(probability_name, result.classes))
    elif len(values) == 1:
        names = ["prediction"]
    elif levels := result.models[0].model_.quantiles:
        names = [f"quantile_{level:g}" for level in levels]
    columns = [pa.array(own, mask=result.folds < 0) for own in (result.folds, *values)]
    rows = write_tables(iter([pa.table(columns, ["fold", *names])]), output)
    say(f"Wrote out-of-fold predictions for {counted(rows, 'row')} to {output}")


class DriftWatch:
    """Compares a sample of each batch with the training rows, and warns at the end."""

    def __init__(self, model: Model) -> None:
        self._model, self._has_rows = model, False
        self._check = model.profile and DriftCheck(model.profile, model.schema, model.ensemble)

    def add(self, rows: FileRows) -> None:
        if self._check and len(rows):
            self._has_rows, sample = True, sample_rows(len(rows), _ROWS_OF_BATCH)
            self._check.add(self._model.encode(take_rows(rows.X, sample), to_show=True))

    def tell(self) -> None:
        if not self._check:
            return note("The model has no profile of its training rows to check these against")
        found = [one for one in self._check.result() if one.matters] if self._has_rows else []
        for one in found[:_MOST_WARNINGS]:
            warn(
                f"column {one.column!r}, with {one.reliance:.0%} of the model's gain, is unlike "
                f"its training rows: {one.finding}"
            )
        if others := [one.column for one in found[_MOST_WARNINGS:]]:
            warn(f"also unlike the training rows: {listing(others)}; see anyboost report")
