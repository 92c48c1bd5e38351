"""Another library's model in neutral terms, and its conversion to a fitted estimator."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from anyboost.boosting.ensemble import Ensemble, Round, Stage
from anyboost.data.schema import Column, Conventions, Schema
from anyboost.data.sources.values import level_text
from anyboost.data.spelling import Spelling
from anyboost.estimators.classifier import AnyBoostClassifier
from anyboost.estimators.ranker import AnyBoostRanker
from anyboost.estimators.regressor import AnyBoostRegressor
from anyboost.learners.tree_term import TreeTerm
from anyboost.losses.links import LINKS
from anyboost.model import content
from anyboost.model.model import Model
from anyboost.model.report import FitReport
from anyboost.model.values import NotSaved
from anyboost.tree.forest import Forest
from anyboost.tree.grow.state import SPLIT
from anyboost.utils.arrays import Array, starts_of
from anyboost.utils.checks import DAMAGE, require, within
from anyboost.utils.text import listing


class UnsupportedModelError(ValueError):
    """A sound model that cannot be read, as opposed to a damaged one."""


class PeerTree(NamedTuple):
    """A tree's nodes, with the root first. Each array is (nodes,), but for `values`."""

    output: int  # the first that it adds to
    left: Array  # negative for a leaf
    right: Array
    column: Array
    threshold: Array  # a greater number goes right
    missing_left: Array
    gain: Array
    values: Array  # (nodes, width)
    rows: Array
    right_codes: dict[int, Array]  # by node, for a categorical split; any other code goes left


class PeerObjective(NamedTuple):
    link: str
    parameters: dict[str, Any]  # that give our nearest loss; none if there is no such loss


@dataclass
class PeerModel:
    schema: Schema
    objective: PeerObjective
    objective_name: str
    base: Array  # (outputs,)
    rounds: list[list[PeerTree]]
    parameters: dict[str, Any]  # for any further training

    def answer_as(self, is_classifier: bool) -> None:
        """Predict labels or numbers as the peer's estimator did, whatever its objective."""
        link, is_single = self.objective.link, len(self.base) == 1
        if is_classifier and link == "sigmoid":
            link = "logit" if is_single else "multi_logit"
            self.objective = PeerObjective(link, {"loss": "log_loss"})
        elif not is_classifier and link in ("logit", "multi_logit"):
            self.objective = PeerObjective("sigmoid", {"loss": "cross_entropy"})
        elif is_classifier != LINKS[link].gives_classes:
            raise UnsupportedModelError(
                f"a {'classifier' if is_classifier else 'regressor'} with the objective "
                f"{self.objective_name!r} is not supported: pass its Booster, to get the model "
                "that the objective describes"
            )

    def to_estimator(self, classes: Any, needs_offset: bool) -> Any:
        """Return the fitted estimator. `classes` are the labels, if they are known."""
        link, loss = LINKS[self.objective.link], self.objective.parameters
        kind: Any = AnyBoostRanker if loss.get("loss") == "lambdamart" else AnyBoostRegressor
        if link.gives_classes:
            kind = AnyBoostClassifier
            classes = np.arange(max(2, len(self.base))) if classes is None else np.asarray(classes)
            if len(classes) < 2:
                raise UnsupportedModelError("a classifier of only one class is not supported")
        # Through the format of our own files, whose checks are what the kernels rely on.
        schema = content.unpack_schema(content.pack_schema(self.schema))
        forests = ([_forest(tree, schema.levels) for tree in trees] for trees in self.rounds)
        rounds = tuple(Round(TreeTerm(Forest.join(in_round))) for in_round in forests)
        stages = (Stage(rounds),) if rounds else ()
        ensemble = Ensemble(self.base, self.objective.link, schema.levels, stages)
        model = Model(
            task=kind.task,
            schema=schema,
            ensemble=content.unpack_ensemble(*content.pack_ensemble(ensemble), schema.levels),
            report=FitReport(len(rounds), {}),
            classes=classes if link.gives_classes else None,
            quantiles=tuple(np.ravel(loss.get("quantile", ())).tolist()),
            has_text_names=schema.named,
            needs_offset=needs_offset,
            estimator=kind.__name__,
        )
        parameters = self.parameters | (loss or {"loss": NotSaved(self.objective_name)})
        return kind(n_estimators=max(1, len(rounds)), **parameters).adopt_model(model)


