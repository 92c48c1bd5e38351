"""The old homes of classes that pickles of the first release name.

Later pickles hold the versioned content of a model file instead of its parts' classes.
"""

import pkgutil
import sys
from types import ModuleType

#: By a module that no longer exists, each of its pickled classes and where that is now.
_MOVED: dict[str, dict[str, str]] = {
    "anyboost.data.derivation": {
        "Derivation": "types.SimpleNamespace",  # see `model.content`
        "Lookups": "anyboost.features.statistics.Lookups",
    },
    "anyboost.learners.confidence": {"ConfidenceTerm": "anyboost.classic.adaboost.ConfidenceTerm"},
    "anyboost.learners.design": {"Design": "anyboost.learners.sklearn_adapter.Design"},
    "anyboost.learners.protocol": {"Learner": "anyboost.learners.Learner"},
    "anyboost.learners.foreign": {
        "ForeignTerm": "anyboost.learners.sklearn_adapter.AdapterTerm",
        "VoteTerm": "anyboost.learners.sklearn_adapter.VoteTerm",
    },
    "anyboost.estimators.adaboost": {"AdaBoostClassifier": "anyboost.AdaBoostClassifier"},
    "anyboost.estimators.arcing": {"ArcX4Classifier": "anyboost.ArcX4Classifier"},
    "anyboost.estimators.doom": {"DoomIIClassifier": "anyboost.DoomIIClassifier"},
    "anyboost.estimators.logitboost": {"LogitBoostClassifier": "anyboost.LogitBoostClassifier"},
    "anyboost.formats.values": {"NotSaved": "anyboost.model.values.NotSaved"},
}


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> type:
        if name not in _MOVED[self.__name__]:
            raise AttributeError(name)
        return pkgutil.resolve_name(_MOVED[self.__name__][name])


def register_old_modules() -> None:
    """Let `pickle` find the old names."""
    sys.modules.update({name: _OldModule(name) for name in _MOVED})
