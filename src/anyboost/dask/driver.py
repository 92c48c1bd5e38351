"""The client's side: start a shard on each worker that holds rows, and again if one is lost."""

import asyncio
import concurrent.futures
import contextlib
import math
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Coroutine, Sequence
from typing import Any, cast

from distributed import Client, Future, KilledWorker, get_client
from distributed.protocol import pickle

from anyboost.dask import mailbox
from anyboost.dask.partitions import Spread, settle, spread
from anyboost.dask.shard import Orders, Report, Work, run_shard
from anyboost.estimators.inputs import Inputs

_MOST_LOSSES = 3  # in a row, with nothing new to show for them
_SECONDS_FOR_NEWS = 0.25  # the scheduler may hear of a loss later than the other workers
_SECONDS_BETWEEN_LOOKS = 0.05
_SECONDS_BETWEEN_ROLL_CALLS = 1.0
_SECONDS_TO_FIND_THE_CAUSE = 10.0


class Job:
    """Work for every worker that holds some of the rows."""

    n_jobs: int | None = None
    headway = 0  # grows whenever something is kept that a new attempt need not do again

    def work(self) -> Work:
        """What the workers are to do in the next attempt."""
        raise NotImplementedError

    def answer(self, question: Any) -> Any:
        """To what the first shard asks."""


class _Lost(Exception):
    pass


def run(job: Job, sets: Sequence[Inputs]) -> Any:
    """What the first shard returns."""
    client = _current_client()
    spreads = [spread(client, sets[0])]
    try:
        spreads += [spread(client, inputs) for inputs in sets[1:]]
    except ValueError as error:
        raise ValueError(f"in the validation data, {error}") from error
    parts = [part for data in spreads for part in data.parts]
    settle(client, parts)
    losses: Counter[int] = Counter()
    while True:
        try:
            with contextlib.closing(_Attempt(client)) as attempt:
                reports = attempt.run(job, spreads)
            break
        except _Lost as lost:
            cause = str(lost)
        losses[job.headway] += 1
        if losses[job.headway] > _MOST_LOSSES:
            raise RuntimeError(
                f"the fit broke off {losses[job.headway]} times at the same point ({cause}): see "
                "the workers' logs for lack of memory, and check that they can reach each other "
                "on any port"
            )
        time.sleep(_SECONDS_FOR_NEWS * losses[job.headway])
        settle(client, parts)
        warnings.warn(f"{cause}; going on from the last checkpoint", RuntimeWarning, stacklevel=4)
    for message, category in dict.fromkeys(n for report in reports for n in report.notices):
        warnings.warn(message, category, stacklevel=4)
    return reports[0].result


def _current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise ValueError(
            "anyboost.dask needs a cluster: create a distributed.Client first"
        ) from None


def _placement(client: Client, spreads: list[Spread]) -> dict[str, list[list[Future]]]:
    """Each worker's parts of each data set: only parts that it holds already."""
    holders = client.who_has([part for data in spreads for part in data.parts])
    placed: dict[str, list[list[Future]]] = {}
    load: Counter[str] = Counter()
    for number, data in enumerate(spreads):
        for part, size in zip(data.parts, data.sizes, strict=True):
            if not holders.get(part.key):
                raise _Lost("a worker was lost")
            worker = min(sorted(holders[part.key]), key=load.__getitem__)
            load[worker] += size
            placed.setdefault(worker, [[] for _ in spreads])[number].append(part)
    return placed


