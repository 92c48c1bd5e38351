"""The three general estimators, for rows that lie on a cluster."""

import contextlib
import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from anyboost.dask import driver, scoring
from anyboost.dask.fitting import Fit
from anyboost.dask.partitions import is_lazy
from anyboost.dask.prediction import lazily
from anyboost.dask.shard import rows_numbered_by
from anyboost.data.table import Dataset, Table
from anyboost.estimators import classifier, parameters, ranker, regressor
from anyboost.estimators.general import AnyBoost
from anyboost.estimators.inputs import Inputs
from anyboost.runtime.team import Team


class _OnCluster(AnyBoost):
    _local: type[AnyBoost]

    def _fit(self, inputs: Inputs, validation: Sequence[Inputs]) -> Self:
        parameters.check_values(params := self.get_params(deep=False))
        if not is_lazy(inputs.X):
            raise TypeError(
                f"X must be a Dask array or frame; for a {type(inputs.X).__name__} in memory, use "
                f"anyboost.{self._local.__name__}"
            )
        if self.checkpoint is not None:
            raise ValueError(
                "checkpoint cannot work on a cluster: drop it. The client keeps checkpoints by "
                "itself, and goes on from them if a worker is lost"
            )
        for given in inputs, *validation:
            _refuse_pairs(given.extra.get("pairs"))
        with contextlib.closing(Fit(self)) as job:
            self.__dict__ = driver.run(job, [inputs, *validation]) | params
        return self

    def _dataset(self, inputs: Inputs, team: Team, *, learn: bool) -> Dataset:
        with rows_numbered_by(inputs.layout):
            return super()._dataset(inputs, team, learn=learn)

    def _table(self, X: Any) -> Table:
        if is_lazy(X):
            raise TypeError(
                "this method would bring all the rows to the client: give it a sample in memory, "
                "or apply the method of to_local() with map_partitions"
            )
        return super()._table(X)

    def _portable(self) -> Self:
        """The fitted model, without what belongs to this process."""
        self._fitted()
        return copy.copy(self).set_params(callbacks=None)

    def _each(self, method: str, X: Any, offset: Any, **options: Any) -> Any:
        if is_lazy(X):
            return lazily(self._portable(), method, X, offset, **options)
        return getattr(super(), method)(X, offset=offset, **options)

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """A lazy Dask array for a Dask array or frame; for rows in memory, the usual array."""
        return self._each("predict", X, offset)

    def to_local(self) -> Any:
        """The ordinary estimator with the same parameters and the same model. It needs no Dask."""
        local: Any = self._local()
        vars(local).update(
            {name: value for name, value in vars(self).items() if name != "_traffic"}
        )
        return local


def _refuse_pairs(pairs: Any) -> None:
    if pairs is not None:
        raise ValueError("pairs cannot work on a cluster: give qid and grades, or use one machine")


@dataclass(kw_only=True, repr=False, eq=False)
class AnyBoostRegressor(_OnCluster, regressor.AnyBoostRegressor):
    """`anyboost.AnyBoostRegressor` for Dask arrays and frames; see docs/cluster.md."""

    _local = regressor.AnyBoostRegressor

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination."""
        if not is_lazy(X):
            return super().score(X, y, sample_weight)
        return scoring.over_shards(scoring.r2, self, Inputs(X, y, sample_weight))

    def calibrate(self, X: Any, y: Any, *, offset: Any = None) -> Self:
        """Measure the errors on rows that the model did not train on, for `predict_interval`."""
        if not is_lazy(X):
            return super().calibrate(X, y, offset=offset)
        inputs = Inputs(X, y, offset=offset)
        self._calibration = scoring.over_shards(scoring.calibration, self, inputs)
        return self

    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Any:
        """Bounds that hold this share of new targets; lazy as in `predict`."""
        return self._each("predict_interval", X, offset, coverage=coverage)


@dataclass(kw_only=True, repr=False, eq=False)
class AnyBoostClassifier(_OnCluster, classifier.AnyBoostClassifier):
    """`anyboost.AnyBoostClassifier` for Dask arrays and frames; see docs/cluster.md."""

    _local = classifier.AnyBoostClassifier

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The probability of each class, in the order of `classes_`; lazy as in `predict`."""
        return self._each("predict_proba", X, offset)

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """The raw scores; lazy as in `predict`."""
        return self._each("decision_function", X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        if not is_lazy(X):
            return super().score(X, y, sample_weight)
        return scoring.over_shards(scoring.accuracy, self, Inputs(X, y, sample_weight))


@dataclass(kw_only=True, repr=False, eq=False)
class AnyBoostRanker(_OnCluster, ranker.AnyBoostRanker):
    """`anyboost.AnyBoostRanker` for Dask arrays and frames; see docs/cluster.md."""

    _local = ranker.AnyBoostRanker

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
        """NDCG@10. `qid` may be left out if X has the column that it named in `fit`."""
        if not is_lazy(X):
            return super().score(X, y, sample_weight, qid=qid, pairs=pairs, offset=offset)
        _refuse_pairs(pairs)
        self._fitted()
        extra = {"qid": self.qid_column_ if qid is None else qid}
        inputs = Inputs(X, y, sample_weight, offset, extra=extra)
        return scoring.over_shards(scoring.ndcg, self, inputs)
