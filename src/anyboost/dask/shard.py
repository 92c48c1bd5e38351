"""The task that each worker runs: it gathers its rows, does the job, and keeps its warnings."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from distributed import Status, get_worker, secede

from anyboost.dask.allreduce import ClusterContext
from anyboost.dask.links import CommLinks, LinkLost, Mailbox
from anyboost.dask.rows import Part
from anyboost.data import queries, targets
from anyboost.data.sources.source import read
from anyboost.tasks.inputs import Inputs, rows_numbered_by
from anyboost.utils.arrays import Array

Ask = Callable[[Any], Any]  # sends a question from the first shard to the client, and waits
Work = Callable[[ClusterContext, list[Inputs], Ask], Any]  # takes the inputs of each data set
CaughtWarning = tuple[str, type[Warning]]

_lock = threading.Lock()
_catching = contextlib.ExitStack()
_by_thread: dict[int, list[CaughtWarning]] = {}


class ShardJob(NamedTuple):
    work: Work
    rests: list[Inputs]  # for each data set, the arguments that do not go row by row
    n_jobs: int | None


class ShardResult(NamedTuple):
    value: Any  # from the first shard only
    warnings: list[CaughtWarning]


def run_shard(name: str, rank: int, size: int, parts: list[list[Part]]) -> ShardResult | LinkLost:
    """Learn from the client where the others are, connect to them, and run the client's job."""
    worker = get_worker()
    key = worker.get_current_task()
    # Two fits that each held one worker's only thread would wait for each other for ever.
    secede()

    def wanted() -> bool:
        state = getattr(worker.state.tasks.get(key), "state", None)
        alive = worker.status not in (Status.closing, Status.closed, Status.failed)
        return alive and state in ("executing", "long-running")

    try:
        with (
            contextlib.closing(Mailbox(worker, name, wanted)) as mailbox,
            contextlib.closing(CommLinks(worker, name, rank, size, wanted)) as links,
        ):
            links.connect(mailbox.ask(links.listen()))
            job: ShardJob = mailbox.ask("ready")
            threads = _threads(job.n_jobs, worker.state.nthreads)
            with ClusterContext(threads, links) as parallel, _capture_warnings() as caught:
                sets = [assemble(parallel, *pair) for pair in zip(parts, job.rests, strict=True)]
                result = job.work(parallel, sets, mailbox.ask)
    except LinkLost as lost:
        return lost  # not this shard's fault, so no error of its task
    return ShardResult(None if rank else result, caught)


def _threads(n_jobs: int | None, available: int) -> int:
    return n_jobs if n_jobs and n_jobs > 0 else max(1, available + 1 + (n_jobs or -1))


def assemble(parallel: ClusterContext, parts: Sequence[Part], rest: Inputs) -> Inputs:
    """Return this shard's inputs for one data set, of which it may hold no rows at all."""
    held = Part.join(parts) if parts else None
    blanks = parallel.allgather(held and held.take(np.arange(0)))
    part = held or next(blank for blank in blanks if blank)
    if (inputs := part.within(rest)).extra.get("qid") is None:
        return inputs
    with rows_numbered_by(part.places):
        return _shuffle_queries(parallel, part, inputs).within(rest)


def _shuffle_queries(parallel: ClusterContext, part: Part, inputs: Inputs) -> Part:
    """Return this worker's rows once each query lies on one worker. `inputs` are of `part`.

    A query that is already whole on one worker stays there.
    """
    qid = inputs.extra["qid"]
    if queries.names_column(qid):
        source = read(inputs.X)
        _, qid = queries.split_column(source, queries.QueryColumn.find(source, qid).position)
    ids, numbers = queries.number_queries(qid, len(part.places))
    # Two queries with the same key merely travel together.
    keys, places = np.unique(targets.group_keys(ids, "qid"), return_inverse=True)
    owners = _owners(parallel, keys)[places][numbers]
    if not parallel.count(np.count_nonzero(owners != parallel.rank)):
        return part
    return Part.join(parallel.all_to_all(lambda peer: part.take(np.flatnonzero(owners == peer))))


def _owners(parallel: ClusterContext, keys: Array) -> Array:
    """Return the rank that gets each key's rows, which is one of the shards that hold some.

    The keys are hash-partitioned, and each shard decides for its own share of them.
    """
    arbiters = keys % parallel.size
    reports = parallel.all_to_all(lambda peer: keys[arbiters == peer])
    reported = np.concatenate(reports)
    senders = np.arange(parallel.size).repeat(list(map(len, reports)))
    holders = senders[reported.argsort(kind="stable")]
    distinct, counts = np.unique(reported, return_counts=True)
    chosen = holders[counts.cumsum() - counts + distinct // parallel.size % counts]
    owners = np.empty(len(keys), np.int64)
    decisions = parallel.all_to_all(lambda peer: chosen[np.searchsorted(distinct, reports[peer])])
    for arbiter, decision in enumerate(decisions):
        owners[arbiters == arbiter] = decision
    return owners


@contextlib.contextmanager
def _capture_warnings() -> Iterator[list[CaughtWarning]]:
    """Record warnings for the client. Unlike `catch_warnings`, this takes only this thread's."""
    thread = threading.get_ident()
    with _lock:
        if not _by_thread:
            _start_catching()
        caught = _by_thread[thread] = []
    try:
        yield caught
    finally:
        with _lock:
            del _by_thread[thread]
            if not _by_thread:
                _catching.close()


def _start_catching() -> None:
    _catching.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("always", module="anyboost")
    show = warnings.showwarning

    def keep(message: Warning | str, category: type[Warning], *more: Any, **named: Any) -> None:
        caught = _by_thread.get(threading.get_ident())
        if caught is None:
            show(message, category, *more, **named)
        else:
            caught.append((str(message), category))

    warnings.showwarning = keep
