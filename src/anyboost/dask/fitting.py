"""A fit as a job. Callbacks, the progress bar and checkpoints all stay with the client."""

import contextlib
import copy
import functools
import pickle
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from anyboost.callbacks import Progress
from anyboost.dask.driver import Job
from anyboost.dask.shard import Work
from anyboost.dask.team import ShardedTeam
from anyboost.estimators import base, parameters
from anyboost.estimators.checkpoint import Checkpoint
from anyboost.estimators.inputs import Inputs
from anyboost.estimators.progress import progress_bar


class Fit(Job):
    """Its result is the estimator's new state, without the parameters."""

    def __init__(self, model: Any) -> None:
        self._draft, self.n_jobs = copy.copy(model), model.n_jobs
        self._callbacks, self._verbose = list(model.callbacks or ()), model.verbose > 0
        # Every attempt needs the same seed, also where it is drawn at random.
        changes = {"callbacks": None, "verbose": 0, "random_state": base._seed(model.random_state)}
        vars(self._draft).update(parameters.plain_numbers(model.get_params(deep=False)) | changes)
        self._records = pickle.dumps([])
        self._started, self._bars = time.monotonic(), contextlib.ExitStack()
        self._bar: Callable[[Progress], None] | None = None
        self._expected: tuple[str, int] | None = None

    def work(self) -> Work:
        watched = bool(self._callbacks or self._verbose)
        return functools.partial(_fit_shard, self._draft, self._records, watched)

    def answer(self, question: Progress | bytes) -> bool:
        """Whether to stop."""
        if isinstance(question, bytes):
            self._records, self.headway = question, self.headway + 1
            return False
        progress = replace(question, seconds=time.monotonic() - self._started)
        if self._verbose and (progress.stage, progress.round) != self._expected:
            self.close()
            bar = progress_bar(progress.stage, progress.round - 1, progress.total)
            self._bar = self._bars.enter_context(bar)
        self._expected = progress.stage, progress.round + 1
        if self._bar is not None:
            self._bar(progress)
        answers = [callback(progress) for callback in self._callbacks]
        return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)

    def close(self) -> None:
        self._bars.close()


class _ClientCheckpoint(Checkpoint):
    def __init__(self, records: bytes, send: Callable[[bytes], Any] | None) -> None:
        super().__init__()
        self.records, self._send = pickle.loads(records), send
        if send is not None:
            self.schedule()

    def write(self) -> None:
        assert self._send is not None
        self._send(pickle.dumps(self.records))


def _fit_shard(
    model: Any,
    records: bytes,
    watched: bool,
    team: ShardedTeam,
    sets: list[Inputs],
    ask: Callable[[Any], Any],
) -> dict[str, Any]:
    first = team.rank == 0
    if watched:
        model.callbacks = [ask if first else lambda progress: False]
    model._fit_on(team, sets[0], sets[1:], _ClientCheckpoint(records, ask if first else None))
    model._traffic = {"round_trips": team.round_trips, "bytes_sent": team.bytes_sent}
    params = model.get_params(deep=False)
    return {name: value for name, value in vars(model).items() if name not in params}
