"""Models that earlier versions saved still open, and give the scores that they gave then."""

import json

import numpy as np
import pandas as pd
import pytest
from support.paths import ROOT

import anyboost


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/fixtures/*.abm")), ids=lambda p: p.stem)
def test_saved_model_gives_its_scores(path, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text("utf-8"))
    X, model = pd.DataFrame(expected["X"]), anyboost.load(path)
    model.save(tmp_path / "again.abm")
    for opened in model, anyboost.load(tmp_path / "again.abm"):
        scores = getattr(opened, "decision_function", opened.predict)(X)
        np.testing.assert_allclose(scores, expected["scores"], rtol=1e-12, atol=1e-12)
