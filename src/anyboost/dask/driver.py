"""The client's driver: runs a task on each worker that holds rows, and retries if one is lost."""

import asyncio
import concurrent.futures
import contextlib
import math
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, cast

from distributed import Client, Future, KilledWorker, get_client
from distributed.protocol import pickle

from anyboost.dask import links
from anyboost.dask.partitions import PartitionedData, align_partitions, wait_in_memory
from anyboost.dask.shard import ShardJob, ShardResult, Work, run_shard
from anyboost.data.errors import in_validation_data
from anyboost.tasks.inputs import Inputs

_MAX_RETRIES = 3  # in a row, with no new checkpoint between them
_RETRY_DELAY_SECONDS = 0.25  # the scheduler may hear of a loss later than the other workers
_POLL_SECONDS = 0.05
_LIVENESS_CHECK_SECONDS = 1.0
_ROOT_CAUSE_TIMEOUT_SECONDS = 10.0
_NO_CLIENT = "anyboost.dask needs a cluster: create a distributed.Client first"


@dataclass
class ClusterJob:
    """A function to run on every worker that holds rows (SPMD), and the client's side of it."""

    work: Work
    n_jobs: int | None
    checkpoints_kept = 0  # a new one resets the count of retries

    def answer(self, question: Any) -> Any:
        """Return the client's reply to a question from rank 0."""


class _WorkerLost(Exception):
    """An attempt has failed in a way that another attempt may not."""


def run(job: ClusterJob, sets: Sequence[Inputs]) -> Any:
    """Run the job on the rows of these data sets, and return the result of rank 0."""
    try:
        client = get_client()
    except ValueError:
        raise ValueError(_NO_CLIENT) from None
    datasets = [align_partitions(client, sets[0])]
    with in_validation_data():
        datasets += [align_partitions(client, inputs) for inputs in sets[1:]]
    parts = [part for data in datasets for part in data.parts]
    wait_in_memory(client, parts)
    failures: Counter[int] = Counter()
    while True:
        try:
            with contextlib.closing(_Attempt(client)) as attempt:
                results = attempt.run(job, datasets)
            break
        except _WorkerLost as lost:
            cause = str(lost)
        failures[job.checkpoints_kept] += 1
        if (count := failures[job.checkpoints_kept]) > _MAX_RETRIES:
            raise RuntimeError(
                f"the fit broke off {count} times at the same point ({cause}): see "
                "the workers' logs for lack of memory, and check that they can reach each other "
                "on any port"
            )
        time.sleep(_RETRY_DELAY_SECONDS * count)
        wait_in_memory(client, parts)
        warnings.warn(f"{cause}; going on from the last checkpoint", RuntimeWarning, stacklevel=4)
    for message, category in dict.fromkeys(w for shard in results for w in shard.warnings):
        warnings.warn(message, category, stacklevel=4)
    return results[0].value


def _placement(client: Client, datasets: list[PartitionedData]) -> dict[str, list[list[Future]]]:
    """Assign each part to a worker that holds it. A worker gets a list for each data set."""
    holders = client.who_has([part for data in datasets for part in data.parts])
    placed: dict[str, list[list[Future]]] = {}
    load: Counter[str] = Counter()
    for number, data in enumerate(datasets):
        for part, size in zip(data.parts, data.sizes, strict=True):
            if not holders.get(part.key):
                raise _WorkerLost("a worker was lost")
            worker = min(sorted(holders[part.key]), key=load.__getitem__)
            load[worker] += size
            placed.setdefault(worker, [[] for _ in datasets])[number].append(part)
    return placed


