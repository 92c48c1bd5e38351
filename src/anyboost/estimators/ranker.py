"""The ranker."""

from typing import Any, ClassVar, Self

from anyboost import scoring
from anyboost.estimators import allowed
from anyboost.estimators.general import AnyBoost
from anyboost.estimators.parameters import estimator_class, parameter
from anyboost.tasks.inputs import Inputs, validation_with_queries


@estimator_class
class AnyBoostRanker(AnyBoost):
    """Learning to rank: within a query, a higher prediction belongs higher in the list.

    Rows that are held out or sampled are always whole queries.

    Attributes
    ----------
    qid_column_ : str or None
        The column of X that held the queries, if one did.
    position_bias_ : dict or None
        If `fit` was given `position`: by position, its clicks over those of the most clicked one,
        for rows of equal relevance.

    Examples
    --------
    >>> from anyboost import AnyBoostRanker
    >>> X = {"match": [0.1, 0.5, 0.9] * 30, "search": [row // 3 for row in range(90)]}
    >>> model = AnyBoostRanker(n_estimators=20).fit(X, [0, 1, 2] * 30, qid="search")
    >>> model.predict({"match": [0.9, 0.1, 0.5]}).argsort().tolist()
    [1, 2, 0]
    """

    loss: Any = parameter("auto", allowed.checked_later("'auto', 'lambdamart', 'qbrank'"))
    """LambdaMART learns from grades, and QBRank from pairs, grades or both. "auto" is LambdaMART,
    or QBRank when `fit` is given `pairs`."""

    truncation: int | None = parameter(30, allowed.NONE | allowed.whole(1))
    """LambdaMART weighs each pair by the NDCG at this cut-off. None is the whole list. The time of
    a round grows with the rows times this number."""

    gain: str = parameter("exponential", allowed.one_of("exponential", "linear"))
    """Under "exponential" a grade is worth 2**grade - 1. Under "linear" it is worth the grade
    itself, less the query's lowest if that is negative."""

    normalize: bool | str = parameter("auto", allowed.FLAG)
    """Whether to keep far-apart pairs, and queries with many pairs, from dominating LambdaMART.
    "auto" does so for trees, as LightGBM does. False is the paper's method."""

    pair_weight: float = parameter(0.5, allowed.ZERO_TO_ONE)
    """The share of QBRank's loss that comes from pairs. The rest comes from grades, so 0 gives
    least-squares boosting."""

    margin: float | str = parameter("auto", allowed.NOT_NEGATIVE)
    """The lead that QBRank asks of a winner. "auto" is 1 for a pair that was given, and the
    difference in grade for one that was derived. `fit(margins=)` gives one for each pair."""

    task = "ranking"
    # With scikit-learn's metadata routing on, searches pass qid along unasked.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"qid": True, "position": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"qid": True}

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        pairs: Any = None,
        margins: Any = None,
        position: Any = None,
        offset: Any = None,
        exposure: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        qid_val: Any = None,
        eval_set: Any = None,
        eval_qid: Any = None,
        groups: Any = None,
    ) -> Self:
        """Train on grades `y`, on `pairs` (rows of a winner's and a loser's position), or on both.

        `qid` gives each row's query, or names the column of X that does, which is then no feature.
        `qid_val` does so for `X_val`, and the list `eval_qid` for `eval_set`. `margins` has one
        entry for each pair. `sample_weight` may be a dict by query.

        If `y` counts clicks, `position` says where each row was shown, or names the column that
        does. Each position's bias is then learned apart, and left out of the predictions.
        """
        extra = {"qid": qid, "pairs": pairs, "margins": margins, "position": position}
        validation = validation_with_queries(X_val, y_val, qid_val, eval_set, eval_qid)
        inputs = Inputs(X, y, sample_weight, offset, groups, extra, exposure=exposure)
        return self._fit(inputs, validation)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        pairs: Any = None,
        offset: Any = None,
    ) -> float:
        """NDCG@10; or, given `pairs`, the share of them in the right order.

        `qid` may be left out if X has the column that it named in `fit`.
        """
        inputs = Inputs(X, y, sample_weight, offset, extra={"qid": qid, "pairs": pairs})
        return self.reduce_rows(scoring.score, inputs)
