"""What a learner that users write must do."""

from typing import Any, Protocol, runtime_checkable

from anyboost.runtime.arrays import Array


@runtime_checkable
class Learner(Protocol):
    """Any object with these two methods, such as a scikit-learn regressor, can be `learner=`.

    Each round fits a fresh copy. `X` is a matrix of numbers. If `fit` has no `sample_weight`
    parameter, weights reach it as a resampling of the rows.
    """

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Any:
        """Approximate `y` by least squares."""

    def predict(self, X: Array) -> Array:
        """One number for each row."""
