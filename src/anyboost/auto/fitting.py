"""What the steps of one fit share: its rows, its session, and the best model so far."""

from dataclasses import dataclass, field

from anyboost.auto.config import Config
from anyboost.boosting.ensemble import Ensemble
from anyboost.data.table import Dataset
from anyboost.training.fold import Fold
from anyboost.training.out_of_fold import HeldOut
from anyboost.training.session import Session
from anyboost.training.splitters import Split
from anyboost.training.train import Run


@dataclass(frozen=True, eq=False)
class Outcome:
    """A whole model, with what is known of how it does on other rows."""

    config: Config
    ensemble: Ensemble
    run: Run[Config]  # that made it, or its standard member
    search: HeldOut | None = None  # whose curves are reported
    held: HeldOut | None = None  # predictions by this model, or by models like it
    within: HeldOut | None = None  # the same within the range of a time axis, for local rounds
    weights: dict[str, float] = field(default_factory=dict)  # of the members of a blend


@dataclass
class Fitting:
    """Runs offer their models to it, so a fit that is stopped at any round has its `best`."""

    config: Config  # with its task settled, and its other parameters as they were given
    data: Dataset
    validation: list[Dataset]  # the user's
    session: Session
    best: Outcome | None = None
    keeps_folds: bool = False  # so that the members of a blend share derived columns and bins
    _folds: dict[int, Fold] = field(default_factory=dict, init=False)

    def fold(self, split: Split | None, validates: bool = True) -> Fold:
        """Return the fold of a split, or else all the rows with the user's validation rows.

        A fold that is kept always `validates`, as later members stop early on it.
        """
        if (fold := self._folds.get(id(split))) is None:
            if split is None:
                fold = Fold(self.data, self.validation)
            else:
                fold = Fold.of(self.data, split, validates or self.keeps_folds)
        if self.keeps_folds:
            self._folds[id(split)] = fold  # which keeps the split, and so its identity
        return fold

    def offer_search(self, run: Run[Config]) -> None:
        """Take the model of a search, if no other has done better on the same held-out rows."""
        held, best = HeldOut(self.data, [run]), self.best
        if best is None or (best.held is not None and held.badness <= best.held.badness):
            self.best = Outcome(run.settings, run.ensemble, run, held, held)

    def offer_fit(self, outcome: Outcome) -> None:
        """Take the final model, unless it was cut short before it went as far as the search's."""
        best = self.best
        if best is None or not outcome.run.is_cut_short or _distance(outcome) >= _distance(best):
            self.best = outcome


def _distance(outcome: Outcome) -> float:
    return len(outcome.run.added) * outcome.config.learning_rate
