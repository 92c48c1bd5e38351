"""`time_limit` and the share of a fit that is done, by a clock on which a round takes a second."""

import numpy as np
import pytest
from support.datasets import numbers

from anyboost import AnyBoostRegressor
from anyboost.training import session

X, Y = numbers(600, 4)


@pytest.fixture
def rounds(monkeypatch):
    """Each round's `Progress`, for a fit that has `rounds.append` as a callback."""
    seen = []
    monkeypatch.setattr(session, "monotonic", lambda: float(len(seen)))
    return seen


def fitted(rounds, **params):
    rounds.clear()
    return AnyBoostRegressor(callbacks=[rounds.append], learning_rate=0.3, **params).fit(X, Y)


@pytest.mark.parametrize("effort", ["quick", "standard", "best"])
def test_a_fit_ends_within_a_tenth_of_its_limit_with_a_useful_model(rounds, effort):
    unlimited = fitted(rounds, effort=effort).predict(X)
    whole = len(rounds)
    for limit in whole * 0.3, whole * 0.6, whole * 0.95:
        model = fitted(rounds, effort=effort, time_limit=limit)
        assert 0.9 * limit <= len(rounds) <= 1.1 * limit
        assert model.score(X, Y) > 0.7
    assert np.array_equal(fitted(rounds, effort=effort, time_limit=2 * whole).predict(X), unlimited)


def test_a_limit_that_is_too_short_still_gives_a_round(rounds):
    assert fitted(rounds, time_limit=1e-9).n_estimators_ == len(rounds) == 1


@pytest.mark.parametrize("effort", ["quick", "standard", "best"])
def test_the_share_done_rises_through_all_the_runs(rounds, effort):
    fitted(rounds, effort=effort)
    done = [progress.done for progress in rounds]
    assert done == sorted(done) and done[0] < 0.05 and max(done[:-1]) < 1 >= done[-1]


@pytest.mark.parametrize("limit", [0, -1, "1h", np.nan])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(ValueError, match="time_limit must be"):
        AnyBoostRegressor(time_limit=limit).fit(X, Y)
