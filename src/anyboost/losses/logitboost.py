"""Classic LogitBoost's view of the log loss."""

import numpy as np

from anyboost.data.table import Dataset
from anyboost.losses.base import Objective
from anyboost.runtime.arrays import Array

_LARGEST_RESPONSE = 4.0


class ClippedResponse(Objective):
    """Another loss, whose working responses, -gradient / Hessian, are clipped."""

    def __init__(self, loss: Objective) -> None:
        self._loss = loss
        self.name, self.link, self.metric = loss.name, loss.link, loss.metric
        self.is_log_loss = loss.is_log_loss

    def prepare(self, data: Dataset) -> int:
        outputs = self._loss.prepare(data)
        self.newton_factor = self._loss.newton_factor
        return outputs

    def values(self, data: Dataset, scores: Array) -> Array:
        return self._loss.values(data, scores)

    def derivatives(
        self, data: Dataset, scores: Array, gradient: Array, hessian: Array | None
    ) -> None:
        assert hessian is not None
        self._loss.derivatives(data, scores, gradient, hessian)
        bound = _LARGEST_RESPONSE * hessian
        np.minimum(gradient, bound, out=gradient)
        np.maximum(gradient, np.negative(bound, out=bound), out=gradient)
