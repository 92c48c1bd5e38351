"""`anyboost train --scheduler`: the workers read the files, and this process sees no rows."""

import contextlib
import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from typing import Any

import dask
import numpy as np
from distributed import Client

import anyboost.dask
from anyboost.cli import pieces
from anyboost.cli.cells.column import Reading
from anyboost.cli.cells.text import Place
from anyboost.cli.fitting import Machine
from anyboost.cli.layout import Layout, Roles
from anyboost.cli.messages import listing, quoted, warn
from anyboost.cli.options import FileOptions
from anyboost.cli.output import check_output
from anyboost.cli.pieces import Piece, Survey
from anyboost.cli.rows import Rows
from anyboost.cli.training_data import Choices, TrainingData, numeric_target
from anyboost.dask.partitions import Pieces, settle
from anyboost.data import limits


@contextlib.contextmanager
def connected(address: str, output: str) -> Iterator[Machine]:
    try:
        client = Client(address)
    except OSError as error:
        raise ValueError(f"no scheduler answers at {address}: {error}") from error
    with client:
        try:
            yield _Cluster(client, output)
        except RuntimeError as error:
            raise ValueError(str(error)) from error


@dataclass(frozen=True)
class _SpreadRows:
    """Stands in for `Rows`."""

    lazy: Rows
    rows: int
    gaps: dict[str, int]

    def __len__(self) -> int:
        return self.rows

    def queries(self) -> None:
        """They are not counted."""

    def missing(self) -> dict[str, int]:
        return self.gaps

    def fit_arguments(self) -> dict[str, Any]:
        return self.lazy.fit_arguments()


class _Cluster(Machine):
    def __init__(self, client: Client, output: str) -> None:
        self._client, self._output = client, output

    def adopt(self, model: Any) -> Any:
        twin = getattr(anyboost.dask, type(model).__name__, None)
        if twin is None:
            raise ValueError(f"a model of {type(model).__name__} cannot be trained on a cluster")
        adopted = twin()
        vars(adopted).update(vars(model))
        return adopted

    def model_data(self, layout: Layout, data: str, options: FileOptions, roles: Roles) -> Any:
        found = self._pieces(data)
        checks = self._each(pieces.check, found, layout=layout, options=options, roles=roles)
        weighted = [has_weights for has_weights, _ in checks]
        if any(weighted) and not all(weighted):
            raise ValueError(
                f"{found[weighted.index(False)].path} has no column {quoted(str(roles.weight))}; "
                "give all the files the same columns"
            )
        # The quietest piece speaks for all: a column is not empty just because one piece of it is.
        for line in min((lines for _, lines in checks), key=len):
            warn(line)
        roles = roles if all(weighted) else replace(roles, weight=None)
        return _spread(found, layout, options, roles, {})

    def training_data(self, data: str, options: FileOptions, choices: Choices) -> TrainingData:
        found = self._pieces(data)
        surveys = self._each(pieces.survey, found, options=options, choices=choices)
        if labels := _labels_in_places(surveys):
            warn(
                f"{data} has text in {listing(labels)} in some files only, so all of it is read as "
                "categories; --missing names text that means no value"
            )
            choices = replace(choices, categorical=[*choices.categorical, *labels])
            surveys = self._each(pieces.survey, found, options=options, choices=choices)
        layout, reason = _with_target(_merged(found, surveys), data, found, surveys, choices)
        left_out = {n: why for n, why in surveys[0].left_out.items() if n not in layout.features}
        _pass_on_warnings(found, surveys, layout)
        gaps = {
            name: sum(s.missing.get(name, p.rows) for p, s in zip(found, surveys, strict=True))
            for name in layout.features
        }
        rows = _spread(found, layout, options, layout.roles, gaps)
        return TrainingData(rows, layout, reason, left_out)

    def _pieces(self, data: str) -> list[Piece]:
        found, paths = pieces.find_pieces(data, len(self._client.nthreads()))
        check_output(self._output, paths)
        return found

    def _each(self, look: Callable[..., Any], found: list[Piece], **arguments: Any) -> list[Any]:
        futures = self._client.map(functools.partial(look, **arguments), found, pure=False)
        settle(self._client, futures)
        return self._client.gather(futures)


