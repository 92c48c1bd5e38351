"""Callbacks. Any function of a `Progress` is one; if it returns True, the fit stops there."""

import sys
from dataclasses import dataclass

__all__ = ["PrintScores", "Progress", "TimeLimit"]


@dataclass(frozen=True)
class Progress:
    """The state of a fit after a round, which each callback is given.

    Attributes
    ----------
    stage : {"search", "fit"}
        A fit may take several runs: a "search" holds rows out to choose or measure something, and
        a "fit" makes the model or a member of its blend. A stop in any run ends the whole fit, with
        the best model so far: a search's, until the final run has gone as far.
    round : int
        Counted from one in each run, or on from the earlier model's rounds in a warm start.
    total : int
        The last round that this run may reach.
    scores : dict
        The latest score, by validation set and metric. It is empty if this run scores no rows.
    seconds : float
        The time since the fit began.
    done : float
        Roughly what share of the whole fit is done, from 0 to 1.
    member : str
        The member of a blend that this run is for. It is empty for the standard one.
    higher_is_better : bool
        Of the first metric, which decides when to stop.

    Examples
    --------
    >>> from anyboost import AnyBoostRegressor
    >>> model = AnyBoostRegressor(n_estimators=50, callbacks=[lambda now: now.round == 5])
    >>> model.fit([[row] for row in range(100)], list(range(100))).n_estimators_
    5
    """

    stage: str
    round: int
    total: int
    scores: dict[str, dict[str, float]]
    seconds: float
    done: float = 0.0
    member: str = ""
    higher_is_better: bool = False


@dataclass(frozen=True)
class TimeLimit:
    """A callback that stops the fit after a time, with the best model so far.

    Parameters
    ----------
    seconds : float
        The limit, which is checked after each round.

    Examples
    --------
    >>> from anyboost import AnyBoostRegressor
    >>> from anyboost.callbacks import TimeLimit
    >>> model = AnyBoostRegressor(callbacks=[TimeLimit(seconds=600)])
    """

    seconds: float

    def __call__(self, progress: Progress) -> bool:
        return progress.seconds >= self.seconds


@dataclass(frozen=True)
class PrintScores:
    """A callback that prints the validation scores to standard error.

    Parameters
    ----------
    every : int, default=10
        The number of rounds between two lines.

    Examples
    --------
    >>> from anyboost import AnyBoostRegressor
    >>> from anyboost.callbacks import PrintScores
    >>> model = AnyBoostRegressor(callbacks=[PrintScores(every=50)])
    """

    every: int = 10

    def __call__(self, progress: Progress) -> None:
        if progress.round % self.every == 0:
            scores = [
                f"{rows} {metric} {value:.6g}"
                for rows, values in progress.scores.items()
                for metric, value in values.items()
            ]
            print(f"round {progress.round}", *scores, sep="  ", file=sys.stderr)
