"""A fit as a job. Callbacks, the progress bar and checkpoints all stay with the client."""

import hashlib
import pickle
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anyboost.auto.config import Config
from anyboost.auto.fit import fit
from anyboost.callbacks import Progress
from anyboost.dask.allreduce import ClusterContext
from anyboost.dask.driver import ClusterJob
from anyboost.dask.shard import Ask
from anyboost.model.content import pack_ensemble
from anyboost.model.model import Model
from anyboost.tasks.inputs import Inputs
from anyboost.training.checkpoint import Checkpoint
from anyboost.training.progress import ProgressBar


class FitJob(ClusterJob):
    """Its result is the model, and how much the first shard sent."""

    def __init__(self, config: Config, earlier: Model | None, n_jobs: int | None) -> None:
        self._callbacks = list(config.callbacks or ())
        self._bar = ProgressBar() if config.verbose > 0 else None
        # Every attempt needs the same seed, also where it is drawn at random.
        config = replace(config, callbacks=None, verbose=0, random_state=config.draw_seed())
        self._fit = _ShardFit(config, earlier, bool(self._callbacks or self._bar))
        super().__init__(self._fit, n_jobs)
        self._started = time.monotonic()

    def answer(self, question: Progress | bytes) -> bool:
        """Whether to stop."""
        if isinstance(question, bytes):
            self._fit.records = question
            self.checkpoints_kept += 1
            return False
        progress = replace(question, seconds=time.monotonic() - self._started)
        if self._bar is not None:
            self._bar(progress)
        answers = [callback(progress) for callback in self._callbacks]
        return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class _ClientCheckpoint(Checkpoint):
    def __init__(self, records: bytes, send: Ask | None) -> None:
        super().__init__()
        self.records, self._send = pickle.loads(records), send
        if send is not None:
            self.schedule()

    def write(self) -> None:
        assert self._send is not None
        self._send(pickle.dumps(self.records))


@dataclass
class _ShardFit:
    """What each worker runs: the ordinary `fit`, from the latest checkpoint's pickled `records`."""

    config: Config
    earlier: Model | None
    sends_progress: bool
    records: bytes = pickle.dumps([])

    def __call__(self, parallel: ClusterContext, sets: list[Inputs], ask: Ask) -> tuple[Model, Any]:
        config, is_first = self.config, parallel.rank == 0
        if self.sends_progress:
            config = replace(config, callbacks=[ask if is_first else lambda progress: False])
        checkpoint = _ClientCheckpoint(self.records, ask if is_first else None)
        model = fit(config, sets[0], sets[1:], parallel, self.earlier, checkpoint)
        check_same_model(parallel, model)
        return model, {"round_trips": parallel.round_trips, "bytes_sent": parallel.bytes_sent}


def check_same_model(parallel: ClusterContext, model: Model) -> None:
    """Each shard builds the model for itself from shared sums, so they must all end alike."""
    digest = hashlib.sha256()
    for array in pack_ensemble(model.ensemble)[1].values():
        digest.update(array.tobytes())
    if len(set(parallel.allgather(digest.digest()))) > 1:
        raise RuntimeError(
            "the workers ended with different models: install the same versions of anyboost and "
            "its dependencies on all of them"
        )