def _spread(
    found: list[Piece], layout: Layout, options: FileOptions, roles: Roles, gaps: dict[str, int]
) -> _SpreadRows:
    read = functools.partial(pieces.read, layout=layout, options=options, roles=roles)
    shared = dask.delayed(read, pure=False)
    tables = [dask.delayed(operator.call)(shared, dask.delayed(p, traverse=False)) for p in found]
    lazy = {
        name: Pieces([dask.delayed(getattr)(table, name) for table in tables])
        for name in ("X", *roles.named())
    }
    return _SpreadRows(Rows(**lazy), sum(piece.rows for piece in found), gaps)


def _labels_in_places(surveys: list[Survey]) -> list[str]:
    """The columns that are labels in some pieces, and only look like something else in others."""
    kinds = {(name, one.kind) for s in surveys for name, one in s.layout.features.items()}
    counts = Counter(name for name, _ in kinds)
    names = [name for name, kind in kinds if kind == "category" and counts[name] > 1]
    if len({survey.numbers is None for survey in surveys}) > 1:
        names.append(str(surveys[0].layout.roles.target))
    return names


def _merged(found: list[Piece], surveys: list[Survey]) -> Layout:
    features: dict[str, Reading] = {}
    roles: dict[str, Reading] = {}
    levels: dict[str, dict[str, None]] = {}
    for piece, survey in zip(found, surveys, strict=True):
        if odd := set(survey.names) ^ set(surveys[0].names):
            raise ValueError(
                f"only one of {found[0].path} and {piece.path} has the column "
                f"{listing(sorted(odd))}; give all the files the same columns"
            )
        for known, own in (features, survey.layout.features), (roles, survey.layout.role_readings):
            for name, reading in own.items():
                known[name] = _agreed(known.get(name, reading), reading, Place(piece.label, name))
        for name, seen in survey.layout.levels.items():
            levels.setdefault(name, {}).update(dict.fromkeys(seen))
    return replace(
        surveys[0].layout,
        features={name: features[name] for name in surveys[0].names if name in features},
        levels={name: tuple(seen)[: limits.LEVELS] for name, seen in levels.items()},
        role_readings=roles,
    )


def _agreed(earlier: Reading, later: Reading, place: Place) -> Reading:
    pairs = list(zip(astuple(earlier), astuple(later), strict=True))
    for first, second in pairs:
        if None not in (first, second) and first != second:
            raise ValueError(
                f"{place} is read as {quoted(second)}, but as {quoted(first)} in earlier rows; "
                "store it with one type in every file"
            )
    return Reading(*[second if first is None else first for first, second in pairs])


def _with_target(
    layout: Layout, data: str, found: list[Piece], surveys: list[Survey], choices: Choices
) -> tuple[Layout, str]:
    """The layout with its task and classes, and the reason for that task."""
    if surveys[0].numbers is None:
        classes = np.unique(np.concatenate([survey.layout.classes for survey in surveys]))
        return replace(layout, classes=classes), surveys[0].reason
    numbers = np.unique(np.concatenate([s.numbers for s in surveys if s.numbers is not None]))
    place, rows = Place(data, str(layout.roles.target)), sum(piece.rows for piece in found)
    many = f"{quoted(place.column)} holds over {limits.CLASSES:,} different numbers"
    if len(numbers) > limits.CLASSES and choices.task == "classification":
        raise ValueError(f"{many}, which are not classes; give --task regression")
    if len(numbers) > limits.CLASSES and choices.task is None:
        choices = replace(choices, task="regression", reason=many)
    task, reason, values = numeric_target(place, numbers, rows, choices)
    labels = np.unique(values) if task == "classification" else None
    return replace(layout, task=task, classes=labels), reason


def _pass_on_warnings(found: list[Piece], surveys: list[Survey], layout: Layout) -> None:
    """One for each column that has any. A column is not empty just because one piece of it is."""
    told = set()
    for piece, survey in zip(found, surveys, strict=True):
        for name in survey.names:
            if name in told or (name in survey.left_out and name in layout.features):
                continue
            for line in survey.warnings:
                if line.startswith(str(Place(piece.label, name))):
                    told.add(name)
                    warn(line)