class _Attempt:
    """One run of a job: the workers' rendezvous, their questions, and their results."""

    def __init__(self, client: Client) -> None:
        self._client, self._name = client, f"anyboost-{uuid.uuid4().hex}"
        self._loop = cast(Any, client.loop).asyncio_loop
        self._shards: dict[str, Future] = {}
        self._next_liveness_check = time.monotonic() + _LIVENESS_CHECK_SECONDS
        self._ended: dict[str, Any] = {}
        self._deadline = math.inf

    def run(self, job: ClusterJob, datasets: list[PartitionedData]) -> list[ShardResult]:
        client, placed = self._client, _placement(self._client, datasets)
        for rank, (worker, parts) in enumerate(placed.items()):
            self._shards[worker] = client.submit(
                run_shard, self._name, rank, len(placed), parts,
                key=f"{self._name}-{rank}", workers=[worker], retries=0,
            )  # fmt: skip
        workers = list(placed)
        install = client.run(
            links.install_poll_handler, workers=workers, on_error="return", asynchronous=True
        )
        for outcome in (self._await(install) or {}).values():
            if isinstance(outcome, ImportError):
                raise ImportError(
                    'every worker needs anyboost and Dask: in the clone, run pip install ".[dask]"'
                ) from outcome
            if outcome is not None:
                raise _WorkerLost(f"a worker did not answer ({outcome})")
        self._broadcast(self._gather_questions())  # rendezvous: all learn all addresses
        self._gather_questions()  # barrier: all are connected
        self._broadcast(ShardJob(job.work, [data.rest for data in datasets], job.n_jobs))
        answer = None
        while (results := self._results()) is None:
            asked = self._poll(workers[:1], answer)
            answer = pickle.dumps(job.answer(asked[workers[0]])) if asked else None
        return results

    def close(self) -> None:
        """Cancel the tasks. One that is still running notices this, and ends."""
        if self._client.status == "running":
            self._client.cancel(list(self._shards.values()))

    def _gather_questions(self) -> list[Any]:
        questions: dict[str, Any] = {}
        while waiting := [worker for worker in self._shards if worker not in questions]:
            questions |= self._poll(waiting, None)
        return [questions[worker] for worker in self._shards]

    def _broadcast(self, answer: Any) -> None:
        self._poll(list(self._shards), pickle.dumps(answer), wait=False)

    def _poll(self, workers: list[str], answer: bytes | None, wait: bool = True) -> dict[str, Any]:
        """Deliver an answer to these workers' mailboxes, and fetch their next questions."""
        message = {"op": links.POLL_HANDLER, "name": self._name, "answer": answer, "wait": wait}
        call = self._client.scheduler.broadcast(msg=message, workers=workers, on_error="ignore")
        replies = self._await(call)
        if replies is not None and len(replies) < len(workers):
            raise _WorkerLost(f"the worker {min(set(workers) - set(replies))} was lost")
        return {worker: pickle.loads(reply) for worker, reply in (replies or {}).items() if reply}

    def _await(self, call: Coroutine[Any, Any, Any]) -> Any:
        """Return the call's result, checking the tasks meanwhile, or None if they all end."""
        pending = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            while self._results() is None:
                if concurrent.futures.wait([pending], _POLL_SECONDS).done:
                    return pending.result()
            return None
        finally:
            pending.cancel()

    def _results(self) -> list[ShardResult] | None:
        """Return every task's result, or None while some run. Raise as soon as one fails."""
        for worker, shard in self._shards.items():
            if shard.status == "error" and not isinstance(shard.exception(), KilledWorker):
                shard.result()
            if shard.status in ("error", "cancelled", "lost"):
                raise _WorkerLost(f"the worker {worker}, or its rows, was lost")
        if time.monotonic() > self._next_liveness_check:
            self._next_liveness_check = time.monotonic() + _LIVENESS_CHECK_SECONDS
            if gone := self._shards.keys() - self._client.nthreads().keys():
                raise _WorkerLost(f"the worker {min(gone)} was lost")
        for worker, shard in self._shards.items():
            if shard.status == "finished" and worker not in self._ended:
                self._ended[worker] = self._fetch(worker, shard)
        complete = len(self._ended) == len(self._shards)
        if lost_links := [end for end in self._ended.values() if not isinstance(end, ShardResult)]:
            # A shard that fails closes its connections too, and its own error is the one to show.
            self._deadline = min(self._deadline, time.monotonic() + _ROOT_CAUSE_TIMEOUT_SECONDS)
            if complete or time.monotonic() > self._deadline:
                raise _WorkerLost(str(lost_links[0]))
        return [self._ended[worker] for worker in self._shards] if complete else None

    def _fetch(self, worker: str, shard: Future) -> Any:
        # If the worker went just now, `Future.result` would wait for it to come back.
        call = self._client.gather(shard, asynchronous=True)
        pending = asyncio.run_coroutine_threadsafe(call, self._loop)
        while not concurrent.futures.wait([pending], _POLL_SECONDS).done:
            if shard.status != "finished":
                pending.cancel()
                raise _WorkerLost(f"the worker {worker} was lost")
        return pending.result()
