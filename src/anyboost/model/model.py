"""The fitted model: all that predicts, explains, saves and exports, without scikit-learn."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from numbers import Integral
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np

from anyboost.data import targets
from anyboost.data.outcomes import as_times
from anyboost.data.queries import QueryColumn
from anyboost.data.schema import Absent, completed, find_column
from anyboost.data.sources.source import library_of, read, to_frame
from anyboost.data.table import Table
from anyboost.explain import dependence, rating, wording
from anyboost.explain.shapley import Explainer, on_response_scale
from anyboost.explain.trees import TreeReader
from anyboost.explain.wording import Outputs
from anyboost.losses.distributions import DISTRIBUTIONS, Distribution
from anyboost.losses.links import LINKS
from anyboost.model import container, content
from anyboost.model.curves import BaselineSurvival
from anyboost.model.intervals import Calibration, find_intervals
from anyboost.model.offsets import lacking, total_offset
from anyboost.model.profile import Drift, DriftCheck, Profile
from anyboost.model.report import FitReport, to_html
from anyboost.parallel.context import ParallelContext, thread_count
from anyboost.utils.arrays import Array
from anyboost.utils.noting import warn_only
from anyboost.utils.text import listing

TaskName = Literal["regression", "classification", "ranking", "survival"]


class Dependence(NamedTuple):
    """A column's values, or a pair of columns', and the mean prediction at each."""

    values: Any
    average: Array


@dataclass(kw_only=True, repr=False, eq=False)
class Model(Outputs):
    """A fitted model. Get one from an estimator's `model_`, or from a file with `Model.load`.

    Attributes
    ----------
    task : {"regression", "classification", "ranking", "survival"}
    classes : array or None
        A classifier's labels, in the order of the columns of `predict_proba`.
    target_names : tuple of str or None
        The names of several targets or labels, in the order of the predictions' columns.
    feature_names : list of str
        The columns that it reads.
    quantiles : tuple of float
        The levels that a quantile model predicts; otherwise empty.
    threshold : float or None
        With two classes, the probability from which the positive one is predicted, apart from any
        class weights; None is the likelier. It may be changed at any time, and is saved.
    n_jobs : int or None
        The threads to predict with; None is every core. It may be changed at any time.

    Examples
    --------
    >>> import anyboost
    >>> X, y = {"rooms": [1, 2, 3, 4] * 25}, [1, 1, 5, 5] * 25
    >>> anyboost.AnyBoostRegressor(n_estimators=50).fit(X, y).save("price.abm")
    >>> round(anyboost.Model.load("price.abm").predict_row({"rooms": 4}))
    5
    """

    task: TaskName
    report: FitReport
    weight_ratio: float | None = None  # the positive class's weight over the other's
    threshold: float | None = None
    calibration: Calibration | None = None
    target_limits: Array | None = None  # (targets, 2): what a regressor's targets can be
    profile: Profile | None = None  # of the training rows
    oof_predictions: Array | None = None  # for the estimator; no file or pickle holds them
    query_column: QueryColumn | None = None
    baseline: BaselineSurvival | None = None
    has_text_names: bool = False  # the training table's columns all had strings for names
    frame_library: str | None = None  # that the training table came from
    needs_offset: bool = False  # it was fitted with one, or with an exposure
    is_centred: bool = False  # each row's scores are shown less their mean, as in LogitBoost
    notes: dict[str, Any] = field(default_factory=dict)  # how the fit read its rows
    estimator: str = "the model"  # the class that fitted it, and that class's `parameters`
    parameters: dict[str, Any] = field(default_factory=dict)
    n_jobs: int | None = None

    def __repr__(self) -> str:
        return (
            f"<Model: {self.task}, {len(self.feature_names)} columns, {len(self.ensemble)} rounds>"
        )

    def _repr_html_(self) -> str:
        return to_html(self.estimator, self.feature_names, self.ensemble, self.report)

    @property
    def feature_names(self) -> list[str]:
        return self.schema.names

    # Predicting.

    def predict(
        self, X: Any, *, offset: Any = None, exposure: Any = None, absent: Absent = "error"
    ) -> Array:
        """Return a prediction for each row. Columns are matched by name, and categories by value.

        `offset` and `exposure` are numbers or the name of a column, as in `fit`. `exposure=1` gives
        the rate for one unit. With `absent="missing"`, a column or key that X lacks counts as a
        missing value.
        """
        X = completed(X, self.schema, absent)
        return self._predictions(self.raw_scores(X, offset, exposure))

    def predict_proba(self, X: Any, *, offset: Any = None, absent: Absent = "error") -> Array:
        """Return the probability of each class, shaped (rows, classes)."""
        self.require_classes("predict_proba")
        return self._response(self.raw_scores(completed(X, self.schema, absent), offset))

    def decision_function(
        self, X: Any, *, offset: Any = None, exposure: Any = None, absent: Absent = "error"
    ) -> Array:
        """Return the raw scores, before the link.

        Two classes have one, in favour of the second of `classes` whichever is the `pos_label`.
        """
        X = completed(X, self.schema, absent)
        return self._class_scores(self.raw_scores(X, offset, exposure))

    def predict_row(
        self,
        row: Mapping[Any, Any],
        *,
        offset: Any = None,
        exposure: Any = None,
        absent: Absent = "error",
    ) -> Any:
        """Do `predict` quickly for one row, which is a dict by column name."""
        return self._predictions(self._row_scores(row, offset, exposure, absent))[0]

    def predict_proba_row(
        self, row: Mapping[Any, Any], *, offset: Any = None, absent: Absent = "error"
    ) -> Array:
        """Do `predict_proba` quickly for one row, which is a dict by column name."""
        self.require_classes("predict_proba_row")
        return self._response(self._row_scores(row, offset, None, absent))[0]

    def predict_interval(
        self, X: Any, coverage: float = 0.9, *, offset: Any = None, exposure: Any = None
    ) -> Array:
        """Return bounds, shaped (rows, 2), that should hold this share of new targets.

        They stay within what a target can be. With several targets the shape is (rows, targets, 2).
        """
        if self.task != "regression":
            raise ValueError(f"predict_interval needs a regressor, but this is an {self.estimator}")
        scores = self.raw_scores(X, offset, exposure)
        bounds = find_intervals(self.link, scores, self.calibration, coverage)
        if self.target_limits is not None:
            bounds = bounds.clip(self.target_limits[:, :1], self.target_limits[:, 1:])
        return bounds[:, 0] if bounds.shape[1] == 1 else bounds

    def predict_distribution(self, X: Any, *, offset: Any = None, exposure: Any = None) -> Any:
        """Return a frozen SciPy distribution, whose parameters have an entry for each row."""
        family = self.require_distribution("predict_distribution")
        return family.frozen(self.raw_scores(X, offset, exposure))

    def predict_survival(self, X: Any, times: Any, *, offset: Any = None) -> Array:
        """Return each row's chance of having had no event by each time, shaped (rows, times)."""
        baseline = self.require_baseline("predict_survival")
        return baseline.curves(self.raw_scores(X, offset)[:, 0], as_times(times))

    def staged_predict(
        self, X: Any, *, offset: Any = None, exposure: Any = None
    ) -> Iterator[Array]:
        """Yield what `predict` would give after each round.

        The rounds of a blend are those of its boosted trees. Its other members count in full from
        the first round on.
        """
        return map(self._predictions, self._staged(X, offset, exposure))

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """Yield what `predict_proba` would give after each round."""
        self.require_classes("staged_predict_proba")
        return map(self._response, self._staged(X, offset))

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """Yield what `decision_function` would give after each round."""
        return map(self._class_scores, self._staged(X, offset))

    def check_data(self, X: Any) -> Any:
        """Return a table of how each column of X differs from that of training, worst first.

        Returns
        -------
        frame, of the kind that X is
            `column`; `difference`, the share of rows that would have to change for its values to
            be spread as in training; `reliance`, its share of the gain; `impact`, their product,
            or 0 if the difference is small or may be chance; and `finding`, what changed.
        """
        check = DriftCheck(self.profile, self.schema, self.ensemble)
        check.add(self.encode(X, to_show=True))
        columns = map(list, zip(*check.result(), strict=True))
        return self.as_frame(dict(zip(Drift._fields[:-1], columns, strict=False)), like=X)

    # Explaining.

    def importances(self, kind: str = "gain") -> Array:
        """Return for each column the total "gain" of its splits, or their number ("split")."""
        if kind not in ("gain", "split"):
            raise ValueError(f"kind must be 'gain' or 'split'; got {kind!r}")
        return self.ensemble.importances(kind)

    def shap_values(
        self,
        X: Any,
        *,
        scale: str = "raw",
        offset: Any = None,
        exposure: Any = None,
        background: Any = None,
    ) -> Array:
        """Return each column's part in each row's raw score, then the base value with any offset.

        The shape is (rows, columns + 1), or (rows, columns + 1, scores) if a row has several. Rows
        are compared with those of `background`, or else with the training rows. With
        `scale="response"` the values add up to the prediction, or to a classifier's probabilities.
        """
        if scale not in ("raw", "response"):
            raise ValueError(f"scale must be 'raw' or 'response'; got {scale!r}")
        table, offset = self.read_rows(X, offset, exposure)
        values = self._shap_values(table, offset, background, scale == "response")
        if scale == "raw":
            return self._decisions(values)
        if values.shape[-1] == 1:
            return values[..., 0]
        return values[..., self.positive] if len(self.ensemble.base) == 1 else values

    def shap_interaction_values(
        self, X: Any, *, offset: Any = None, exposure: Any = None, background: Any = None
    ) -> Array:
        """Return each pair of columns' part in each raw score, with main effects on the diagonal.

        The shape is (rows, columns, columns), with one more axis if a row has several scores. A
        row's matrix is symmetric, and sums along either side to its `shap_values`.
        """
        table, offset = self.read_rows(X, offset, exposure)
        usual = None if background is None else self.encode(background)
        with self.threads() as parallel:
            values = Explainer(self.ensemble, table, usual, parallel, True).interaction_values()
        if len(self.quantiles) > 1:
            order = self.raw_scores(table, offset).argsort()
            values = np.take_along_axis(values, order[:, None, None], axis=3)
        return self._decisions(values)

    def explain(
        self,
        X: Any,
        *,
        scale: str = "raw",
        offset: Any = None,
        exposure: Any = None,
        background: Any = None,
    ) -> Any:
        """Return the rows' `shap_values` as a `shap.Explanation`, for that package's plots."""
        table, offset = self.read_rows(X, offset, exposure, to_show=True)
        values = self.shap_values(table, scale=scale, offset=offset, background=background)
        return wording.to_explanation(self, table, values)

    def reasons(
        self,
        X: Any,
        top: int = 3,
        *,
        direction: str = "both",
        output: Any = None,
        long: bool = False,
        offset: Any = None,
        exposure: Any = None,
        background: Any = None,
    ) -> Any:
        """Return a table of the columns that moved each row's prediction most, in words.

        It has a row for each of X, and the columns `reason_1` to `reason_<top>`. A `direction` of
        "up" or "down" keeps only what raises or lowers the prediction. `output` is the class, the
        target's name, or the position of the quantile or target, to explain.

        With `long=True` it has a line for each reason: the `row`'s position in X, the `rank`, the
        `output` if there are several, the `column`, its `value` as text, the `effect` on the
        prediction or probability, and the `reason` in words. Under a log link the effect is on the
        logarithm, and `factor` is what it multiplies the prediction by.
        """
        if not isinstance(top, Integral) or top < 1:
            raise ValueError(f"top must be a whole number of at least 1; got {top!r}")
        if direction not in ("both", "up", "down"):
            raise ValueError(f"direction must be 'both', 'up' or 'down'; got {direction!r}")
        table, offset = self.read_rows(X, offset, exposure, to_show=True)
        values = self._shap_values(table, offset, background, as_response=not self.link.is_positive)
        lines = wording.reasons(self, table, values, top, direction, output)
        if long:
            return self.as_frame(lines, X)
        sentences = wording.by_rank(lines, len(table), min(top, len(self.feature_names)))
        return self.as_frame(sentences, X, X.index if library_of(X) == "pandas" else None)

    def rating_table(self) -> Any:
        """Return a model of main effects and pairs as a table of their bands and effects.

        The table alone gives the predictions; docs/how-to/glass-box.md says how. A glass box adds
        each effect's standard error, and its band's rows, exposure and rates in training.
        """
        with self.threads() as parallel:
            return self.as_frame(rating.rating_table(self, parallel))

    def scorecard(self, points: float = 600, odds: float = 50, double: float = 20) -> Any:
        """Return the rating table of a classifier of two classes in whole points, which add up.

        A total of `points` means `odds` to one against the positive class, such as a default, and
        every `double` points more make those odds twice as long.
        """
        with self.threads() as parallel:
            return self.as_frame(rating.scorecard(self, parallel, points, odds, double))

    def partial_dependence(
        self, X: Any, column: Any, *, points: int = 30, offset: Any = None, exposure: Any = None
    ) -> Dependence:
        """Return up to `points` of a column's values, and the mean prediction at each.

        Every row is given the value in turn. A classifier has a mean probability for each class.
        For a pair of columns, `values` is a pair too, and `average` has an axis for each.
        """
        table, offset = self.read_rows(X, offset, exposure, to_show=True)
        positions = dependence.positions_of(self.schema, column)
        grids, average = self.dependence(table, dict.fromkeys(positions, points), offset)
        columns = [dependence.labelled(self.schema, table, position) for position in positions]
        values = tuple(map(wording.natural, columns, grids))
        average = average[..., 0] if average.shape[-1] == 1 and self.classes is None else average
        return Dependence(values if values[1:] else values[0], average)

    def margins(self, X: Any, y: Any) -> Array:
        """Return for each row the true class's lead over the best other, from -1 to 1.

        It is a share of the vote for a voting method, and otherwise of the probability.
        """
        scores, says = self.raw_scores(X), self.report.details.get("coefficients_")
        numbers = self.class_numbers(y, len(scores))
        return self._margins(scores, numbers, 0 if says is None else says.sum())

    def staged_margins(self, X: Any, y: Any) -> Iterator[Array]:
        """Yield what `margins` would give after each round."""
        table, says = self.read_rows(X, None, None)[0], self.report.details.get("coefficients_")
        totals = repeat(0.0) if says is None else says.cumsum()
        numbers = repeat(self.class_numbers(y, len(table)))
        return map(self._margins, self._staged(table, None), numbers, totals)

    def apply(self, X: Any) -> Array:
        """Return the leaf that each row reaches in each tree, shaped (rows, trees)."""
        table = self.encode(X)
        with self.threads() as parallel:
            return self.ensemble.apply(table, parallel)

    def tree_table(self) -> Any:
        """Return a `pyarrow.Table` with a row for every node of every tree."""
        return TreeReader(self.ensemble, self.schema).table()

    def tree_text(self, tree: int = 0) -> str:
        """Return one tree as nested conditions. Trees are numbered as the columns of `apply`."""
        return TreeReader(self.ensemble, self.schema).text(tree)

    # Saving and exporting.

    def save(self, path: container.FilePath) -> None:
        """Write one file, which `Model.load` and `anyboost.load` read."""
        content.save(vars(self), path)

    @classmethod
    def load(cls, path: container.FilePath) -> Self:
        """Read a file that `save` or `anyboost train` wrote, in this or any earlier release."""
        return cls(**content.load(path))

    def __getstate__(self) -> dict[str, Any]:
        document, arrays = content.pack(vars(self))
        return document | {"version": container.VERSION, "arrays": arrays, "n_jobs": self.n_jobs}

    def __setstate__(self, state: dict[str, Any]) -> None:
        container.check_version(state["version"], "the pickle")
        vars(self).update(content.unpack(state, state["arrays"]), n_jobs=state["n_jobs"])

    def to_onnx(self) -> Any:
        """Return the model as an `onnx.ModelProto`, whose first output is what `predict` gives.

        A model fitted on a frame has one (rows, 1) input for each column: strings for categories,
        with "" for missing, and doubles for the rest. See docs/how-to/serving.md.
        """
        from anyboost.export.onnx import to_onnx

        return to_onnx(self, self.needs_offset, self.cutoff)

    # The steps of the methods above, for anyboost's other packages. They are not public.

    @property
    def model_(self) -> Self:
        return self

    @property
    def cutoff(self) -> float | None:
        """The threshold among the probabilities that the model gives, which class weights tilt."""
        content.check_threshold(self.threshold, self.classes, self.link)
        return reweigh(self.threshold, self.weight_ratio or 1)

    @property
    def offset_arguments(self) -> tuple[str, ...]:
        """Which of "offset" and "exposure" it was fitted with."""
        return tuple(self.notes.get("offset_arguments", ["offset"])) if self.needs_offset else ()

    def threads(self) -> ParallelContext:
        return ParallelContext(thread_count(self.n_jobs))

    def encode(self, X: Any, *, to_show: bool = False) -> Table:
        """Return the user's rows as numbers and codes. Rows that are encoded already pass through.

        Rows that are `to_show` also keep the texts of the levels that the model cannot name.
        """
        if isinstance(X, Table):
            return X
        source = read(X)
        if self.query_column is not None:
            source = self.query_column.drop_from(source, self.schema)
        schema = wording.with_texts(self.schema) if to_show else self.schema
        return schema.encode(source, self.estimator)

    def as_frame(self, columns: Mapping[str, Any], like: Any = None, index: Any = None) -> Any:
        """Return results in the kind of frame that `like` is, or else that training had."""
        return to_frame(columns, library_of(like) or self.frame_library, index)

    def read_rows(
        self, X: Any, offset: Any, exposure: Any, *, to_show: bool = False
    ) -> tuple[Table, Array | None]:
        """Return X encoded, and its `check_offset`. The offset and exposure may name columns."""
        if not isinstance(X, Table):  # whose offset holds any exposure by now
            self._warn_if_lacking(offset, exposure)
        given = {"offset": offset, "exposure": exposure}
        for name, column in given.items():
            if isinstance(column, str):
                X = read(X)
                given[name] = X.values(find_column([*map(str, X.names or ())], column, name))
        table = self.encode(X, to_show=to_show)
        return table, self.check_offset(rows=len(table), **given)

    def check_offset(self, offset: Any, rows: int, exposure: Any = None) -> Array | None:
        """Return what the two add to the raw scores, shaped (rows, 1) or (rows, outputs)."""
        if offset is None and exposure is None:
            return None
        link, outputs = self.ensemble.link, len(self.ensemble.base)
        if (checked := targets.as_offset(offset, rows)) is not None:
            refuse_offset_to_votes(link, self.estimator)
            labels = () if self.classes is None else tuple(map(str, self.classes.tolist()))
            names = targets.column_names(offset)
            checked = targets.match_offset(checked, names, self.target_names or labels)
            targets.check_offset_width(checked.shape[1], outputs)
        return total_offset(link, outputs, checked, targets.as_exposure(exposure, rows))

    def raw_scores(self, X: Any, offset: Any = None, exposure: Any = None) -> Array:
        """Return the scores before the link, shaped (rows, outputs), which SHAP values sum to."""
        is_row = type(X) is np.ndarray and X.shape == (1, len(self.schema.columns))
        is_plain = offset is None and exposure is None and not self.needs_offset
        if is_row and is_plain and self.schema.is_plain and X.dtype.kind == "f":
            return self.ensemble.predict_row(X)
        table, offset = self.read_rows(X, offset, exposure)
        with self.threads() as parallel:
            return self.ensemble.predict(table, offset, parallel)

    def dependence(self, table: Table, points: Mapping[int, int], offset: Any) -> Dependence:
        """Return encoded grids of so many `points`, by position, and the mean responses on them."""
        grids = {at: dependence.grid_of(table, at, count) for at, count in points.items()}
        if empty := [self.schema.names[at] for at, grid in grids.items() if not len(grid)]:
            raise ValueError(
                f"column {empty[0]!r} of X has only missing or unseen values: pass rows like those "
                "of training"
            )
        tables = dependence.with_each_value(table, grids)
        with self.threads() as parallel:
            scores = (self.ensemble.predict(rows, offset, parallel) for rows in tables)
            means = np.array([self._response(one).mean(axis=0) for one in scores])
        return Dependence([*grids.values()], means.reshape(*map(len, grids.values()), -1))

    def require_classes(self, purpose: str) -> Array:
        if self.classes is None:
            raise ValueError(f"{purpose} needs a classifier, but this is an {self.estimator}")
        return self.classes

    def require_distribution(self, purpose: str) -> Distribution:
        if self.link.distribution is None:
            raise ValueError(f"{purpose} needs a model whose loss is {listing(DISTRIBUTIONS)}")
        return self.link.distribution

    def require_baseline(self, purpose: str) -> BaselineSurvival:
        if self.baseline is None:
            raise ValueError(f"{purpose} needs a survival model, but this is an {self.estimator}")
        return self.baseline

    def class_numbers(self, y: Any, rows: int) -> Array:
        """Return each label's position in `classes`."""
        if self.link.is_multilabel:
            raise ValueError("this needs one class for each row, but the model has many labels")
        labels, classes = targets.as_array(y, "y", rows), self.require_classes("margins")
        return targets.number_labels(labels, classes, "y").astype(np.intp)

    def _margins(self, scores: Array, numbers: Array, total_vote: float) -> Array:
        """Return the margins (Schapire et al. 1998) in the vote or, without one, in probability."""
        if not total_vote or self.link.averages_votes:
            shares = self.link.inverse(scores)
        elif scores.shape[1] == 1:
            shares = scores * (-0.5, 0.5) / total_vote
        else:
            shares = scores / (self.link.vote_range * total_vote)
        ranks = numbers if self.class_ranks is None else self.class_ranks[numbers]
        is_true = ranks[:, None] == np.arange(shares.shape[1])
        return (shares[is_true] - np.where(is_true, -np.inf, shares).max(axis=1)).clip(-1, 1)

    def _warn_if_lacking(self, offset: Any, exposure: Any) -> None:
        if self.needs_offset and (name := lacking(self.offset_arguments, offset, exposure)):
            rate = ", so this is the rate for one unit: pass each row's, or exposure=1"
            hint = rate if name == "exposure" else ""
            warn_only(f"the model was fitted with {name}=, but none is given here{hint}")

    def _row_scores(self, row: Any, offset: Any, exposure: Any, absent: Absent) -> Array:
        if isinstance(offset, str) or isinstance(exposure, str):
            return self.raw_scores(completed([row], self.schema, absent), offset, exposure)
        row, schema = self.schema.values_of(row, absent), self.schema
        scores = self.ensemble.predict_row(schema.encode_row(row), schema.texts_of_row(row))
        if offset is not None:
            offset = dict(offset) if hasattr(offset, "keys") else [offset]
        self._warn_if_lacking(offset, exposure)
        checked = self.check_offset(offset, 1, exposure)
        return scores if checked is None else scores + checked

    def decide(self, probabilities: Array) -> Array:
        """Return the position in `classes` of each row's prediction."""
        if (cutoff := self.cutoff) is None:
            return probabilities.argmax(axis=1)
        return np.where(probabilities[:, self.positive] >= cutoff, self.positive, 1 - self.positive)

    def _shap_values(self, table: Table, offset: Any, background: Any, as_response: bool) -> Array:
        """Return values shaped (rows, columns + 1, outputs), or with responses for the outputs."""
        usual = None if background is None else self.encode(background)
        with self.threads() as parallel:
            values = Explainer(self.ensemble, table, usual, parallel).shap_values()
        if offset is not None:
            values[:, -1] += offset
        if len(self.quantiles) > 1:  # as `predict` puts quantiles that cross in order
            return np.take_along_axis(values, values.sum(axis=1, keepdims=True).argsort(), axis=2)
        if as_response and (family := self.link.distribution) and family.is_symmetric:
            return values[..., :1]
        if as_response and not self.link.is_identity:
            return on_response_scale(values, self._response)
        return values

    def _staged(self, X: Any, offset: Any, exposure: Any = None) -> Iterator[Array]:
        table, offset = self.read_rows(X, offset, exposure)
        return self.ensemble.staged(table, offset, thread_count(self.n_jobs))

    def _response(self, scores: Array) -> Array:
        response = self.link.inverse(scores)
        return response if self.class_ranks is None else response[:, self.class_ranks]

    def _predictions(self, scores: Array) -> Array:
        if self.classes is None:
            predictions = self._response(scores)
            return predictions[:, 0] if predictions.shape[1] == 1 else predictions
        if self.threshold is not None:
            return self.classes.take(self.decide(self._response(scores)))
        return np.asarray(self.ranked_classes).take(self.link.likeliest(scores, len(self.classes)))

    def _class_scores(self, scores: Array) -> Array:
        is_reversed = not (self.positive or self.link.is_ordinal)
        return -self._decisions(scores) if is_reversed else self._decisions(scores)

    def _decisions(self, scores: Array) -> Array:
        """Return scores as users see them. Their last axis is dropped if it has only one output."""
        if scores.shape[-1] == 1 or self.link.is_ordinal:
            return scores[..., 0]
        # Taking the mean off here, not in each leaf, keeps a class's trees to one output.
        return scores - scores.mean(axis=-1, keepdims=True) if self.is_centred else scores


def reweigh(probability: float | None, ratio: float) -> float | None:
    """Return the probability whose odds are `ratio` times these."""
    if probability is None or ratio == 1:
        return probability
    return probability * ratio / (probability * ratio + 1 - probability)


def refuse_offset_to_votes(link: str, estimator: str) -> None:
    if LINKS[link].averages_votes:
        raise ValueError(
            f"{estimator} takes a mean of votes, to which an offset cannot be added: "
            "leave offset out, or use AdaBoostClassifier"
        )


class Fitted(Protocol):  # an estimator, or its `Model`
    @property
    def model_(self) -> Model: ...
