"""Each public class describes all its parameters in `help()`, and so in the manual's reference."""

import ast
import doctest
import inspect
import re

import pytest
from support.paths import ROOT

import anyboost
import anyboost.dask
from anyboost import callbacks

LOCAL = [getattr(anyboost, n) for n in anyboost.__all__ if hasattr(getattr(anyboost, n), "fit")]
DASK = [getattr(anyboost.dask, name) for name in anyboost.dask.__all__]
OTHERS = [callbacks.PrintScores, callbacks.TimeLimit, anyboost.read_table]


def each(things):
    return pytest.mark.parametrize("thing", things, ids=lambda t: f"{t.__module__}.{t.__name__}")


def described(thing, title):
    """By name, the heading of each entry of a docstring's section that has a type and some text."""
    section = inspect.getdoc(thing).partition(f"\n{title}\n{'-' * len(title)}\n")[2]
    entries = re.findall(r"^([\w, ]+) : (.+)\n    \S", section.partition("\n\n")[0], re.M)
    return {name: heading for names, heading in entries for name in names.split(", ")}


@each(LOCAL + DASK + OTHERS)
def test_the_docstring_has_just_the_parameters_of_the_signature(thing):
    assert list(described(thing, "Parameters")) == list(inspect.signature(thing).parameters)
    assert ">>> " in thing.__doc__


def test_a_class_has_its_own_wording_and_defaults():
    assert described(anyboost.ArcX4Classifier, "Parameters")["resample"].endswith("default=True")
    assert described(anyboost.DoomIIClassifier, "Parameters")["resample"].endswith("default=False")
    on_cluster = described(anyboost.dask.AnyBoostRanker, "Parameters")
    assert on_cluster["loss"] == '"auto", "lambdamart", "qbrank", default="auto"'
    assert on_cluster["checkpoint"] == "None, default=None"


@each(LOCAL)
def test_each_default_is_shown_and_allowed(thing):
    headings = described(thing, "Parameters")
    for name, default in thing().get_params().items():
        assert ast.literal_eval(headings[name].rpartition("default=")[2]) == default
    thing().check_parameters()


@each(LOCAL)
def test_each_fitted_attribute_is_described(thing):
    X, y = {"x": range(40)}, [0, 1, 1, 1] * 5 + [0] * 20
    if thing is anyboost.AnyBoostSurvival:
        y = {"time": range(40), "event": y}
    queries = {"qid": [0, 1] * 20} if thing is anyboost.AnyBoostRanker else {}
    if thing is anyboost.AnyBoostForecaster:
        fitted = thing(horizon=1, time="x").fit(X | {"y": y}, "y")
    else:
        fitted = thing(n_estimators=2).fit(X, y, **queries)
    names = {name for name in [*vars(fitted), *dir(thing)] if re.fullmatch(r"[a-z]\w*_", name)}
    assert names == described(thing, "Attributes").keys()


@each([*LOCAL, *OTHERS, callbacks.Progress, anyboost.Model])
def test_the_example_runs(thing, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(thing.__doc__, {}, thing.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
