"""Documents of earlier format versions, brought up to the current one."""

import itertools
from typing import Any

import numpy as np

from anyboost.boosting.ensemble import Ensemble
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
    """Return the document with a `model`, whose facts version 1 kept among the `fitted` ones."""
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
    """Return an ensemble from before version 4, which is one stage, in today's layout.

    Features were known by prefixes: `calendar_` for the first calendar, `calendar2_` for a second.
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


def pack_first_ensemble(pickled: Ensemble) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return an ensemble that the first release pickled, as a version 1 file would hold it.

    It has the attributes of that release, whose only derived columns were target statistics.
    """
    state = vars(pickled)
    kind, arrays, divisors = state.get("packed") or (None, {}, ())
    if state["rounds"]:  # of another library's estimators, which were not packed
        terms, divisors = zip(*state["rounds"], strict=True)
        kind, arrays = type(terms[0]), terms[0].pack(terms)
    arrays = arrays | {"base": state["base"], "divisors": np.array(divisors, float)}
    if derivation := state.get("derivation"):
        lookups = TargetStatistics(derivation.source_levels, derivation.lookups).pack()
        arrays |= {f"lookup_{name}": array for name, array in lookups.items()}
        arrays["kept_columns"] = derivation.kept
    return {"link": state["link"], "terms": kind and kind.kind}, arrays
