"""`evaluate`, which reads its arguments and predicts the rows."""

from dataclasses import replace
from typing import Any

from anyboost.data.schema import find_column
from anyboost.data.sources.source import library_of, read
from anyboost.evaluation.against import Predicted, takes_offset
from anyboost.evaluation.result import Evaluation
from anyboost.evaluation.segments import columns_of
from anyboost.evaluation.tables import evaluate_scores
from anyboost.model.model import Fitted, Model
from anyboost.scoring import predicted
from anyboost.tasks.inputs import Inputs
from anyboost.utils.noting import warn_only


def evaluate(
    model: Fitted,
    X: Any,
    y: Any = None,
    *,
    by: Any = None,
    against: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    exposure: Any = None,
    qid: Any = None,
    pairs: Any = None,
    false_positive_cost: float = 1.0,
    false_negative_cost: float = 1.0,
) -> Evaluation:
    """Measure a fitted model on labelled rows: as a whole, by segment and by decile.

    Parameters
    ----------
    model : fitted estimator or anyboost.Model
        A regressor, classifier, ranker or survival model.
    X, y, sample_weight, offset, exposure, qid, pairs
        As in `fit`, but of rows that the model was not trained on.
    by : column name, array, or a list, dict or frame of those, optional
        Each column cuts the rows into segments. Many different numbers or dates form five bands.
    against : fitted estimator, anyboost.Model, array or column name, optional
        Another model of the same target, or its predictions. A classifier's are probabilities: of
        the positive class, or of each class in the order of `classes_`.
    false_positive_cost, false_negative_cost : float, default=1
        What each of a classifier's two errors costs, in `thresholds`.

    Returns
    -------
    Evaluation
        Print it for a summary. Its tables `scores`, `segments`, `lift`, `double_lift` and
        `thresholds` are in the kind of frame that X is, or None where they do not apply. The 95%
        interval of a column `name` is in `name_low` and `name_high`. docs/how-to/checking.md
        describes the columns.

    Examples
    --------
    >>> import anyboost
    >>> X = {"rooms": [1, 2, 3, 4] * 25, "price": [1, 1, 5, 5] * 25}
    >>> model = anyboost.AnyBoostRegressor(n_estimators=50).fit(X, "price")
    >>> anyboost.evaluate(model, X, "price", by="rooms").segments["actual"].to_pylist()
    [3.0, 1.0, 1.0, 5.0, 5.0]
    """
    if not _is_model(model):
        advice = "score another library's model by giving its predictions as against="
        advice = "a forecaster has its backtest_" if hasattr(model, "horizon") else advice
        raise TypeError(f"evaluate cannot take a {type(model).__name__}: {advice}")
    model, source = model.model_, read(X)
    columns = columns_of(by, source)
    if isinstance(against, str):
        against = source.values(find_column([*map(str, source.names or ())], against, "against"))
    _warn_if_shuffled(X, columns | {"against": against})
    inputs = Inputs(X, y, sample_weight, offset, extra={"qid": qid, "pairs": pairs})
    inputs = replace(inputs, exposure=exposure)
    inputs.warn_if_shuffled()
    inputs = replace(inputs, X=source).read()

    def rows_for(one: Model, other: Model) -> Inputs:
        # A column that an argument names may be a feature of the other model.
        rows = replace(inputs, X=source) if one.schema.named and one is not model else inputs
        return rows if takes_offset(one, other) else replace(rows, offset=None, exposure=None)

    other = against.model_ if _is_model(against) else model
    rows = replace(predicted(model, rows_for(model, other)), offset=inputs.offset)
    if _is_model(against):
        against = Predicted(other, predicted(other, rows_for(other, model)).X)
    costs = false_positive_cost, false_negative_cost
    result = evaluate_scores(
        model, replace(rows, exposure=inputs.exposure), columns, against, costs
    )
    return replace(result, library=library_of(X) or model.frame_library)


def _is_model(value: Any) -> bool:
    return hasattr(type(value), "model_")


def _warn_if_shuffled(X: Any, columns: dict[str, Any]) -> None:
    for name, values in columns.items():
        is_other = (
            hasattr(X, "iloc") and hasattr(values, "iloc") and not X.index.equals(values.index)
        )
        if is_other and X.index.isin(values.index).all():
            warn_only(
                f"{name} has the index of X in another order, but rows are matched by position: "
                "pass it with .loc[X.index], or with .to_numpy() if the order is right"
            )
