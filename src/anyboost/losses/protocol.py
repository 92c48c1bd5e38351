"""The public interface of losses: users' own, and the built-in ones that are written like them."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from anyboost.losses.base import Objective
from anyboost.utils.arrays import Array


class Loss:
    """Base class for a custom loss. Subclass it, or imitate it, and pass an instance as `loss=`.

    Define `value`, `gradient` or both: the one that is missing is found numerically. `hessian` or
    `fisher_information` allows Newton steps. Each answers row by row, without weights, and takes:

    y : ndarray of shape (rows,) or (rows, columns)
        The targets; for a classifier, positions in `classes_`.
    score : ndarray of shape (rows,) or (rows, outputs)
        The raw scores. A derivative has this shape too, or is a tuple with a part for each output.

    Attributes
    ----------
    link : str or tuple of str, optional
        How a raw score becomes a prediction. A regressor's is "identity" (the default), "log" or
        "logit", a tuple with one of those for each output, or the name of a built-in distribution.
        A classifier's is "logit" (the default for two classes, and for many labels), "half_logit",
        "softmax" or "ordinal".
    n_outputs : int, optional
        How many raw scores a regressor's row has. By default, one for each of several links, or
        else one for each column of `y`. If the loss chooses, the first output predicts the first
        column of `y`, and takes the offset.
    constant_outputs : sequence of int, optional
        The outputs, other than the first, that are fitted but are the same for every row.
    y_columns : int, optional
        How many columns `y` must have: the target, then any further data for each row.
    couples_rows : bool, default False
        Whether a row's loss depends on other rows. The methods then get all the rows of a set,
        with their weights as a third argument, and must apply those. `value` may give the total.
    default_metric : str, default "loss"
        What validation rows are scored by, unless `eval_metric` says.
    largest_step : float, optional
        The most that a leaf may move a score. Newton steps within it are then not checked for
        overshooting, which saves a gradient in each round.

    See Also
    --------
    check_derivatives : Compares the value and the derivatives by finite differences.

    Examples
    --------
    >>> class LogCosh(Loss):
    ...     def gradient(self, y, score):
    ...         return np.tanh(score - y)
    >>> model = AnyBoostRegressor(loss=LogCosh())
    """

    link: str | Sequence[str] | None = None
    n_outputs: int | None = None
    constant_outputs: Sequence[int] = ()
    y_columns: int | None = None
    couples_rows: bool = False
    default_metric: str = "loss"
    largest_step: float | None = None

    def value(self, y: Any, score: Array) -> Any:
        """Return each row's loss."""
        raise NotImplementedError

    def gradient(self, y: Any, score: Array) -> Any:
        """Return the loss's derivative by each score."""
        raise NotImplementedError

    def hessian(self, y: Any, score: Array) -> Any:
        """Return the second derivative by each score."""
        raise NotImplementedError

    def derivatives(self, y: Any, score: Array) -> tuple[Any, Any]:
        """Return the gradient and the Hessian at once, in place of those two methods."""
        raise NotImplementedError

    def fisher_information(self, y: Any, score: Array) -> Any:
        """Return the expected second derivative by each score, in place of `hessian`.

        Every learner then follows the natural gradient, whatever the outputs' units.
        """
        raise NotImplementedError

    def initial_scores(self, y: Array, weight: Array) -> ArrayLike:
        """Return each output's starting score. By default the start minimises the loss.

        It gets the training rows before each run, or a sample if there are over 100,000. With
        offsets, the search for the best constants begins here.
        """
        raise NotImplementedError

    def invalid_targets(self, y: Array) -> Mapping[str, Array]:
        """Map each reason to a mask of the rows that the loss refuses. The error names one."""
        return {}

    def prepare_targets(self, y: Array) -> Any:
        """Return what the other methods get in place of `y`. It is made once for a set."""
        return y


def is_custom(loss: object) -> bool:
    """Return whether this is a function, or has any of the methods that define a `Loss`."""
    methods = (getattr(loss, name, None) for name in ("value", "gradient", "derivatives"))
    return not isinstance(loss, Objective) and any(map(callable, [loss, *methods]))
