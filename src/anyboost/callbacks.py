"""Callbacks. Any function of a `Progress` is one; if it returns True, the fit stops there."""

import sys
from dataclasses import dataclass

__all__ = ["PrintScores", "Progress", "TimeLimit"]


@dataclass(frozen=True)
class Progress:
    """The state of a fit after a round.

    With `n_estimators="auto"` there are several runs, and `stage` tells them apart: "search" looks
    for the number of rounds on held-out rows, and "fit" makes the final model. Stopping a search
    keeps its best model so far, and so does stopping the refit before it has as many rounds.
    """

    stage: str
    round: int  # counted from one
    total: int  # the most that this run may take
    scores: dict[str, dict[str, float]]  # by validation set and metric
    seconds: float  # since `fit` was called


@dataclass(frozen=True)
class TimeLimit:
    """Stop once the fit has taken this long."""

    seconds: float

    def __call__(self, progress: Progress) -> bool:
        return progress.seconds >= self.seconds


@dataclass(frozen=True)
class PrintScores:
    """Print the validation scores to standard error every few rounds."""

    every: int = 10

    def __call__(self, progress: Progress) -> None:
        if progress.round % self.every == 0:
            scores = [
                f"{rows} {metric} {value:.6g}"
                for rows, values in progress.scores.items()
                for metric, value in values.items()
            ]
            print(f"round {progress.round}", *scores, sep="  ", file=sys.stderr)