class _Attempt:
    def __init__(self, client: Client) -> None:
        self._client, self._name = client, f"anyboost-{uuid.uuid4().hex}"
        self._loop = cast(Any, client.loop).asyncio_loop
        self._shards: dict[str, Future] = {}
        self._next_roll_call = time.monotonic() + _SECONDS_BETWEEN_ROLL_CALLS
        self._ended: dict[str, Any] = {}
        self._deadline = math.inf

    def run(self, job: Job, spreads: list[Spread]) -> list[Report]:
        client, placed = self._client, _placement(self._client, spreads)
        for rank, (worker, parts) in enumerate(placed.items()):
            self._shards[worker] = client.submit(
                run_shard, self._name, rank, len(placed), parts,
                key=f"{self._name}-{rank}", workers=[worker], retries=0,
            )  # fmt: skip
        workers = list(placed)
        install = client.run(mailbox.install, workers=workers, on_error="return", asynchronous=True)
        for outcome in (self._await(install) or {}).values():
            if isinstance(outcome, ImportError):
                raise ImportError("install anyboost[dask] on every worker") from outcome
            if outcome is not None:
                raise _Lost(f"a worker did not answer ({outcome})")
        self._tell_all(self._hear_all())  # each one's address
        self._hear_all()
        self._tell_all(Orders(job.work(), [data.rest for data in spreads], job.n_jobs))
        answer = None
        while (reports := self._reports()) is None:
            asked = self._visit(workers[:1], answer)
            answer = pickle.dumps(job.answer(asked[workers[0]])) if asked else None
        return reports

    def close(self) -> None:
        """A shard that is still running notices this, and ends."""
        if self._client.status == "running":
            self._client.cancel(list(self._shards.values()))

    def _hear_all(self) -> list[Any]:
        heard: dict[str, Any] = {}
        while silent := [worker for worker in self._shards if worker not in heard]:
            heard |= self._visit(silent, None)
        return [heard[worker] for worker in self._shards]

    def _tell_all(self, answer: Any) -> None:
        self._visit(list(self._shards), pickle.dumps(answer), wait=False)

    def _visit(self, workers: list[str], answer: bytes | None, wait: bool = True) -> dict[str, Any]:
        """The questions that these workers have."""
        message = {"op": mailbox.HANDLER, "name": self._name, "answer": answer, "wait": wait}
        call = self._client.scheduler.broadcast(msg=message, workers=workers, on_error="ignore")
        replies = self._await(call)
        if replies is not None and len(replies) < len(workers):
            raise _Lost(f"the worker {min(set(workers) - set(replies))} was lost")
        return {worker: pickle.loads(reply) for worker, reply in (replies or {}).items() if reply}

    def _await(self, call: Coroutine[Any, Any, Any]) -> Any:
        """The call's result, while watching over the shards; None if they all end first."""
        pending = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            while self._reports() is None:
                if concurrent.futures.wait([pending], _SECONDS_BETWEEN_LOOKS).done:
                    return pending.result()
            return None
        finally:
            pending.cancel()

    def _reports(self) -> list[Report] | None:
        """Every shard's, once all have ended well. Raises as soon as that cannot be."""
        for worker, shard in self._shards.items():
            if shard.status == "error" and not isinstance(shard.exception(), KilledWorker):
                shard.result()
            if shard.status in ("error", "cancelled", "lost"):
                raise _Lost(f"the worker {worker}, or its rows, was lost")
        if time.monotonic() > self._next_roll_call:
            self._next_roll_call = time.monotonic() + _SECONDS_BETWEEN_ROLL_CALLS
            if gone := self._shards.keys() - self._client.nthreads().keys():
                raise _Lost(f"the worker {min(gone)} was lost")
        for worker, shard in self._shards.items():
            if shard.status == "finished" and worker not in self._ended:
                self._ended[worker] = self._fetch(worker, shard)
        complete = len(self._ended) == len(self._shards)
        if cuts := [end for end in self._ended.values() if not isinstance(end, Report)]:
            # A shard that fails cuts its links too, and its own error is the one to show.
            self._deadline = min(self._deadline, time.monotonic() + _SECONDS_TO_FIND_THE_CAUSE)
            if complete or time.monotonic() > self._deadline:
                raise _Lost(str(cuts[0]))
        return [self._ended[worker] for worker in self._shards] if complete else None

    def _fetch(self, worker: str, shard: Future) -> Any:
        # If the worker went just now, `Future.result` would wait for it to come back.
        call = self._client.gather(shard, asynchronous=True)
        pending = asyncio.run_coroutine_threadsafe(call, self._loop)
        while not concurrent.futures.wait([pending], _SECONDS_BETWEEN_LOOKS).done:
            if shard.status != "finished":
                pending.cancel()
                raise _Lost(f"the worker {worker} was lost")
        return pending.result()
