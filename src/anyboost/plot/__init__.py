"""Charts of a fitted model. Each draws on `ax`, or on a new figure, and returns the axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        'charts need the matplotlib package: in the clone, run pip install ".[plot]"'
    ) from error

from anyboost.plot.dependence import partial_dependence
from anyboost.plot.evaluation import cost, double_lift, lift, precision_recall, roc
from anyboost.plot.model import importances, shap_breakdown, shap_summary, tree
from anyboost.plot.quality import (
    calibration,
    calibration_histogram,
    learning_curve,
    margins,
    survival_curves,
)
from anyboost.plot.series import forecast
from anyboost.plot.tables import shape, shapes

__all__ = [
    "calibration",
    "calibration_histogram",
    "cost",
    "double_lift",
    "forecast",
    "importances",
    "learning_curve",
    "lift",
    "margins",
    "partial_dependence",
    "precision_recall",
    "roc",
    "shap_breakdown",
    "shap_summary",
    "shape",
    "shapes",
    "survival_curves",
    "tree",
]
