"""Documents of earlier format versions, brought up to the current one."""

import itertools
from typing import Any

import numpy as np

from anyboost.features.derivation import Derivation
from anyboost.features.registry import KINDS
from anyboost.features.statistics import TargetStatistics
from anyboost.utils.arrays import Array

#: The task of each estimator that a file may name.
TASKS = {
    "AdaBoostClassifier": "classification",
    "AnyBoostClassifier": "classification",
    "AnyBoostRanker": "ranking",
    "AnyBoostRegressor": "regression",
    "AnyBoostSurvival": "survival",
    "ArcX4Classifier": "classification",
    "DoomIIClassifier": "classification",
    "LogitBoostClassifier": "classification",
}
_IMPLIED = ("n_features_in_", "feature_names_in_", "n_estimators_")


def from_version_1(document: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
    """Version 1 has no `model`: its `fitted` holds all the attributes of the estimator."""
    fitted, estimator = dict(document["fitted"]), document["estimator"]
    notes, qid = dict(fitted["_notes"]), fitted.pop("qid_column_", None)
    position, quantile = notes.pop("qid_position", None), parameters.get("quantile")
    quantiles = np.ravel(0.5 if quantile is None else quantile).tolist()
    model = {
        "task": TASKS[estimator],
        "classes": fitted.pop("classes_", None),
        "quantiles": tuple(quantiles) if document["ensemble"]["link"] == "sorted" else (),
        "has_text_names": "feature_names_in_" in fitted,
        "needs_offset": fitted["_used_offset"],
        "is_centred": estimator == "LogitBoostClassifier",
        "notes": notes,
        "calibration": fitted.get("_calibration"),
        "query_column": None if qid is None else {"name": qid, "position": position},
    }
    results = {n: value for n, value in fitted.items() if n[0] != "_" and n not in _IMPLIED}
    return document | {"model": model, "fitted": results}


def as_one_stage(
    ensemble: dict[str, Any], arrays: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Before version 4, an ensemble was one stage, and features were known by their prefixes.

    The arrays of the first calendar began with `calendar_`, those of a second with `calendar2_`.
    """
    kinds: list[str] = []
    renamed = arrays | {f"stage0/{name}": array for name, array in arrays.items()}
    for kind in KINDS if "kept_columns" in arrays else ():
        for count in itertools.chain([""], itertools.count(2)):
            prefix = f"{kind.kind}{count}_"
            if not (names := [name for name in arrays if name.startswith(prefix)]):
                break
            renamed |= {f"features{len(kinds)}/{n.removeprefix(prefix)}": arrays[n] for n in names}
            kinds.append(kind.kind)
    stage = {"terms": ensemble["terms"], "start": 0, "outside": None}
    stages = [] if ensemble["terms"] is None else [stage | {"features": [*range(len(kinds))]}]
    return {"link": ensemble["link"], "features": kinds, "stages": stages}, renamed


class FirstDerivation(Derivation):
    """As the first release pickled it, when target statistics were the only derived columns."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        features = (TargetStatistics(state["source_levels"], state["lookups"]),)
        super().__init__(state["source_levels"], state["kept"], features)
