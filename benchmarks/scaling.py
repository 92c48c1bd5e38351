"""How a fit would scale to more cores than this machine has, by a simulation on one of them.

The fit divides its work for so many threads, but its tasks run one after another, each timed. A
stage then counts as long as its busiest thread would take, plus a fixed cost for the fork and join.
Whatever is in no shared stage is the serial share. Competition for memory is left out.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from harness import one_of, seconds, warm_up
from libraries import AnyBoost, Recipe
from tables import DATA_FOLDER, Split
from workloads import RECIPES, load_workload, narrow

from anyboost.jit.extending import INT64, Emitter, Int64, intrinsic
from anyboost.jit.intrinsics import call_job, larger
from anyboost.jit.kernel import kernel
from anyboost.parallel import pool
from anyboost.parallel.context import ParallelContext

FORK_SECONDS = 2e-6
WORK, SPAN, FORKS = range(3)  # of the shared stages: all their tasks, and their busiest threads'


@intrinsic
def ticks(emit: Emitter) -> Int64:
    return emit.call("llvm.readcyclecounter", INT64)


@kernel
def read_ticks(task, out):
    out[0] = ticks()


@kernel
def timed_schedule(task, loads, totals):
    """Stands in for the pool's scheduler. Each task goes to the thread with the least load."""
    job, total, then = task
    loads[:] = 0
    for number in range(total):
        start = ticks()
        call_job(job, number, total, 0)
        if then:
            call_job(then, number, total, 0)
        least = 0
        for thread in range(len(loads)):
            least = thread if loads[thread] < loads[least] else least
        loads[least] += ticks() - start
    if total > 1 and len(loads) > 1:
        longest = 0
        for load in loads:
            totals[WORK], longest = totals[WORK] + load, larger(longest, load)
        totals[SPAN], totals[FORKS] = totals[SPAN] + longest, totals[FORKS] + 1


def now() -> int:
    read_ticks(out := np.zeros(1, np.int64))()
    return int(out[0])


def simulate(fit: Callable[[], object], threads: int) -> tuple[float, float]:
    """The fit's serial seconds, and all its seconds on so many cores."""
    totals = np.zeros(3, np.int64)

    def schedule(queue):
        return timed_schedule(np.zeros(queue[pool._THREADS], np.int64), totals)

    def timed_map(_, function, items):
        results, loads = [], np.zeros(threads, np.int64)
        for item in items:
            start = now()
            results.append(function(item))
            loads[loads.argmin()] += now() - start
        totals[:] += loads.sum(), loads.max(), 1
        return results

    with (
        mock.patch.object(pool, "_schedule", schedule),
        mock.patch.object(pool.ThreadPool, "_start"),
        mock.patch.object(ParallelContext, "map", timed_map),
    ):
        first_tick, start = now(), time.perf_counter()
        fit()
        taken = time.perf_counter() - start
        tick = taken / (now() - first_tick)
    serial = taken - totals[WORK] * tick
    return serial, serial + totals[SPAN] * tick + totals[FORKS] * FORK_SECONDS


def report(name: str, split: Split, recipe: Recipe, counts: list[int]) -> None:
    warm_up(AnyBoost(recipe), split)
    simulate(partial(warm_up, AnyBoost(recipe), split), 2)
    alone = seconds(partial(AnyBoost(recipe, 1).fit, split))
    for threads in counts:
        serial, total = simulate(partial(AnyBoost(recipe, threads).fit, split), threads)
        print(
            f"{name}: {alone:.2f} s on one thread; on {threads}, a serial share of "
            f"{serial / alone:.1%} and {alone / total:.1f} times as fast",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = one_of([*RECIPES, "narrow"])
    parser.add_argument("workloads", nargs="*", type=names, default=["tall", "narrow"])
    parser.add_argument("--threads", nargs="+", type=int, default=[16, 64])
    parser.add_argument("--data", type=Path, default=DATA_FOLDER)
    options = parser.parse_args()
    for name in options.workloads:
        split = narrow() if name == "narrow" else load_workload(name, options.data)
        report(name, split, RECIPES.get(name, RECIPES["tall"]), options.threads)


if __name__ == "__main__":
    main()
