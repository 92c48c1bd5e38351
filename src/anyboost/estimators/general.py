"""The parameters that the gradient boosting estimators share."""

from dataclasses import dataclass
from typing import Any, Self

from anyboost.estimators.base import Estimator
from anyboost.explain.coefficients import Coefficients, coefficients_of
from anyboost.model.model import Model
from anyboost.utils.arrays import Array


@dataclass(kw_only=True, repr=False, eq=False)
class AnyBoost(Estimator):
    """The base of the gradient boosting estimators.

    Parameters
    ----------
    effort : {"quick", "standard", "best"}
        How much time "auto" may spend on accuracy: one fit, a search for the rounds, or a blend
        of unlike models fitted on folds.
    time_limit : float or None
        Stop after about so many seconds, with the best model so far. The model then depends on
        the machine's speed.
    learner : {"tree", "linear", "spline", "columns"}, Spline or regressor
        The base learner, which each round fits to the gradient.
    step : {"auto", "newton", "leaf_search", "line_search", "fixed", "stagewise"}
        How a round's term gets its size.
    init : {"auto", "zero"}
        Start from the constant that minimises the loss, or from zero.
    n_estimators : int or "auto"
        The number of rounds. "auto" stops early on the validation data, or else finds the best
        number on held-out rows and then trains on all the rows.
    learning_rate : float or "auto"
        The shrinkage: each term is multiplied by this.
    growth : {"auto", "leafwise", "depthwise", "symmetric"}
        How trees grow. Naming one gives the plain booster: the other "auto"s take textbook
        values, and no columns are derived.
    max_leaves : int, "auto" or None
        The most leaves in a tree. None is no limit.
    max_depth : int, "auto" or None
        The greatest depth of a tree. None is no limit.
    min_samples_leaf : int or "auto"
        The fewest rows in a leaf, whatever their weights.
    min_split_gain : float
        Splits that lower the summed loss by less are pruned.
    reg_lambda : float or "auto"
        The L2 penalty, added to a leaf's Hessian sum.
    reg_alpha : float
        The L1 penalty, taken off the size of a leaf's gradient sum.
    max_bins : int
        The most histogram bins for a numeric column.
    subsample : float or "auto"
        Each row's chance of being in a round's sample.
    colsample : float or "auto"
        The share of the columns that each tree may use.
    split_noise : float or "auto"
        Each candidate split's gain is lowered at random by up to this share.
    target_statistics : bool or "auto"
        Whether to derive ordered target statistics from categories of more than 10 levels.
    column_pairs : int or "auto"
        The most pairs of categorical columns to derive target statistics from.
    vector_leaves : bool or "auto"
        With several outputs, grow one tree a round for all of them.
    linear_leaves : bool
        Give each leaf a linear model in numeric columns on its path, which can extrapolate.
    monotone_constraints : dict, list or None
        -1, 0 or 1, by column name or for each column: the prediction falls, is free or rises.
    interaction_constraints : list of lists of str or int, or None
        Groups of columns that may meet on a path through a tree.
    early_stopping_rounds : int or None
        Stop after this many rounds with no better validation score, and keep the best round.
    validation_fraction : float or "auto"
        The share of rows to hold out, when validation rows are needed and none are given.
    time_ordered : bool or str
        Hold out the last rows, or the latest by the column of this name.
    local_after : int, "auto" or None
        The rounds after this one may read the exact time, and add nothing for dates outside the
        training range. None is never.
    warm_start : bool
        Go on from the fitted model, up to `n_estimators` rounds in all.
    checkpoint : path or None
        A file from which an interrupted fit resumes.

    Attributes
    ----------
    coef_, intercept_, level_effects_ : ndarray, float or ndarray, dict
        The linear model, if `learner` is "linear" or "columns".
    oof_predictions_ : ndarray of shape (rows,) or (rows, outputs)
        Under effort="best", each training row's prediction, or probabilities, by the blend of
        members that did not train on it. NaN if the row was never held out.
    member_weights_ : dict
        Under effort="best", each member's share of the blend.
    """

    effort: str = "standard"
    time_limit: float | None = None
    loss: Any = "auto"
    learner: Any = "tree"
    step: str = "auto"
    init: str = "auto"
    n_estimators: int | str = "auto"
    learning_rate: float | str = "auto"
    growth: str = "auto"
    max_leaves: int | str | None = "auto"
    max_depth: int | str | None = "auto"
    min_samples_leaf: int | str = "auto"
    min_split_gain: float = 0.0
    reg_lambda: float | str = "auto"
    reg_alpha: float = 0.0
    max_bins: int = 255
    subsample: float | str = "auto"
    colsample: float | str = "auto"
    split_noise: float | str = "auto"
    target_statistics: bool | str = "auto"
    column_pairs: int | str = "auto"
    vector_leaves: bool | str = "auto"
    linear_leaves: bool = False
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    early_stopping_rounds: int | None = None
    validation_fraction: float | str = "auto"
    time_ordered: bool | str = False
    local_after: int | str | None = "auto"
    warm_start: bool = False
    checkpoint: Any = None

    @property
    def coef_(self) -> Array:
        """Each column's weight, zero if categorical; a row for each output, as in scikit-learn.

        The raw score is `intercept_ + X @ coef_`, plus `level_effects_` for levels and gaps.
        """
        return self._squeezed(self._coefficients().slopes)

    @property
    def intercept_(self) -> Any:
        """The raw score's constant."""
        return self._squeezed(self._coefficients().intercept)

    @property
    def level_effects_(self) -> dict[str, dict[str | None, Any]]:
        """By column, what each level adds to the raw score, and under None what a gap adds."""
        found = {}
        for position, table in sorted(self._coefficients().tables.items()):
            column = self.model_.schema.columns[position]
            codes = [*enumerate(column.levels), (-1, None)]
            found[column.name] = {level: self._squeezed(table[:, code]) for code, level in codes}
        return found

    @property
    def oof_predictions_(self) -> Array:
        """Out-of-fold predictions; for a classifier, probabilities."""
        if (found := vars(self).get("_oof_predictions")) is None:
            raise AttributeError(
                "oof_predictions_ needs a fit with effort='best' on one machine, without "
                "validation rows, and with the rows and the time for folds. A file or a pickle "
                "does not keep them"
            )
        return found

    @property
    def member_weights_(self) -> dict[str, float]:
        """Each member's share of the blend."""
        if (found := vars(self).get("member_weights_")) is None:
            raise AttributeError("member_weights_ needs a fit with effort='best'")
        return found

    def adopt_model(self, model: Model) -> Self:
        self._oof_predictions = model.oof_predictions
        return super().adopt_model(model)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_oof_predictions": None}  # they are of single rows

    def _coefficients(self) -> Coefficients:
        ensemble = self.model_.ensemble
        if not len(ensemble) and self.learner not in ("linear", "columns"):
            raise AttributeError("only learner='linear' and learner='columns' give coefficients")
        return coefficients_of(ensemble)

    def _squeezed(self, values: Array) -> Any:
        return values[0] if len(values) == 1 and self.model_.classes is None else values
