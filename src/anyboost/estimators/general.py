"""The parameters that the gradient boosting estimators share."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from anyboost.boosting.steps import STEPS
from anyboost.data import limits
from anyboost.estimators import allowed
from anyboost.estimators.base import Estimator
from anyboost.estimators.parameters import estimator_class, parameter
from anyboost.explain.coefficients import coefficients_of
from anyboost.utils.arrays import Array


@estimator_class
class AnyBoost(Estimator):
    """The base of the gradient boosting estimators.

    Attributes
    ----------
    coef_, intercept_, level_effects_ : ndarray, float or ndarray, dict
        The linear model, if `learner` is "linear" or "columns".
    oof_predictions_ : ndarray of shape (rows,) or (rows, outputs)
        Under effort="best", each training row's prediction, or probabilities, by the blend of
        members that did not train on it. NaN if the row was never held out.
    member_weights_ : dict
        Each member's share, if the fit made a blend.
    """

    effort: str = parameter("standard", allowed.one_of("quick", "standard", "best"))
    """How much time "auto" may spend on accuracy. "quick" does not search for the number of rounds,
    except in a warm start: it takes 100, or stops early on validation data. "standard" searches,
    and on a small table it blends splines and a forest with the trees, unless you name a setting of
    the trees or the rounds. "best" always blends, and adds networks and more kinds of tree."""

    time_limit: float | None = parameter(None, allowed.POSITIVE)
    """The number of seconds, from the start of `fit`, after which it ends with the best model so
    far. That may be a search's model, and depends on the machine's speed."""

    loss: Any = parameter("auto", allowed.checked_later("a name or an object"))
    """The loss to minimise. Each estimator has its own."""

    learner: Any = parameter(
        "tree",
        allowed.checked_later(
            "'tree', 'linear', 'spline', 'network', 'columns', a Spline or a regressor"
        ),
    )
    """The base learner, which each round fits to the gradient. With any learner but the trees,
    every "auto" takes its plain value."""

    step: str = parameter("auto", allowed.one_of("auto", *STEPS))
    """How a round's term gets its size. "newton" fits it to -g / h with the weights h, where g and
    h are the loss's gradient and Hessian. The others fit it to -g: "fixed" leaves it so,
    "line_search" multiplies it by the one factor that minimises the loss, and "leaf_search" gives
    each leaf the value that minimises its loss. "stagewise" is for `learner="columns"`. The plain
    value is "newton", or "leaf_search" if the loss has no Hessian; QBRank and every learner but the
    trees take "line_search", though a network takes "newton" where it can."""

    init: str = parameter("auto", allowed.one_of("auto", "zero"))
    """The score from which boosting starts. "auto" is the constant that minimises the loss."""

    n_estimators: int | str | Sequence[int] = parameter(
        "auto", allowed.ROUNDS | allowed.list_of("a list of such numbers", allowed.ROUNDS.holds)
    )
    """The number of rounds, or a list with one number for each target or label. "auto" stops early
    on the validation data, or else finds the best number on held-out rows and then trains on all
    the rows, usually in more and smaller steps."""

    learning_rate: float | str = parameter("auto", allowed.POSITIVE)
    """The shrinkage, by which each term is multiplied. The plain value is 0.1, but 0.3 for the
    learner "spline", 0.5 for "linear" and 1 for "columns"."""

    growth: str = parameter("auto", allowed.one_of("auto", "leafwise", "depthwise", "symmetric"))
    """How trees grow. "leafwise" splits the best leaf next, and "depthwise" finishes each level
    first. "symmetric" makes one test for a whole level, and leaves unsplit the nodes that it would
    make too small. Naming a growth gives the plain textbook booster, in which every other "auto"
    takes its plain value. Otherwise "auto" follows the data."""

    max_leaves: int | str | None = parameter("auto", allowed.NONE | allowed.whole(2, limits.LEAVES))
    """The most leaves in a tree. None is no limit. The plain value is 31 if trees grow leaf-wise
    and `max_depth` is not given, and otherwise None."""

    max_depth: int | str | None = parameter("auto", allowed.NONE | allowed.whole(1))
    """The greatest depth of a tree. None is no limit. The plain value is 6 if trees do not grow
    leaf-wise and `max_leaves` is not given, and otherwise None."""

    min_samples_leaf: int | str = parameter("auto", allowed.whole(1))
    """The fewest sampled rows in a leaf, counted exactly and whatever their weights. The plain
    value is 20, or a tenth of the rows if that is less, but at least 2."""

    min_split_gain: float = parameter(0.0, allowed.NOT_NEGATIVE)
    """After a tree has grown, splits that lower the summed loss by less than this are pruned,
    unless a stronger split hangs below them."""

    reg_lambda: float | str = parameter("auto", allowed.NOT_NEGATIVE)
    """The L2 penalty, which is added to a leaf's Hessian sum, with the weights scaled to a mean of
    one. It counts in the choice of splits under every `step`, but does not shrink a leaf that
    "leaf_search" sets to the minimum of its loss. The plain value is 0."""

    reg_alpha: float = parameter(0.0, allowed.NOT_NEGATIVE)
    """The L1 penalty, which is taken off the size of a leaf's gradient sum."""

    max_bins: int | str = parameter("auto", allowed.whole(2, limits.BINS))
    """The most histogram bins for a numeric column. Missing values have one more. Above 255, a bin
    takes two bytes. "auto" is 127 on fewer than 20,000 rows without dates.
    The plain value is 255."""

    subsample: float | str = parameter("auto", allowed.SHARE)
    """Each row's chance of being in a round's sample. The plain value is 1."""

    colsample: float | str = parameter("auto", allowed.SHARE)
    """The share of the columns that each tree may use. The plain value is 1."""

    split_noise: float | str = parameter("auto", allowed.ZERO_TO_ONE)
    """Each candidate split's gain is lowered at random by up to this share. The plain value is
    0."""

    target_statistics: bool | str = parameter("auto", allowed.FLAG)
    """Whether to derive an ordered target statistic and a count from each categorical column of
    more than 10 levels. Beyond 128 levels they replace the column. The plain value is False."""

    column_pairs: int | str = parameter("auto", allowed.whole(0))
    """With `target_statistics`, the most pairs of categorical columns from which to derive them
    too. Pairs that explain much are extended a column at a time, up to six. The plain value is
    0."""

    vector_leaves: bool | str = parameter("auto", allowed.FLAG)
    """With several scores, whether to grow one tree a round for all of them, on a random projection
    of their gradients. The plain value is False."""

    linear_leaves: bool = parameter(False, allowed.FLAG)
    """Whether each leaf has a linear model in the numeric columns on its path, which can
    extrapolate. A blend may have a member with such leaves anyway, whose lines do not."""

    monotone_constraints: Any = parameter(
        None,
        allowed.checked_later("None or a dict by column, or a list with an entry for each column"),
    )
    """With 1 the prediction can only rise with the column, with -1 it can only fall, and with 0 it
    is free. A categorical column needs an order."""

    interaction_constraints: Any = parameter(
        None, allowed.checked_later("None or a list of lists of columns")
    )
    """The groups of columns that may meet on a path through a tree."""

    early_stopping_rounds: int | None = parameter(None, allowed.whole(1))
    """The fit stops after this many rounds with no better score on the last validation set, and
    keeps the best round."""

    validation_fraction: float | str = parameter("auto", allowed.FRACTION)
    """The share of the rows to hold out, when validation rows are needed and none are given. "auto"
    is a fifth up to 40,000 rows, falls to a tenth at 80,000, and never takes more than 100,000
    rows."""

    time_ordered: bool | str = parameter(
        False, allowed.FLAG | allowed.instance("a column's name", str)
    )
    """True holds out the last rows, and a column's name holds out the rows that are latest by that
    column."""

    local_after: int | str | None = parameter("auto", allowed.NONE | allowed.whole(1))
    """The rounds after this many also read the exact time, and count only for dates within the
    training range. None, the plain value, makes no such rounds, nor does a warm start
    under "auto"."""

    warm_start: bool = parameter(False, allowed.FLAG)
    """Whether `fit` goes on from the fitted model, up to `n_estimators` rounds in all. With "auto"
    it adds rounds only if they help on the validation data, or clearly help on new rows that it
    holds out."""

    checkpoint: Any = parameter(None, allowed.instance("a path", str | os.PathLike))
    """A file that keeps the fit's progress, and from which an interrupted fit resumes."""

    @property
    def coef_(self) -> Array:
        """Each column's weight, zero if categorical; a row for each output, as in scikit-learn.

        The raw score is `intercept_ + X @ coef_`, plus `level_effects_` for levels and gaps.
        """
        return self._squeezed(coefficients_of(self.model_.ensemble, self.learner).slopes)

    @property
    def intercept_(self) -> Any:
        """The raw score's constant."""
        return self._squeezed(coefficients_of(self.model_.ensemble, self.learner).intercept)

    @property
    def level_effects_(self) -> dict[str, dict[str | None, Any]]:
        """By column, what each level adds to the raw score, and under None what a gap adds."""
        found, tables = {}, coefficients_of(self.model_.ensemble, self.learner).tables
        for position, table in sorted(tables.items()):
            column = self.model_.schema.columns[position]
            codes = [*enumerate(column.levels), (-1, None)]
            found[column.name] = {level: self._squeezed(table[:, code]) for code, level in codes}
        return found

    @property
    def oof_predictions_(self) -> Array:
        """Out-of-fold predictions; for a classifier, probabilities."""
        if (found := self.model_.oof_predictions) is None:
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
            raise AttributeError(
                "member_weights_ needs a blend, such as effort='best' always makes"
            )
        return found

    def _squeezed(self, values: Array) -> Any:
        return values[0] if len(values) == 1 and self.model_.classes is None else values


@estimator_class
class AnyBoostOrGlassBox(AnyBoost):
    """The base of the estimators that can also fit a glass box, which is a sum of tables."""

    interactions: Any = parameter(
        None, allowed.whole(0) | allowed.instance("a list of pairs of columns", list | tuple)
    )
    """Fit a glass box in place of trees: a table of each column's main effect, and of so many pairs
    of columns that it finds, or of the pairs that are named. `rating_table` then is the model. 0 is
    additive, and None fits trees. `max_bins` limits a column's ranges, `n_estimators` is only the
    most rounds, and `effort` sets the number of bags."""

    bands: Any = parameter(None, allowed.instance("a dict of edges by column", Mapping))
    """A glass box's own ranges for some columns, such as `{"age": [25, 40, 65]}`. A range holds
    what is over one edge and at most the next."""

    special_values: Any = parameter(
        None, allowed.instance("a dict of values by column, or a list", Mapping | list | tuple)
    )
    """Codes, such as -9 for "no record", that each get a band of their own in a glass box, apart
    from the column's order and from its monotone constraint. A list is for every numeric column."""
