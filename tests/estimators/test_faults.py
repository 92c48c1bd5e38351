"""Interruptions, other processes and threads, and a machine that cannot be written to."""

import itertools
import multiprocessing
import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from support.awkward import MODELS, shop
from support.datasets import labels, numbers
from support.paths import PACKAGE, run_python
from support.textbook import classifier, raw, regressor

import anyboost
from anyboost.learners.tree_term import TreeTerm
from anyboost.training import checkpoint

FRAME, SIGNAL = shop()
X, Y = numbers(20_000)
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
forks_with_threads = pytest.mark.filterwarnings("ignore:.*fork")


def fit_on_threads(seed):
    model = classifier(n_jobs=2, n_estimators=3, subsample=0.8, random_state=seed)
    return model.fit(X, labels(Y)).decision_function(X).tobytes()


@pytest.fixture
def interruptible():
    """A shell's background jobs ignore SIGINT, and so does Python if it starts as one."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_stops_a_fit_and_leaves_nothing_behind(interruptible):
    model, threads = regressor(n_jobs=2).fit(X, Y), threading.active_count()
    expected = model.predict(X)
    for delay in 0.002, 0.02, 0.1:
        timer = threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            model.set_params(n_estimators=10**7).fit(X, Y)
        timer.join()
        assert np.array_equal(model.predict(X), expected)
    time.sleep(0.05)  # a helper that was only starting ends by itself
    assert threading.active_count() == threads


@pytest.fixture
def eager_checkpoints(monkeypatch):
    """A write after every third round, instead of every second."""
    turns = itertools.cycle([True, True, False, False])
    monkeypatch.setattr(checkpoint.FileCheckpoint, "is_due", lambda self: next(turns))


def model_with_checkpoint(name, path, *callbacks):
    make, target = MODELS[name]
    model = make().set_params(checkpoint=path, callbacks=list(callbacks))
    if name != "plain classifier":
        model.set_params(early_stopping_rounds=6)
    if name == "plain regressor":
        model.set_params(loss="huber", n_estimators=99)
    return model.fit(FRAME, target(SIGNAL))


@needs_fork
@forks_with_threads
@pytest.mark.usefixtures("eager_checkpoints")
@pytest.mark.parametrize("name", MODELS)
def test_a_killed_fit_resumes_and_ends_with_the_same_model(name, tmp_path):
    path, rounds, resumed = tmp_path / "fit.checkpoint", [], []
    expected = model_with_checkpoint(name, None, rounds.append)

    def die_after(count):
        turns = itertools.count(1)
        model_with_checkpoint(
            name, path, lambda _: next(turns) == count and os.kill(os.getpid(), signal.SIGKILL)
        )

    for count in len(rounds) // 2, len(rounds) // 2 - 1:
        child = multiprocessing.get_context("fork").Process(target=die_after, args=[count])
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
    model = model_with_checkpoint(name, path, resumed.append)
    assert 0 < len(resumed) < 10
    assert np.array_equal(raw(model, FRAME), raw(expected, FRAME))
    assert model.evals_result_ == expected.evals_result_
    assert not path.exists()


@pytest.mark.usefixtures("eager_checkpoints")
def test_a_checkpoint_of_another_fit_is_refused_and_kept(tmp_path):
    path = tmp_path / "fit.checkpoint"
    path.touch()  # as a temporary file is made
    with pytest.raises(ZeroDivisionError):
        regressor(checkpoint=path, callbacks=[lambda at: 1 / (5 - at.round)]).fit(FRAME, SIGNAL)
    content = path.read_bytes()
    for params, y in ({"learning_rate": 0.2}, SIGNAL), ({}, SIGNAL[::-1]):
        with pytest.raises(ValueError, match="not from a fit with this data"):
            regressor(checkpoint=path, **params).fit(FRAME, y)
    with pytest.raises(ValueError, match="is a checkpoint, not a model"):
        anyboost.load(path)
    assert path.read_bytes() == content
    with pytest.raises(FileNotFoundError, match="absent"):
        regressor(checkpoint=tmp_path / "absent" / "file").fit(FRAME, SIGNAL)


@needs_fork
@forks_with_threads
def test_fitting_after_fork_even_during_another_fit():
    expected, done = [*map(fit_on_threads, range(2))], threading.Event()
    busy = regressor(n_jobs=2, n_estimators=10**7, callbacks=[lambda _: done.is_set()])
    with ThreadPoolExecutor(1) as threads:
        threads.submit(busy.fit, X, Y)
        try:
            with multiprocessing.get_context("fork").Pool(2) as pool:
                assert pool.map_async(fit_on_threads, range(2)).get(200) == expected
        finally:
            done.set()


@needs_fork
@forks_with_threads
def test_predicting_after_a_fork_during_another_threads_first_prediction(monkeypatch):
    model, inside, release = regressor().fit(X, Y), threading.Event(), threading.Event()
    predictor = TreeTerm.predictor

    def slow_predictor(term):
        if not inside.is_set():
            inside.set()
            release.wait()
        return predictor(term)

    monkeypatch.setattr(TreeTerm, "predictor", slow_predictor)
    child = multiprocessing.get_context("fork").Process(target=model.predict, args=[X])
    with ThreadPoolExecutor(1) as threads:
        threads.submit(model.predict, X)
        assert inside.wait(60)
        child.start()
        release.set()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_fitting_under_joblib_with_mapped_arrays():
    model = regressor(n_jobs=None)
    with joblib.Parallel(2, max_nbytes=1000) as parallel:
        (fitted,) = parallel([joblib.delayed(model.fit)(X, Y)])
    assert np.array_equal(fitted.predict(X), model.fit(X, Y).predict(X))


def test_fitting_from_several_threads_at_once():
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(fit_on_threads, range(8))) == [*map(fit_on_threads, range(8))]


def test_predicting_from_several_threads_at_once():
    expected, model = regressor().fit(X, Y).predict(X), regressor(n_jobs=2).fit(X, Y)

    def agrees(first):
        rows = [model.predict(X[row : row + 1])[0] for row in range(first, first + 100)]
        whole = model.predict(X[first:])
        return rows == [*expected[first : first + 100]] and np.array_equal(whole, expected[first:])

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(agrees, range(0, 2400, 100)))


def test_nothing_needs_to_be_writable(tmp_path):
    copy = tmp_path / "site" / "anyboost"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    before = sorted(tmp_path.rglob("*"))
    code = (
        "import sys; sys.dont_write_bytecode = True; sys.path.insert(0, sys.argv[1])\n"
        "import numpy, anyboost.parallel.random as module\n"
        "print(module.__file__, *module.numbers_of(module.keys_of(numpy.arange(3))))"
    )
    # No folder can be made under a file, whoever the user is.
    printed = run_python(code, copy.parent, ANYBOOST_CACHE_DIR=copy / "py.typed" / "cache")
    assert printed.strip() == f"{copy / 'parallel' / 'random.py'} 0 1 2"
    assert sorted(tmp_path.rglob("*")) == before
