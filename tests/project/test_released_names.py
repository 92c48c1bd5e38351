"""All that the release's manual showed still exists, and still takes the same arguments.

Each line of the fixture is a name and its parameters, as the release itself listed them.
"""

import inspect
import pkgutil

from support.paths import ROOT

LINES = (ROOT / "tests/fixtures/public_names_0.1.txt").read_text("utf-8").splitlines()


def breaches(line):
    """How a call that the line allowed would now fail."""
    name, *released = line.split()
    try:
        found = pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return [f"{name} is gone"]
    if not released:
        return []
    now = {n: p for n, p in inspect.signature(found).parameters.items() if n != "self"}
    by_position = released[: released.index("*")] if "*" in released else released
    positional = [n for n, p in now.items() if p.kind != p.KEYWORD_ONLY]
    problems = [f"{name} has lost {n}" for n in released if n != "*" and n not in now]
    problems += [
        f"{name} needs {n}" for n in now.keys() - released if now[n].default is now[n].empty
    ]
    if positional[: len(by_position)] != by_position:
        problems.append(f"{name} takes {positional} by position")
    return problems


def test_every_released_name_and_parameter_remains():
    assert len(LINES) > 200
    assert [problem for line in LINES for problem in breaches(line)] == []


def test_each_kind_of_breach_is_found():
    assert breaches("anyboost.load path") == []
    assert breaches("anyboost.unload path") == ["anyboost.unload is gone"]
    assert breaches("anyboost.load path * mode") == ["anyboost.load has lost mode"]
    assert breaches("anyboost.load *") == ["anyboost.load needs path"]
    assert breaches("anyboost.Model.predict X offset") == [
        "anyboost.Model.predict takes ['X'] by position"
    ]
