"""Tuning with Optuna: a search space, and a callback that prunes poor trials."""

from typing import Any, Self

from anyboost.callbacks import Progress

try:
    import optuna
except ImportError as error:
    raise ImportError('tuning needs Optuna: in the clone, run pip install ".[optuna]"') from error

__all__ = ["PruningCallback", "suggest_params"]


def suggest_params(trial: optuna.trial.BaseTrial) -> dict[str, Any]:
    """Draw parameters for a regressor, a classifier or a ranker.

    The rounds and the learning rate are left to the fit, and derived columns stay on. The names in
    the trial are the estimator's, so a study's `best_params` can be passed to it as they are.

    Parameters
    ----------
    trial : optuna.Trial

    Examples
    --------
    >>> import optuna
    >>> from anyboost import AnyBoostRegressor
    >>> from anyboost.integrations.optuna import suggest_params
    >>> model = AnyBoostRegressor(**suggest_params(optuna.create_study().ask()))
    """
    # A depth gives symmetric trees, and None gives leaf-wise ones.
    depth = trial.suggest_categorical("max_depth", [None, 4, 6, 8])
    return {
        "max_depth": depth,
        "max_leaves": "auto" if depth else trial.suggest_int("max_leaves", 4, 128, log=True),
        "min_samples_leaf": trial.suggest_int("min_samples_leaf", 1, 64, log=True),
        "reg_lambda": trial.suggest_float("reg_lambda", 0.01, 100, log=True),
        "subsample": trial.suggest_float("subsample", 0.5, 1),
        "colsample": trial.suggest_float("colsample", 0.3, 1),
        "split_noise": trial.suggest_float("split_noise", 0, 1),
        "linear_leaves": trial.suggest_categorical("linear_leaves", [False, True]),
    }


class PruningCallback:
    """A callback that reports validation scores to a trial, and raises `TrialPruned` if it is poor.

    It reports the score that decides early stopping, negated if the study's direction is the other
    one. Of a fit that makes several runs, or of several folds, it reports the first, which
    is a search under `n_estimators="auto"` without validation data.

    Parameters
    ----------
    trial : optuna.Trial
    every : int, default=1
        The number of rounds between two reports. Raise it if the study is kept in a database.

    Examples
    --------
    >>> import optuna
    >>> from anyboost import AnyBoostRegressor
    >>> from anyboost.integrations.optuna import PruningCallback
    >>> model = AnyBoostRegressor(callbacks=[PruningCallback(optuna.create_study().ask())])
    """

    def __init__(self, trial: optuna.trial.BaseTrial, every: int = 1) -> None:
        if not isinstance(every, int) or every < 1:
            raise ValueError(f"every must be a whole number from 1 up; got {every!r}")
        self.trial, self.every, self._round, self._is_over = trial, every, 0, False

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """scikit-learn's `clone` would otherwise copy the study, which then hears nothing."""
        return self

    def __call__(self, progress: Progress) -> None:
        self._is_over |= progress.round <= self._round
        if self._is_over:
            return
        if not progress.scores:
            raise ValueError(
                "PruningCallback needs validation scores: pass X_val and y_val to fit, or leave "
                "n_estimators as 'auto'"
            )
        self._round = progress.round
        # The trial that repeats a study's best parameters has no study, and nothing to prune.
        if progress.round % self.every == 0 and isinstance(self.trial, optuna.Trial):
            score = next(iter([*progress.scores.values()][-1].values()))
            maximises = self.trial.study.direction == optuna.study.StudyDirection.MAXIMIZE
            sign = 1 if maximises == progress.higher_is_better else -1
            self.trial.report(sign * score, self._round)
            if self.trial.should_prune():
                raise optuna.TrialPruned(f"at round {progress.round}")
