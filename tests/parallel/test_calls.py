"""Calls that the pool's workers make, and the runs of a fit that go side by side on them."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from support.datasets import labels, numbers
from support.frames import mixed
from support.shards import contents

from anyboost import AnyBoostClassifier, AnyBoostRegressor
from anyboost.parallel.calls import Abandoned, Call
from anyboost.parallel.context import ParallelContext
from anyboost.training import train
from anyboost.training.stopping import Stopping
from anyboost.utils.noting import noting_warnings, warn

X, SIGNAL = numbers(600, 5)


def test_calls_meet_on_different_threads_and_each_has_exact_sums():
    barrier, values = threading.Barrier(3, timeout=60), np.arange(300_000.0)

    def meet():
        barrier.wait()
        return parallel.is_worker, parallel.sum(values)

    with ParallelContext(3) as parallel:
        calls = [parallel.submit(meet) for _ in range(2)]
        found = [meet(), *(call.result() for call in calls)]
    assert found == [(False, values.sum()), (True, values.sum()), (True, values.sum())]


def test_nested_calls_each_run_once(parallel):
    made = []

    def branch(path):
        made.append(path)
        calls = [
            parallel.submit(lambda n=n: branch((*path, n))) for n in range(3 * (len(path) < 4))
        ]
        return 1 + sum(call.result() for call in calls)

    assert branch(()) == len(made) == len(set(made)) == 1 + 3 + 9 + 27 + 81


def test_an_error_reaches_whoever_wants_the_result(parallel):
    call = parallel.submit(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        call.result()
    assert parallel.map(abs, [-1, 2, -3]) == [1, 2, 3]


def test_an_abandoned_call_is_not_made():
    made = []
    call = Call(lambda: made.append(1))
    call.is_abandoned = True
    with pytest.raises(Abandoned):
        call.result()
    assert not made


def test_warnings_come_with_the_results_that_are_wanted(parallel):
    with noting_warnings() as noted, pytest.warns(UserWarning) as caught:
        calls = [parallel.submit(lambda word=word: warn(word)) for word in ("a", "b", "c")]
        for call in calls[2], calls[0], calls[0]:
            call.result()
        calls[1].make()
    assert noted == [str(one.message) for one in caught] == ["c", "a"]
    assert {one.filename for one in caught} == {__file__}


@pytest.fixture
def threads_of_runs(monkeypatch):
    seen, boost = set(), train._boost

    def noting(*arguments):
        seen.add(threading.get_ident())
        return boost(*arguments)

    monkeypatch.setattr(train, "_boost", noting)
    return seen


@pytest.mark.parametrize("effort", ["standard", "best"])
def test_a_blend_is_the_same_in_turn_and_side_by_side(effort, threads_of_runs):
    frame, signal = mixed(300)
    frame = frame if effort == "best" else frame.drop(columns="day")  # which would give one model
    models = [
        AnyBoostClassifier(effort=effort, n_jobs=threads).fit(frame, labels(signal))
        for threads in (1, 2, 5)
    ]
    assert len(threads_of_runs) > 1 and len(models[0].member_weights_) > 1
    assert contents(models[0]) == contents(models[1]) == contents(models[2])


def squared_error(y, scores):
    return scores - y, np.ones(len(y))


@pytest.mark.parametrize(
    "given",
    [
        {"loss": squared_error},
        {"eval_metric": ["rmse", lambda y, predicted: np.abs(y - predicted).mean()]},
        {"eval_metric": "neg_median_absolute_error"},
        {"callbacks": [lambda progress: None]},
    ],
    ids=lambda given: next(iter(given)),
)
def test_a_fit_with_the_users_functions_stays_on_their_thread(given, threads_of_runs):
    AnyBoostRegressor(n_jobs=4, **given).fit(X, SIGNAL)
    assert threads_of_runs == {threading.get_ident()}


def test_an_interrupt_ends_the_runs_of_other_threads(monkeypatch):
    main, boost, ended, begun = threading.get_ident(), train._boost, [], threading.Event()

    def interrupted(booster, settings, fold, *rest):
        if threading.get_ident() == main:
            assert begun.wait(60)  # the other trial of the race
            raise KeyboardInterrupt
        begun.set()
        booster._settings = replace(settings, stopping=Stopping(10**9))
        try:
            return boost(booster, booster._settings, fold, *rest)
        except Abandoned:
            ended.append(True)
            raise

    monkeypatch.setattr(train, "_boost", interrupted)
    with pytest.raises(KeyboardInterrupt):
        AnyBoostRegressor(n_jobs=3).fit(X, SIGNAL)
    assert ended
