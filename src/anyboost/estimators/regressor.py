"""The regressor."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from sklearn.base import RegressorMixin

from anyboost.estimators import scoring
from anyboost.estimators.base import delegate
from anyboost.estimators.docstrings import inherit_docstring
from anyboost.estimators.general import AnyBoost
from anyboost.model.model import Model
from anyboost.tasks.inputs import Inputs
from anyboost.training.calibration import calibrate


@inherit_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class AnyBoostRegressor(RegressorMixin, AnyBoost):
    """Gradient boosting for one numeric target or several.

    It takes a table as it is, with categories, text, dates and missing values, and finds its own
    number of rounds. docs/parameters.md has more on each parameter, and on what "auto" means.

    Parameters
    ----------
    loss : str, Huber, Tweedie, Loss or callable
        "squared_error" (which "auto" means), "absolute_error", "huber", "quantile", "poisson",
        "gamma", "tweedie", "cross_entropy" for proportions, or your own: see docs/custom.md.
        "normal", "lognormal", "student_t" and "negative_binomial" fit a whole distribution.
    quantile : float, ascending list of float, or None
        The levels to predict. It selects the quantile loss.
    match_total : bool or "auto"
        Under a loss with a log link, scale the predictions so that on the training rows they sum
        to the targets.
    scale_factor : float or "auto"
        Multiplies a distribution's fitted scale or dispersion. "auto" finds it on held-out rows.

    Examples
    --------
    >>> from anyboost import AnyBoostRegressor
    >>> X = {"rooms": [1, 2, 3, 4] * 25, "town": ["Bath", "York"] * 50}
    >>> model = AnyBoostRegressor().fit(X, [100, 200, 300, 400] * 25)
    >>> round(model.predict_row({"rooms": 3, "town": "Bath"}) / 100)
    3
    """

    quantile: Any = None
    match_total: bool | str = "auto"
    scale_factor: float | str = "auto"

    task = "regression"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The coefficient of determination, R²."""
        return self.reduce_rows(scoring.r2, Inputs(X, y, sample_weight, offset))

    def calibrate(self, X: Any, y: Any, *, offset: Any = None) -> Self:
        """Measure the errors on rows that the model did not train on, for `predict_interval`."""
        measure = partial(calibrate, replace(self.make_config(), callbacks=None))
        calibration, limits = self.reduce_rows(measure, Inputs(X, y, offset=offset))
        return self.adopt_model(replace(self.model_, calibration=calibration, target_limits=limits))

    predict_interval = delegate(Model.predict_interval)
    predict_distribution = delegate(Model.predict_distribution)
