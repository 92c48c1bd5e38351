"""Models that earlier versions saved still open, and give the scores that they gave then."""

import json

import numpy as np
import pandas as pd
import pytest
from support.paths import ROOT

import anyboost
from anyboost.model import container

FOLDER = ROOT / "tests" / "fixtures"
# Each version's folder has the kinds of model that earlier versions had, with the same scores.
PATHS = sorted([*FOLDER.glob("*.abm"), *FOLDER.glob("version_*/*.abm")])


@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.stem}-{path.read_bytes()[8]}")
def test_saved_model_gives_its_scores(path, tmp_path):
    expected = json.loads((FOLDER / f"{path.stem}.json").read_text("utf-8"))
    X, model = pd.DataFrame(expected["X"]), anyboost.load(path)
    model.save(tmp_path / "again.abm")
    for opened in model, anyboost.load(tmp_path / "again.abm"):
        scores = getattr(opened, "decision_function", opened.predict)(X)
        np.testing.assert_allclose(scores, expected["scores"], rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("version", range(1, container.VERSION + 1))
def test_each_version_has_every_kind_of_model_so_far(version):
    versions = {path: path.read_bytes()[8] for path in PATHS}
    kinds = {path.stem for path in PATHS if versions[path] == version}
    assert kinds and kinds == {path.stem for path in PATHS if versions[path] <= version}
