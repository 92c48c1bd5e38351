"""The task that each worker runs on its rows."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from distributed import Status, get_worker, secede

from anyboost.dask import notices
from anyboost.dask.links import CommLinks, LinkLost
from anyboost.dask.mailbox import Mailbox
from anyboost.dask.queries import whole_queries
from anyboost.dask.rows import Part
from anyboost.dask.team import ShardedTeam
from anyboost.estimators.inputs import Inputs
from anyboost.runtime.arrays import Array

#: Takes the team, each data set's inputs, and a way for the first shard to ask the client.
Work = Callable[[ShardedTeam, list[Inputs], Callable[[Any], Any]], Any]


class Orders(NamedTuple):
    work: Work
    rests: list[Inputs]  # for each data set, the arguments that do not go row by row
    n_jobs: int | None


class Report(NamedTuple):
    result: Any  # from the first shard only
    notices: list[notices.Notice]


def run_shard(name: str, rank: int, size: int, parts: list[list[Part]]) -> Report | LinkLost:
    """Learn from the client where the others are, connect to them, and carry out its orders."""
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
            orders: Orders = mailbox.ask("ready")
            threads = _threads(orders.n_jobs, worker.state.nthreads)
            with ShardedTeam(threads, links) as team, notices.collected() as told:
                sets = [assemble(team, *pair) for pair in zip(parts, orders.rests, strict=True)]
                result = orders.work(team, sets, mailbox.ask)
    except LinkLost as lost:
        return lost  # not this shard's fault, so no error of its task
    return Report(None if rank else result, told)


def _threads(n_jobs: int | None, own: int) -> int:
    return n_jobs if n_jobs and n_jobs > 0 else max(1, own + 1 + (n_jobs or -1))


def assemble(team: ShardedTeam, parts: Sequence[Part], rest: Inputs) -> Inputs:
    """This shard's inputs for one data set, of which it may hold no rows at all."""
    own = Part.join(parts) if parts else None
    blanks = team.gather(own and own.take(np.arange(0)))
    part = own or next(blank for blank in blanks if blank)
    if (inputs := part.within(rest)).extra.get("qid") is None:
        return inputs
    with rows_numbered_by(part.places):
        return whole_queries(team, part, inputs).within(rest)


@contextlib.contextmanager
def rows_numbered_by(places: Array | None) -> Iterator[None]:
    """Make a complaint about one of this shard's rows give its place in the whole data."""
    try:
        yield
    except (ValueError, TypeError) as error:
        found = re.search(r"\brow (\d+)(?=:| holds| \(and)", text := str(error))
        if found and places is not None and int(found[1]) < len(places):
            error.args = (f"{text[: found.start(1)]}{places[int(found[1])]}{text[found.end() :]}",)
        raise
