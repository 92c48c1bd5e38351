"""The regressor."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

from sklearn.base import RegressorMixin

from anyboost import scoring
from anyboost.estimators import allowed
from anyboost.estimators.base import delegate
from anyboost.estimators.general import AnyBoostOrGlassBox
from anyboost.estimators.parameters import estimator_class, parameter
from anyboost.model.intervals import LEAST_ROWS, Calibration, find_limits, measure_misses
from anyboost.model.model import Model
from anyboost.model.offsets import lacking
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.base import Task
from anyboost.tasks.inputs import Inputs
from anyboost.utils.arrays import Array


@estimator_class
class AnyBoostRegressor(RegressorMixin, AnyBoostOrGlassBox):
    """Gradient boosting for one numeric target or several.

    It takes a table as it is, with categories, text, dates and missing values, and finds its own
    number of rounds. Naming a `growth` gives the plain textbook booster instead, in which each
    "auto" takes the plain value that is given below.

    Examples
    --------
    >>> from anyboost import AnyBoostRegressor
    >>> X = {"rooms": [1, 2, 3, 4] * 25, "town": ["Bath", "York"] * 50}
    >>> model = AnyBoostRegressor().fit(X, [100, 200, 300, 400] * 25)
    >>> round(model.predict_row({"rooms": 3, "town": "Bath"}) / 100)
    3
    """

    loss: Any = parameter("auto", allowed.checked_later("a name, Huber, Tweedie, Loss or function"))
    """The loss to minimise: "squared_error", "absolute_error", "huber", "quantile", "poisson",
    "gamma", "tweedie", "cross_entropy" for proportions, an object from `anyboost.losses`, or your
    own. "normal", "lognormal", "student_t" and "negative_binomial" fit a whole distribution. "auto"
    is "squared_error", or "poisson" for counts with an exposure or a logarithmic offset."""

    quantile: Any = parameter(None, allowed.LEVELS)
    """The level to predict, or an ascending list of levels. It selects the quantile loss, whose
    level is otherwise 0.5."""

    match_total: bool | str = parameter("auto", allowed.FLAG)
    """Under a loss with a log link, whether to scale the predictions so that on the training rows
    they sum to the targets. The plain value is False."""

    scale_factor: float | str = parameter("auto", allowed.POSITIVE)
    """Under a distribution, this multiplies the fitted scale or dispersion. "auto" finds it on
    held-out rows. The plain value is 1."""

    scale_power: float | str = parameter("auto", allowed.POSITIVE)
    """Under a distribution, the fitted scale's variation from row to row is raised to this power.
    "auto" finds it on held-out rows. The plain value is 1."""

    local_scale_factor: float | str = parameter("auto", allowed.POSITIVE)
    """Under a distribution, this further multiplies the scale within the training range of a time
    axis. "auto" finds it on held-out rows. The plain value is 1."""

    task = "regression"
    __metadata_request__score: ClassVar[dict[str, bool]] = {"exposure": True}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, exposure: Any = None
    ) -> float:
        """The coefficient of determination, R²."""
        return self.reduce_rows(
            scoring.score, Inputs(X, y, sample_weight, offset, exposure=exposure)
        )

    def calibrate(self, X: Any, y: Any, *, offset: Any = None, exposure: Any = None) -> Self:
        """Measure the errors on rows that the model did not train on, for `predict_interval`."""
        measure = partial(_calibrate, self.make_config().task)
        inputs = Inputs(X, y, offset=offset, exposure=exposure)
        calibration, limits = self.reduce_rows(measure, inputs)
        return self.adopt_model(replace(self.model_, calibration=calibration, target_limits=limits))

    predict_interval = delegate(Model.predict_interval)
    predict_distribution = delegate(Model.predict_distribution)


def _calibrate(
    task: Task, model: Model, parallel: ParallelContext, inputs: Inputs
) -> tuple[Calibration, Array]:
    """Return the model's errors on new rows, and limits that those rows keep to."""
    if name := lacking(model.offset_arguments, inputs.offset, inputs.exposure):
        raise ValueError(f"the model was fitted with {name}=, so calibrate needs one too")
    data = task.for_model(model).read(inputs, parallel)
    calibration = measure_misses(model.link, data, model.ensemble.scores(data), model.quantiles)
    if calibration is None:
        raise ValueError(f"calibrate needs at least {LEAST_ROWS} rows; got {data.total_rows}")
    return calibration, find_limits(data, model.link, model.target_limits)