class Library(NamedTuple):
    """The refusals that every reader needs, in the name of its library."""

    name: str

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Report whatever a malformed model trips over as damage."""
        try:
            yield
        except UnsupportedModelError:
            raise
        except DAMAGE as error:
            raise ValueError(
                f"this is not a whole {self.name} model ({type(error).__name__}: {error}): pass a "
                f"file that {self.name}'s save_model wrote"
            ) from error

    def file_content(self, path: Any) -> bytes:
        if not isinstance(path, str | os.PathLike):
            wanted = f"a path, or {self.name}'s own Booster or estimator"
            raise TypeError(f"model must be {wanted}; got a {type(path).__name__}")
        return Path(path).read_bytes()

    def refuse_newer(self, change: str) -> NoReturn:
        raise UnsupportedModelError(
            f"this {self.name} model {change}, so its format may have changed since anyboost's "
            f"reader was written: upgrade anyboost, or train the model with an earlier {self.name}"
        )

    def check_keys(self, known: str, *parts: Iterable[str]) -> None:
        """Refuse parts of a model that have a key beyond the `known` ones, between spaces."""
        if unknown := sorted(set().union(*parts).difference(known.split())):
            self.refuse_newer(f"holds the unknown {listing(unknown)}")


def number_column(name: str, missing: tuple[str, ...], is_boolean: bool) -> Column:
    """Return a column of numbers, in which those of `missing` stand for a missing value."""
    if missing:
        return Column(name, spelling=Spelling(missing=missing))
    return Column(name, "boolean" if is_boolean else "number")


def code_column(name: str, codes: Iterable[int], missing: tuple[str, ...] = ()) -> Column:
    """Return a categorical column that the peer was given as numbers."""
    return Column(name, "category", tuple(map(str, codes)), spelling=code_spelling(missing))


def code_spelling(missing: tuple[str, ...] = ()) -> Spelling:
    """Return the spelling of a category's code, whose fraction both peers drop."""
    return Spelling(missing=missing, rounding="whole")


def level_column(name: str, levels: Sequence[Any], kind: str = "category") -> Column:
    """Return a column with these levels, which are in the order of their codes."""
    spelling = None
    # A float32 has one text of its own, 0.1, and another once it is widened, 0.10000000149011612.
    if all(type(level) is float and level == float(np.float32(level)) for level in levels):
        levels, spelling = list(map(np.float32, levels)), Spelling(rounding="float32")
    texts = [level_text(level) for level in levels]
    if len(set(texts)) < len(texts):
        raise UnsupportedModelError(
            f"column {name!r} has categories that are written alike, such as 1 and '1', which "
            "anyboost cannot tell apart"
        )
    if None in texts:
        raise UnsupportedModelError(
            f"column {name!r} has the empty text as a category, which anyboost reads as missing"
        )
    return Column(name, kind, tuple(filter(None, texts)), spelling=spelling)


def categories_in(X: Any, names: list[str], conventions: Conventions) -> dict[int, list[Any]]:
    """Return the categories of a pandas frame's columns, by their positions in the model."""
    is_frame = hasattr(X, "iloc") and X.ndim == 2
    if is_frame and set(names) <= set(spelt := list(map(conventions.spell, X.columns))):
        X = X.iloc[:, list(map(spelt.index, names))]
    if not is_frame or X.shape[1] != len(names):
        raise UnsupportedModelError(
            f"X must be a pandas frame with the model's {len(names)} columns"
        )
    kinds = enumerate(X.dtypes)
    return {place: kind.categories.tolist() for place, kind in kinds if kind.name == "category"}


def _forest(tree: PeerTree, levels: Array) -> Forest:
    """Return the tree with its splits and leaves in our order."""
    left, right = tree.left.tolist(), tree.right.tolist()
    nodes, divided, leaves = list[int](), list[int](), [0]
    for leaf, node in enumerate(leaves):  # which grows
        while left[node] >= 0:
            require(len(nodes) < len(left) and right[node] >= 0, "children")
            nodes.append(node)
            divided.append(leaf)
            leaves.append(right[node])
            node = leaves[leaf] = left[node]
    splits, tables = np.zeros(len(nodes), SPLIT), np.zeros(0, np.uint8)
    require(within(tree.column[nodes], 0, len(levels)), "columns")
    splits["leaf"], splits["level"], splits["table"] = divided, -1, -1
    splits["column"], splits["threshold"] = tree.column[nodes], tree.threshold[nodes]
    splits["missing_left"] = tree.missing_left[nodes]
    splits["gain"] = tree.gain[nodes].clip(0) / 2  # both peers count twice the fall in the loss
    for split, node in enumerate(nodes):
        if (codes := tree.right_codes.get(node)) is not None:
            goes_right = np.zeros(levels[tree.column[node]] + 1, bool)
            require(within(codes, 0, len(goes_right) - 2), "categories")
            goes_right[codes], goes_right[-1] = True, not tree.missing_left[node]
            splits["threshold"][split], splits["table"][split] = 0, len(tables)
            tables = np.append(tables, np.packbits(goes_right, bitorder="little"))
    starts, values, rows = starts_of([len(nodes)]), tree.values[leaves], tree.rows[leaves]
    return Forest(splits, starts, tables, values, rows.astype(int), np.array([tree.output]), levels)
