"""The three general estimators, for rows that lie on a cluster."""

import functools
import hashlib
import math
import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np

import anyboost
from anyboost.auto.config import Config
from anyboost.auto.fit import fit
from anyboost.callbacks import Progress
from anyboost.dask.driver import Shard, run
from anyboost.dask.partitions import is_lazy, is_per_row, narrowed, partitions_of
from anyboost.estimators import allowed, classifier, ranker, regressor
from anyboost.estimators.general import AnyBoost
from anyboost.estimators.parameters import estimator_class, parameter
from anyboost.model.content import pack_ensemble
from anyboost.model.model import Model
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Inputs
from anyboost.training.checkpoint import Checkpoint
from anyboost.training.progress import with_progress_bar

Reduction = Callable[[Model, ParallelContext, Inputs], Any]  # gives every shard the same result
_LAZY_METHODS = ("predict", "predict_proba", "decision_function", "predict_interval")
_DOCSTRING = """`anyboost.{0}` for Dask arrays and frames, on the current `Client`.

Predictions are lazy Dask arrays, and `to_local()` gives the ordinary estimator.
docs/how-to/large-data.md lists what a cluster refuses.

Examples
--------
>>> import anyboost.dask, dask.dataframe, distributed
>>> client = distributed.Client()
>>> frame = dask.dataframe.read_parquet("data/*.parquet")
>>> anyboost.dask.{0}().fit({1}).save("model.abm")
"""


@estimator_class
class _OnCluster(AnyBoost):
    """Runs an estimator's training and prediction on the workers."""

    checkpoint: Any = parameter(None, allowed.checked_later("None"))
    """A cluster refuses a file, because the client keeps checkpoints by itself."""

    def fit_model(
        self, inputs: Inputs, validation: Sequence[Inputs], earlier: Model | None
    ) -> Model:
        if not is_lazy(inputs.X):
            raise TypeError(
                f"X must be a Dask array or frame; for a {type(inputs.X).__name__} in memory, use "
                f"anyboost.{self._own_class().__name__}"
            )
        if self.checkpoint is not None:
            raise ValueError(
                "checkpoint cannot work on a cluster: drop it. The client keeps checkpoints by "
                "itself, and goes on from them if a worker is lost"
            )
        _refuse_extras(inputs, *validation)
        config, started = self.make_config(), time.monotonic()

        def should_stop(progress: Progress) -> bool:
            progress = replace(progress, seconds=time.monotonic() - started)
            answers = [callback(progress) for callback in callbacks]
            return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)

        # Callbacks stay with the client, and every attempt needs the same seed, even a drawn one.
        with with_progress_bar(config.callbacks or (), config.verbose > 0) as callbacks:
            config = replace(config, callbacks=None, verbose=0, random_state=config.draw_seed())
            work = functools.partial(_fit_shard, config, earlier, bool(callbacks))
            model, self._traffic = run(work, [inputs, *validation], self.n_jobs, should_stop)
        return model

    def call_model(self, method: Callable[..., Any], *positional: Any, **named: Any) -> Any:
        """Predictions for a Dask array or frame are a lazy Dask array."""
        X = positional[0] if positional else named.get("X")
        if not any(map(is_lazy, (X, named.get("background")))):
            return super().call_model(method, *positional, **named)
        if method.__name__ not in _LAZY_METHODS:
            raise TypeError(
                "this method would bring all the rows to the client: give it a sample in memory, "
                "or apply the method of to_local() with map_partitions"
            )
        return _predict_lazily(self.model_, method, *positional, **named)

    def reduce_rows(self, function: Reduction, inputs: Inputs) -> Any:
        if not is_lazy(inputs.X):
            return super().reduce_rows(function, inputs)
        _refuse_extras(inputs)
        if inputs.extra.get("qid") is None and (column := self.model_.query_column):
            inputs.extra["qid"] = column.name  # the workers must first bring each query together
        work = functools.partial(_reduce_shard, function, self.model_)
        return run(work, [inputs], self.n_jobs)

    def to_local(self) -> Any:
        """Return the ordinary estimator with the same parameters and model. It needs no Dask."""
        local = getattr(anyboost, self._own_class().__name__)(**self.get_params(deep=False))
        return local.adopt_model(self.model_) if self.__sklearn_is_fitted__() else local


class _ClientCheckpoint(Checkpoint):
    """The first shard sends its records to the client, which gives them to any later attempt."""

    def __init__(self, shard: Shard) -> None:
        super().__init__()
        self._ask = shard.ask
        if shard.checkpoint is not None:
            self.records = pickle.loads(shard.checkpoint)
        if shard.parallel.rank == 0:
            self.schedule()

    def write(self) -> None:
        self._ask(pickle.dumps(self.records))


