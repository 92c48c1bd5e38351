"""Running a job on each worker that holds rows, and again if one of them is lost."""

import asyncio
import concurrent.futures
import contextlib
import functools
import math
import threading
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, NamedTuple, cast

from distributed import Client, Future, KilledWorker, get_client, secede
from distributed.protocol import pickle

from anyboost.dask.allreduce import ClusterContext
from anyboost.dask.links import POLL_HANDLER, Links, WorkerLost, install_poll_handler
from anyboost.dask.partitions import Part, PartitionedData, align, assemble, wait_in_memory
from anyboost.data.errors import in_validation_data
from anyboost.tasks.inputs import Inputs
from anyboost.utils.noting import warn_only

_MAX_RETRIES = 3  # in a row, with no new checkpoint between them
_RETRY_DELAY_SECONDS = 0.25  # the scheduler may hear of a loss later than the other workers
_POLL_SECONDS = 0.05
_LIVENESS_CHECK_SECONDS = 1.0
_ROOT_CAUSE_TIMEOUT_SECONDS = 10.0
_NO_CLIENT = "anyboost.dask needs a cluster: create a distributed.Client first"

CaughtWarning = tuple[str, type[Warning]]

_lock = threading.Lock()
_catching = contextlib.ExitStack()
_by_thread: dict[int, list[CaughtWarning]] = {}


class Shard(NamedTuple):
    """What a job's work has at hand on one worker."""

    parallel: ClusterContext
    sets: list[Inputs]
    ask: Callable[[Any], Any]  # sends a question from the first shard to the client, and waits
    checkpoint: bytes | None  # the last that an earlier attempt sent, as a question


class Job(NamedTuple):
    work: Callable[[Shard], Any]
    rests: list[Inputs]  # for each data set, the arguments that do not go row by row
    n_jobs: int | None
    checkpoint: bytes | None = None


class Outcome(NamedTuple):
    value: Any  # from the first shard only
    warnings: list[CaughtWarning]


def run(
    work: Callable[[Shard], Any],
    sets: Sequence[Inputs],
    n_jobs: int | None,
    answer: Callable[[Any], Any] = lambda question: None,
) -> Any:
    """Run `work` on every worker that holds rows of the data sets, and return rank 0's result.

    The client gives its questions to `answer`, but keeps those that are bytes as checkpoints.
    """
    try:
        client = get_client()
    except ValueError:
        raise ValueError(_NO_CLIENT) from None
    datasets = [align(client, sets[0])]
    with in_validation_data():
        datasets += [align(client, inputs) for inputs in sets[1:]]
    parts = [part for data in datasets for part in data.parts]
    wait_in_memory(client, parts)
    job, failures = Job(work, [data.rest for data in datasets], n_jobs), 0
    while True:
        try:
            with contextlib.closing(_Attempt(client, job)) as attempt:
                results = attempt.run(datasets, answer)
            break
        except WorkerLost as lost:
            cause = str(lost)
        job, failures = attempt.job, failures + 1 if attempt.job is job else 1
        if failures > _MAX_RETRIES:
            raise RuntimeError(
                f"the fit broke off {failures} times at the same point ({cause}): see "
                "the workers' logs for lack of memory, and check that they can reach each other "
                "on any port"
            )
        time.sleep(_RETRY_DELAY_SECONDS * failures)
        wait_in_memory(client, parts)
        warn_only(f"{cause}; going on from the last checkpoint", RuntimeWarning)
    for message, category in dict.fromkeys(w for shard in results for w in shard.warnings):
        warn_only(message, category)
    return results[0].value


def _placement(client: Client, datasets: list[PartitionedData]) -> dict[str, list[list[Future]]]:
    """Assign each part to a worker that holds it. A worker gets a list for each data set."""
    holders = client.who_has([part for data in datasets for part in data.parts])
    placed: dict[str, list[list[Future]]] = {}
    load: Counter[str] = Counter()
    for number, data in enumerate(datasets):
        for part, size in zip(data.parts, data.sizes, strict=True):
            if not holders.get(part.key):
                raise WorkerLost("a worker was lost")
            worker = min(sorted(holders[part.key]), key=load.__getitem__)
            load[worker] += size
            placed.setdefault(worker, [[] for _ in datasets])[number].append(part)
    return placed


