"""Charts of a fitted model. Each draws on `ax`, or on a new figure, and returns the axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        'charts need the matplotlib package: in the clone, run pip install ".[plot]"'
    ) from error

from anyboost.plot._columns import importances, partial_dependence
from anyboost.plot._quality import calibration, learning_curve, margins
from anyboost.plot._shap import shap_breakdown, shap_summary
from anyboost.plot._tree import tree

__all__ = [
    "calibration",
    "importances",
    "learning_curve",
    "margins",
    "partial_dependence",
    "shap_breakdown",
    "shap_summary",
    "tree",
]
