"""Another library's model in neutral terms, and its conversion to a fitted estimator."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from anyboost.data.schema import Column, Conventions, Schema
from anyboost.data.sources.values import level_text
from anyboost.data.spelling import Spelling
from anyboost.estimators.classifier import AnyBoostClassifier
from anyboost.estimators.ranker import AnyBoostRanker
from anyboost.estimators.regressor import AnyBoostRegressor
from anyboost.losses.links import LINKS
from anyboost.model import packing
from anyboost.model.model import Model
from anyboost.model.report import FitReport
from anyboost.model.values import NotSaved
from anyboost.utils.arrays import Array, starts_of
from anyboost.utils.checks import require, within
from anyboost.utils.text import listing

_DAMAGE = ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError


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
    is_ranking: bool = False


@dataclass
class PeerModel:
    schema: Schema
    objective: PeerObjective
    objective_name: str
    base: Array  # (outputs,)
    rounds: list[list[PeerTree]]
    parameters: dict[str, Any] = field(default_factory=dict)  # for any further training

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
        link = LINKS[self.objective.link]
        kind: Any = AnyBoostRanker if self.objective.is_ranking else AnyBoostRegressor
        if link.gives_classes:
            kind = AnyBoostClassifier
            classes = np.arange(max(2, len(self.base))) if classes is None else np.asarray(classes)
            if len(classes) < 2:
                raise UnsupportedModelError("a classifier of only one class is not supported")
        # Through the format of our own files, whose checks are what the kernels rely on.
        schema = packing.unpack_schema(packing.pack_schema(self.schema))
        arrays = {"base": self.base, "divisors": np.ones(len(self.rounds))}
        arrays |= _pack_trees(self.rounds, schema.levels) if self.rounds else {}
        document = {"link": self.objective.link, "terms": "trees" if self.rounds else None}
        model = Model(
            task=kind.task,
            schema=schema,
            ensemble=packing.unpack_ensemble(document, arrays, schema.levels),
            report=FitReport(len(self.rounds), {}),
            classes=classes if link.gives_classes else None,
            quantiles=tuple(np.ravel(self.objective.parameters.get("quantile", ())).tolist()),
            has_text_names=schema.named,
            needs_offset=needs_offset,
            estimator=kind.__name__,
        )
        loss = self.objective.parameters or {"loss": NotSaved(self.objective_name)}
        rounds = max(1, len(self.rounds))
        return kind(n_estimators=rounds, **loss, **self.parameters).adopt_model(model)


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
        except _DAMAGE as error:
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

    def check_keys(self, keys: Iterable[str], known: str) -> None:
        """Refuse a part of a model that has a key beyond the `known` ones, between spaces."""
        if unknown := sorted(set(keys).difference(known.split())):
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


def make_schema(columns: list[Column], named: bool, conventions: Conventions) -> Schema:
    final = columns if named else [replace(c, name=f"x{place}") for place, c in enumerate(columns)]
    return Schema(tuple(final), named, conventions)


def _pack_trees(rounds: list[list[PeerTree]], levels: Array) -> dict[str, Array]:
    """Return the trees as the arrays of docs/format.md."""
    trees = [tree for in_round in rounds for tree in in_round]
    orders = [_order_nodes(tree) for tree in trees]

    def at(part: int, name: str, dtype: str) -> Array:
        pairs = zip(trees, orders, strict=True)
        return np.concatenate([getattr(t, name)[order[part]] for t, order in pairs]).astype(dtype)

    columns, missing_left = at(0, "column", "<i8"), at(0, "missing_left", "<i2")
    require(within(columns, 0, len(levels)), "columns")
    sizes = np.where(levels[columns] > 0, levels[columns] // 8 + 1, 0)
    starts = starts_of(sizes)
    bits = np.zeros(8 * starts[-1], bool)
    codes = [t.right_codes.get(n) for t, order in zip(trees, orders, strict=True) for n in order[0]]
    require([right is not None for right in codes] == (sizes > 0).tolist(), "categorical splits")
    for split in np.flatnonzero(sizes).tolist():
        table, count = bits[8 * starts[split] :], levels[columns[split]]
        require(within(codes[split], 0, count - 1), "categories")  # type: ignore[arg-type]
        table[codes[split]], table[count] = True, not missing_left[split]
    return {
        "trees_in_round": np.array([len(in_round) for in_round in rounds], "<i8"),
        "splits_in_tree": np.array([len(order[0]) for order in orders], "<i8"),
        "outputs": np.array([tree.output for tree in trees], "<i8"),
        "leaf": np.array([leaf for order in orders for leaf in order[2]], "<i4"),
        "column": columns.astype("<i4"),
        "threshold": np.where(sizes > 0, 0.0, at(0, "threshold", "<f8")),
        "table": np.where(sizes > 0, starts[:-1], -1),
        "missing_left": missing_left,
        "level": np.full(len(columns), -1, "<i2"),
        "gain": at(0, "gain", "<f8").clip(0) / 2,  # both peers count twice the fall in the loss
        "tables": np.packbits(bits, bitorder="little"),
        "values": at(1, "values", "<f8"),
        "leaf_rows": at(1, "rows", "<i8"),
    }


def _order_nodes(tree: PeerTree) -> tuple[list[int], list[int], list[int]]:
    """Return the splits' nodes and the leaves' in our order, and the leaf that each divides."""
    left, right = tree.left.tolist(), tree.right.tolist()
    splits, leaves, divided = list[int](), [0], list[int]()
    for leaf, node in enumerate(leaves):  # which grows
        while left[node] >= 0:
            require(len(splits) < len(left) and right[node] >= 0, "children")
            splits.append(node)
            divided.append(leaf)
            leaves.append(right[node])
            node = leaves[leaf] = left[node]
    return splits, leaves, divided
