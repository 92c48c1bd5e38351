"""The task that each worker runs on its rows."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from distributed import Status, get_worker, secede

from anyboost.dask.allreduce import ClusterContext
from anyboost.dask.capture import CaughtWarning, capture_warnings
from anyboost.dask.links import CommLinks, LinkLost
from anyboost.dask.mailbox import Mailbox
from anyboost.dask.queries import shuffle_queries
from anyboost.dask.rows import Part
from anyboost.tasks.inputs import Inputs, rows_numbered_by

Ask = Callable[[Any], Any]  # sends a question from the first shard to the client, and waits
Work = Callable[[ClusterContext, list[Inputs], Ask], Any]  # takes the inputs of each data set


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
            with ClusterContext(threads, links) as parallel, capture_warnings() as caught:
                sets = [assemble(parallel, *pair) for pair in zip(parts, job.rests, strict=True)]
                result = job.work(parallel, sets, mailbox.ask)
    except LinkLost as lost:
        return lost  # not this shard's fault, so no error of its task
    return ShardResult(None if rank else result, caught)


def _threads(n_jobs: int | None, own: int) -> int:
    return n_jobs if n_jobs and n_jobs > 0 else max(1, own + 1 + (n_jobs or -1))


def assemble(parallel: ClusterContext, parts: Sequence[Part], rest: Inputs) -> Inputs:
    """This shard's inputs for one data set, of which it may hold no rows at all."""
    own = Part.join(parts) if parts else None
    blanks = parallel.allgather(own and own.take(np.arange(0)))
    part = own or next(blank for blank in blanks if blank)
    if (inputs := part.within(rest)).extra.get("qid") is None:
        return inputs
    with rows_numbered_by(part.places):
        return shuffle_queries(parallel, part, inputs).within(rest)
