"""What a forecaster's models say of some examples."""

from collections.abc import Sequence

import numpy as np

from anyboost.forecast.calibration import StepCalibration
from anyboost.forecast.columns import LEVEL
from anyboost.forecast.examples import Examples
from anyboost.model.model import Model
from anyboost.utils.arrays import Array
from anyboost.utils.lazy import lazy

_ROUNDING = 1e-13  # by which bounds are widened, so that they hold a constant series
_SHARED_WIDTH = 0.2  # of each side's, which the other side gets

#: "median" predicts the median's distance from the baseline, and "widths" the mean amounts by which
#: an outcome is below it and above it. Any "mean" predicts the mean less the median, in `unit`.
Models = dict[str, Model]


class Forecasts:
    """Forecasts of the median, and all that follows from how outcomes depart from them.

    They depart on the scale of the examples. But around a median of zero, as in an intermittent
    series, what matters is the size of a value that is not zero.
    """

    def __init__(self, examples: Examples, models: Models) -> None:
        self.examples, self.models = examples, models
        self.distances = models["median"].predict(examples.matrix)
        self.is_zero = (examples.values_at(self.distances) <= examples.zero) & (examples.zero > 0)

    @property
    def unit(self) -> Array:
        """The likely size of an error, in the user's units."""
        unit = self.examples.unit_at(self.distances)
        return np.where(self.is_zero, self.examples.positive, unit)

    def errors(self, values: Array) -> Array:
        examples = self.examples
        return np.where(
            self.is_zero, values / examples.positive, examples.distances(values) - self.distances
        )

    def values(self, errors: Array | float = 0.0) -> Array:
        """Undo `errors`, and put at zero whatever is below it or next to it."""
        examples = self.examples
        values = np.where(
            self.is_zero, errors * examples.positive, examples.values_at(self.distances + errors)
        )
        return np.where(values <= examples.zero, 0.0, values)

    @lazy
    def widths(self) -> Array:
        """The widths below and above, shaped (2, examples)."""
        sides = self.models["widths"].predict(self.examples.matrix).T
        # The mean of a value that is seldom above zero is about its variance.
        return np.where(self.is_zero, np.sqrt(sides), sides + _SHARED_WIDTH * (sides[::-1] - sides))

    def point(self) -> Array:
        if "mean" not in self.models:
            return self.values()
        means = self.values() + self.unit * self.models["mean"].predict(self.examples.matrix)
        return np.maximum(means, np.minimum(self.examples.zero, 0))

    def quantiles(self, levels: Sequence[float], calibrations: list[StepCalibration]) -> Array:
        """Return the quantiles, shaped (examples, levels)."""
        (below, above), quantiles = self.widths, []
        for level in levels:
            usual, at_zero = (one.at(level, self.examples.steps) for one in calibrations)
            multiples = np.where(self.is_zero, at_zero, usual)
            values = self.values(multiples * (above if level > 0.5 else -below))
            quantiles.append(values + np.abs(values) * np.sign(level - 0.5) * _ROUNDING)
        return np.column_stack(quantiles)

    def parts(self) -> Array:
        """Return amounts in the user's units that add up to `point`, shaped as `examples.parts`.

        The level is what the forecast would be without the others. On the bent scale all add up, so
        the others share the rest in proportion to their sizes there.
        """
        examples = self.examples
        parts = examples.parts + _effects(self.models["median"], examples) * examples.scale[:, None]
        level, whole = (
            (one - examples.centre) / examples.scale for one in (parts[:, LEVEL], parts.sum(axis=1))
        )
        rise, run = examples.values_at(whole) - examples.values_at(level), whole - level
        units = np.divide(rise, run, out=examples.unit_at(whole), where=np.abs(run) > 1e-6)
        parts *= (units / examples.scale)[:, None]
        if "mean" in self.models:
            parts += _effects(self.models["mean"], examples) * self.unit[:, None]
        parts[:, LEVEL] += self.point() - parts.sum(axis=1)
        return parts


def _effects(model: Model, examples: Examples) -> Array:
    """Return a model's SHAP values, summed by part. Its base value counts to the level."""
    effects, values = np.zeros_like(examples.parts), model.shap_values(examples.matrix)
    for part, column in zip([*examples.column_parts, LEVEL], values.T, strict=True):
        effects[:, part] += column
    return effects