class _Attempt:
    """One run of a job: the workers' rendezvous, their questions, and their results."""

    def __init__(self, client: Client, job: Job) -> None:
        self.job = job  # which is replaced at each checkpoint
        self._client, self._name = client, f"anyboost-{uuid.uuid4().hex}"
        self._shards: dict[str, Future] = {}
        self._next_liveness_check = time.monotonic() + _LIVENESS_CHECK_SECONDS
        self._ended: dict[str, Any] = {}
        self._deadline = math.inf

    def run(self, datasets: list[PartitionedData], answer: Callable[..., Any]) -> list[Outcome]:
        client, placed = self._client, _placement(self._client, datasets)
        for rank, (worker, parts) in enumerate(placed.items()):
            self._shards[worker] = client.submit(
                run_shard, self._name, rank, len(placed), parts,
                key=f"{self._name}-{rank}", workers=[worker], retries=0,
            )  # fmt: skip
        workers = list(placed)
        install = client.run(
            install_poll_handler, workers=workers, on_error="return", asynchronous=True
        )
        for outcome in (self._await(install, self._results) or {}).values():
            if isinstance(outcome, ImportError):
                raise ImportError(
                    'every worker needs anyboost and Dask: in the clone, run pip install ".[dask]"'
                ) from outcome
            if outcome is not None:
                raise WorkerLost(f"a worker did not answer ({outcome})")
        self._answer_all(list)  # rendezvous: all learn all addresses
        self._answer_all(lambda _: self.job)  # barrier: all are connected
        reply = None
        while (results := self._results()) is None:
            asked, reply = self._poll(workers[:1], reply), None
            for question in asked.values():
                if is_checkpoint := isinstance(question, bytes):
                    self.job = self.job._replace(checkpoint=question)
                reply = pickle.dumps(None if is_checkpoint else answer(question))
        return results

    def close(self) -> None:
        """Cancel the tasks. One that is still running notices this, and ends."""
        if self._client.status == "running":
            self._client.cancel(list(self._shards.values()))

    def _answer_all(self, answer: Callable[[list[Any]], Any]) -> None:
        """Wait for a question from every shard, and give all of them one answer."""
        questions: dict[str, Any] = {}
        while waiting := [worker for worker in self._shards if worker not in questions]:
            questions |= self._poll(waiting, None)
        reply = answer([questions[worker] for worker in self._shards])
        self._poll(list(self._shards), pickle.dumps(reply), wait=False)

    def _poll(self, workers: list[str], answer: bytes | None, wait: bool = True) -> dict[str, Any]:
        """Deliver an answer to these workers' mailboxes, and fetch their next questions."""
        message = {"op": POLL_HANDLER, "name": self._name, "answer": answer, "wait": wait}
        call = self._client.scheduler.broadcast(msg=message, workers=workers, on_error="ignore")
        replies = self._await(call, self._results)
        if replies is not None and len(replies) < len(workers):
            raise WorkerLost(f"the worker {min(set(workers) - set(replies))} was lost")
        return {worker: pickle.loads(reply) for worker, reply in (replies or {}).items() if reply}

    def _await(self, call: Coroutine[Any, Any, Any], is_moot: Callable[[], object]) -> Any:
        """Return the result of a call of the client's, or None as soon as it `is_moot`."""
        pending = asyncio.run_coroutine_threadsafe(call, cast(Any, self._client.loop).asyncio_loop)
        try:
            while not is_moot():
                if concurrent.futures.wait([pending], _POLL_SECONDS).done:
                    return pending.result()
            return None
        finally:
            pending.cancel()

    def _results(self) -> list[Outcome] | None:
        """Return every task's result, or None while some run. Raise as soon as one fails."""
        for worker, shard in self._shards.items():
            if shard.status == "error" and not isinstance(shard.exception(), KilledWorker):
                shard.result()
            if shard.status in ("error", "cancelled", "lost"):
                raise WorkerLost(f"the worker {worker}, or its rows, was lost")
        if time.monotonic() > self._next_liveness_check:
            self._next_liveness_check = time.monotonic() + _LIVENESS_CHECK_SECONDS
            if gone := self._shards.keys() - self._client.nthreads().keys():
                raise WorkerLost(f"the worker {min(gone)} was lost")
        for worker, shard in self._shards.items():
            if shard.status == "finished" and worker not in self._ended:
                self._ended[worker] = self._fetch(worker, shard)
        complete = len(self._ended) == len(self._shards)
        if lost_links := [end for end in self._ended.values() if not isinstance(end, Outcome)]:
            # A shard that fails closes its connections too, and its own error is the one to show.
            self._deadline = min(self._deadline, time.monotonic() + _ROOT_CAUSE_TIMEOUT_SECONDS)
            if complete or time.monotonic() > self._deadline:
                raise lost_links[0]
        return [self._ended[worker] for worker in self._shards] if complete else None

    def _fetch(self, worker: str, shard: Future) -> Any:
        # If the worker went just now, `Future.result` would wait for it to come back.
        call = self._client.gather(shard, asynchronous=True)
        if (result := self._await(call, lambda: shard.status != "finished")) is None:
            raise WorkerLost(f"the worker {worker} was lost")
        return result


def run_shard(name: str, rank: int, size: int, parts: list[list[Part]]) -> Outcome | WorkerLost:
    """The task of one worker: connect to the others, gather its rows, and do the client's job."""
    # Two fits that each held one worker's only thread would wait for each other for ever.
    secede()
    try:
        with contextlib.closing(Links(name, rank, size)) as links:
            links.connect()
            job: Job = links.ask("ready")
            n_jobs, available = job.n_jobs or -1, links.worker.state.nthreads
            threads = n_jobs if n_jobs > 0 else max(1, available + 1 + n_jobs)
            with ClusterContext(threads, links) as parallel, _capture_warnings() as caught:
                sets = [assemble(parallel, *pair) for pair in zip(parts, job.rests, strict=True)]
                result = job.work(Shard(parallel, sets, links.ask, job.checkpoint))
    except WorkerLost as lost:
        return lost  # not this shard's fault, so no error of its task
    return Outcome(None if rank else result, caught)


@contextlib.contextmanager
def _capture_warnings() -> Iterator[list[CaughtWarning]]:
    """Record warnings for the client. Unlike `catch_warnings`, this takes only this thread's."""
    thread = threading.get_ident()
    with _lock:
        if not _by_thread:
            _catching.enter_context(warnings.catch_warnings())
            # Our warnings point at their first caller outside anyboost, which here is Dask.
            warnings.filterwarnings("always", category=UserWarning, module="dask|distributed")
            warnings.showwarning = functools.partial(_keep_warning, warnings.showwarning)
        caught = _by_thread[thread] = []
    try:
        yield caught
    finally:
        with _lock:
            del _by_thread[thread]
            if not _by_thread:
                _catching.close()


def _keep_warning(show: Callable[..., None], message: Any, category: Any, *place: Any) -> None:
    if (caught := _by_thread.get(threading.get_ident())) is None:
        show(message, category, *place)
    else:
        caught.append((str(message), category))
