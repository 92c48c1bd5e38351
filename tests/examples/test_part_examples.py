"""The examples of losses, learners and ranking run, and show what they say they show."""

import runpy
import sys

import numpy as np
import pytest
from support.paths import ROOT


@pytest.fixture
def run(tmp_path, monkeypatch):
    matplotlib = pytest.importorskip("matplotlib")
    matplotlib.use("Agg")

    def run(name, draws=True):
        picture = tmp_path / "picture.png"
        monkeypatch.setattr(sys, "argv", [name, str(picture)])
        found = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        assert picture.exists() == draws == (ROOT / "docs" / "images" / f"{name}.png").exists()
        return found

    return run


def test_absolute_error_ignores_the_outliers(run):
    errors = run("stumps")["errors"]
    assert errors["absolute_error"] < errors["squared_error"] / 1.5


def test_the_blend_is_least_squares_and_beats_its_parts(run):
    found = run("blend")
    np.testing.assert_allclose(found["model"].coef_, found["least_squares"], atol=0.01)
    assert found["curve"][-1] < 0.95 * min(found["rivals"].values())


def test_the_custom_loss_lowers_its_cost(run):
    costs = run("custom_loss")["costs"]
    assert costs["Shortfall()"] < 0.7 * costs["squared_error"]


def test_adapting_beats_either_market_alone(run):
    old, fresh, *adapted = run("adapt_ranker", draws=False)["results"].values()
    assert min(adapted) > max(old, fresh) + 0.01