def _fit_shard(config: Config, earlier: Model | None, has_callbacks: bool, shard: Shard) -> Any:
    """Run the ordinary `fit`. Return the model, and how much this shard sent."""
    parallel, (inputs, *validation) = shard.parallel, shard.sets
    if has_callbacks:
        config = replace(config, callbacks=[lambda now: parallel.rank == 0 and shard.ask(now)])
    model = fit(config, inputs, validation, parallel, earlier, _ClientCheckpoint(shard))
    check_same_model(parallel, model)
    return model, {"round_trips": parallel.round_trips, "bytes_sent": parallel.bytes_sent}


def check_same_model(parallel: ParallelContext, model: Model) -> None:
    """Each shard builds the model for itself from shared sums, so they must all end alike."""
    content = b"".join(array.tobytes() for array in pack_ensemble(model.ensemble)[1].values())
    if len(set(parallel.allgather(hashlib.sha256(content).digest()))) > 1:
        raise RuntimeError(
            "the workers ended with different models: install the same versions of anyboost and "
            "its dependencies on all of them"
        )


def _reduce_shard(function: Reduction, model: Model, shard: Shard) -> Any:
    return function(replace(model, n_jobs=shard.parallel.threads), shard.parallel, shard.sets[0])


def _refuse_extras(*sets: Inputs) -> None:
    if any(rows.extra.get("pairs") is not None for rows in sets):
        raise ValueError("pairs cannot work on a cluster: give qid and grades, or use one machine")
    if any(rows.extra.get("position") is not None for rows in sets):
        raise ValueError("position cannot work on a cluster: use one machine")


@estimator_class
class AnyBoostRegressor(_OnCluster, regressor.AnyBoostRegressor):
    __doc__ = _DOCSTRING.format("AnyBoostRegressor", 'frame[["rooms", "town"]], frame["price"]')


@estimator_class
class AnyBoostClassifier(_OnCluster, classifier.AnyBoostClassifier):
    __doc__ = _DOCSTRING.format("AnyBoostClassifier", 'frame[["calls", "plan"]], frame["churned"]')


@estimator_class
class AnyBoostRanker(_OnCluster, ranker.AnyBoostRanker):
    __doc__ = _DOCSTRING.format(
        "AnyBoostRanker", 'frame[["match", "id"]], frame["grade"], qid="id"'
    )


def _predict_lazily(
    model: Model, method: Callable[..., Any], X: Any, *others: Any, **named: Any
) -> da.Array:
    """Return the method's result as a Dask array, with a chunk for each partition of X."""
    by_row = {n: named[n] for n in ("offset", "exposure") if is_per_row(named.get(n))}
    by_row = narrowed({"X": X} | by_row)
    pieces = partitions_of(X := by_row.pop("X"), "X")
    sizes = X.chunks[0] if isinstance(X, da.Array) else [math.nan] * len(pieces)
    if hasattr(offset := by_row.get("offset", ()), "columns") and not is_lazy(offset):
        by_row["offset"] = model.check_offset(offset, len(offset))  # an array would lose the names
    parts = {name: _cut_like(values, name, sizes) for name, values in by_row.items()}
    # No rows are enough to show the result's shape, and any column that is missing.
    blank = np.empty((0, *X.shape[1:])) if isinstance(X, da.Array) else X._meta
    example = method(model, blank, *others, **named | dict.fromkeys(parts, np.empty(0)))
    # Dask gives each task one thread.
    model = replace(model, n_jobs=model.n_jobs or 1)
    shared, chunks = dask.delayed(model, traverse=False), []
    for piece, size, *values in zip(pieces, sizes, *parts.values(), strict=True):
        arguments = named | dict(zip(parts, values, strict=True))
        task = dask.delayed(method)(shared, piece, *others, **arguments)
        chunks.append(da.from_delayed(task, (size, *example.shape[1:]), meta=example))
    return da.concatenate(chunks)


def _cut_like(values: Any, name: str, sizes: Any) -> list[Any]:
    """Return a task for each partition of X, whose `sizes` are NaN if it is a frame."""
    if not np.isnan(sizes).any() and (isinstance(values, da.Array) or not is_lazy(values)):
        values = da.asarray(values)
        if values.shape[:1] == (sum(sizes),):
            values = values.rechunk({0: tuple(sizes)})
    pieces = partitions_of(values, name)
    if len(pieces) != len(sizes):
        raise ValueError(
            f"{name} has {len(pieces)} partitions but X has {len(sizes)}: give it the same rows "
            "in the same partitions"
        )
    return pieces
