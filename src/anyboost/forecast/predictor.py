"""The fitted models of a forecaster, and what they say of some examples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anyboost.forecast.baseline import Recipe
from anyboost.forecast.calibration import StepCalibration
from anyboost.forecast.columns import LEVEL
from anyboost.forecast.examples import Examples
from anyboost.model.model import Model
from anyboost.utils.arrays import Array

_ROUNDING = 1e-13  # by which bounds are widened, so that they hold a constant series
_SHARED_WIDTH = 0.2  # of each side's, which the other side gets


class Medians:
    """Forecasts of the median, and the scale on which outcomes depart from them.

    That is the scale of the examples. But around a median of zero, as in an intermittent series,
    what matters is the size of a value that is not zero.
    """

    def __init__(self, examples: Examples, model: Model) -> None:
        self.examples, self.distances = examples, model.predict(examples.matrix)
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

    def widths(self, model: Model) -> Array:
        """Return the widths below and above, shaped (2, examples)."""
        sides = model.predict(self.examples.matrix).T
        # The mean of a value that is seldom above zero is about its variance.
        return np.where(self.is_zero, np.sqrt(sides), sides + _SHARED_WIDTH * (sides[::-1] - sides))


@dataclass(frozen=True)
class Predictor:
    recipe: Recipe
    median: Model
    widths: Model  # the mean amounts by which an outcome is below the median, and above it
    mean: Model | None  # how far the mean is from the median, in `Medians.unit`
    #: Of the forecasts whose median is not zero, and of those whose is.
    calibrations: tuple[StepCalibration, ...] = ()

    @property
    def models(self) -> dict[str, Model]:
        named = {"median": self.median, "widths": self.widths, "mean": self.mean}
        return {name: model for name, model in named.items() if model is not None}

    def medians(self, examples: Examples) -> Medians:
        """Return the forecasts of the median, from which all the other answers start."""
        return Medians(examples, self.median)

    def point(self, medians: Medians) -> Array:
        examples = medians.examples
        if self.mean is None:
            return medians.values()
        means = medians.values() + medians.unit * self.mean.predict(examples.matrix)
        return np.maximum(means, np.minimum(examples.zero, 0))

    def quantiles(self, medians: Medians, levels: Sequence[float]) -> Array:
        """Return the quantiles, shaped (examples, levels)."""
        steps, found = medians.examples.steps, []
        below, above = medians.widths(self.widths)
        for level in levels:
            usual, at_zero = (one.at(level, steps) for one in self.calibrations)
            multiples = np.where(medians.is_zero, at_zero, usual)
            values = medians.values(multiples * (above if level > 0.5 else -below))
            found.append(values + np.abs(values) * np.sign(level - 0.5) * _ROUNDING)
        return np.column_stack(found)

    def parts(self, medians: Medians) -> Array:
        """Return amounts in the user's units that add up to `point`, shaped as `examples.parts`.

        The level is what the forecast would be without the others. On the bent scale all add up, so
        the others share the rest in proportion to their sizes there.
        """
        examples = medians.examples
        parts = examples.parts + _effects(self.median, examples) * examples.scale[:, None]
        level, whole = (
            (one - examples.centre) / examples.scale for one in (parts[:, LEVEL], parts.sum(axis=1))
        )
        rise, run = examples.values_at(whole) - examples.values_at(level), whole - level
        units = np.divide(rise, run, out=examples.unit_at(whole), where=np.abs(run) > 1e-6)
        parts *= (units / examples.scale)[:, None]
        if self.mean is not None:
            parts += _effects(self.mean, examples) * medians.unit[:, None]
        parts[:, LEVEL] += self.point(medians) - parts.sum(axis=1)
        return parts


def _effects(model: Model, examples: Examples) -> Array:
    """Return a model's SHAP values, summed by part. Its base value counts to the level."""
    effects, values = np.zeros_like(examples.parts), model.shap_values(examples.matrix)
    for part, column in zip([*examples.column_parts, LEVEL], values.T, strict=True):
        effects[:, part] += column
    return effects
