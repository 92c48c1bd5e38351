"""How a fit would scale to more cores than this machine has, by a simulation on one of them.

The fit divides its work for so many threads, but its tasks run one after another, each timed. A
stage then counts as long as its busiest thread would take, plus a fixed cost for the fork and join.
A call, such as the run of a fold, keeps the first free worker for as long as it takes. Competition
for memory and for the GIL is left out. With --real, the fits run on this machine's own cores.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from harness import in_turn, one_of, warm_up
from libraries import AnyBoost, Recipe
from tables import DATA_FOLDER, Split
from workloads import RECIPES, load_workload, narrow

from anyboost.jit.extending import INT64, Emitter, Int64, intrinsic
from anyboost.jit.intrinsics import call_job, larger
from anyboost.jit.kernel import kernel
from anyboost.parallel import pool
from anyboost.parallel.context import ParallelContext

FORK_SECONDS = 2e-6
UNTUNED_ROWS = 20_000
SAVED, FORK = range(2)  # in ticks: the real time less the simulated one, and the cost of a fork


@intrinsic
def ticks(emit: Emitter) -> Int64:
    return emit.call("llvm.readcyclecounter", INT64)


@kernel
def read_ticks(task, out):
    out[0] = ticks()


@kernel
def timed_schedule(task, loads, free_from, clock):
    """Stands in for the pool's scheduler. Each task goes to the thread with the least load."""
    (job, total, then), began, work, longest = task, ticks() - clock[SAVED], 0, 0
    for thread in range(len(loads)):
        loads[thread] = larger(0, free_from[thread] - began)
    for number in range(total):
        start = ticks()
        call_job(job, number, total, 0)
        if then:
            call_job(then, number, total, 0)
        taken, least = ticks() - start, 0
        for thread in range(len(loads)):
            least = thread if loads[thread] < loads[least] else least
        loads[least] += taken
        work, longest = work + taken, larger(longest, loads[least])
    if total > 1 and len(loads) > 1:
        clock[SAVED] += work - longest - clock[FORK]


def real_ticks() -> int:
    read_ticks(out := np.zeros(1, np.int64))()
    return int(out[0])


class Simulation:
    """The clock of the thread that is being simulated, and the times when workers are free."""

    def __init__(self, threads: int) -> None:
        first, start = real_ticks(), time.perf_counter()
        time.sleep(0.02)
        self.tick = (time.perf_counter() - start) / (real_ticks() - first)
        self.clock = np.array([0, FORK_SECONDS / self.tick], np.int64)
        self.free_from, self.depth = np.zeros(threads, np.int64), 0

    def now(self) -> int:
        return real_ticks() - self.clock[SAVED]

    def move_to(self, moment: int) -> None:
        self.clock[SAVED] = real_ticks() - moment

    def schedule(self, queue: np.ndarray) -> object:
        return timed_schedule(np.zeros(queue[pool._THREADS], np.int64), self.free_from, self.clock)

    def submit(self, function: Callable[[], object]) -> SimpleNamespace:
        """Make the call at once, but on the clock of the first worker to be free."""
        submitted, worker = self.now(), 1 + self.free_from[1:].argmin()
        self.move_to(max(submitted, self.free_from[worker]))
        self.free_from[worker], self.depth = 2**62, self.depth + 1
        value = function()
        self.free_from[worker] = done = self.now()
        self.depth -= 1
        self.move_to(submitted)

        def result() -> object:
            self.move_to(max(done, self.now()))
            return value

        return SimpleNamespace(result=result, wait=result, make=lambda: None, is_abandoned=False)

    def seconds(self, fit: Callable[[], object]) -> float:
        with (
            mock.patch.object(pool, "_schedule", self.schedule),
            mock.patch.object(ParallelContext, "_wake"),
            mock.patch.object(ParallelContext, "submit", self.submit),
            mock.patch.object(ParallelContext, "is_worker", property(lambda _: self.depth > 0)),
        ):
            start = self.now()
            fit()
            return (self.now() - start) * self.tick


def report(name: str, split: Split, recipe: Recipe | None, counts: list[int], real: bool) -> None:
    fits = {threads: partial(AnyBoost(recipe, threads).fit, split) for threads in (1, *counts)}
    warm_up(AnyBoost(recipe), split)
    if real:
        times = in_turn(fits, 3)
    else:
        Simulation(8).seconds(partial(warm_up, AnyBoost(recipe, 8), split))
        rounds = [[Simulation(count).seconds(fits[count]) for count in fits] for _ in range(3)]
        times = dict(zip(fits, np.median(rounds, axis=0), strict=True))
    gains = (f"{times[1] / times[threads]:.1f} times as fast on {threads}" for threads in counts)
    print(f"{name}: {times[1]:.2f} s on one thread, {', '.join(gains)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = one_of([*RECIPES, "narrow"])
    parser.add_argument("workloads", nargs="*", type=names, default=["tall", "narrow"])
    parser.add_argument("--threads", nargs="+", type=int, default=[16, 64])
    parser.add_argument("--data", type=Path, default=DATA_FOLDER)
    parser.add_argument("--real", action="store_true")
    parser.add_argument(
        "--untuned", action="store_true", help=f"fit the default to {UNTUNED_ROWS:,} of the rows"
    )
    options = parser.parse_args()
    for name in options.workloads:
        split = narrow() if name == "narrow" else load_workload(name, options.data)
        recipe = None if options.untuned else RECIPES.get(name, RECIPES["tall"])
        if options.untuned:
            rows = slice(UNTUNED_ROWS)
            split = replace(split, X_train=split.X_train[rows], y_train=split.y_train[rows])
        report(name, split, recipe, options.threads, options.real)


if __name__ == "__main__":
    main()
