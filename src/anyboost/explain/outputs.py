"""What a model's raw scores stand for, what each is called, and how a user picks one."""

from dataclasses import dataclass
from typing import Any

from anyboost.boosting.ensemble import Ensemble
from anyboost.data.schema import Schema
from anyboost.losses.links import LINKS, Link
from anyboost.utils.arrays import Array
from anyboost.utils.text import listing


@dataclass(kw_only=True, repr=False, eq=False)
class Outputs:
    """The part of a `Model` that explanations and exports read. `Model` describes the fields."""

    task: str
    schema: Schema
    ensemble: Ensemble
    classes: Array | None = None
    class_ranks: Array | None = None  # each class's place in the order of the scores, if it has one
    target_names: tuple[str, ...] | None = None
    quantiles: tuple[float, ...] = ()

    # These serve anyboost's other packages. They are not public.

    @property
    def link(self) -> Link:
        return LINKS[self.ensemble.link]

    @property
    def ranked_classes(self) -> Array | None:
        """The classes in the order of the scores: the positive one last, or from the lowest."""
        if self.classes is None or self.class_ranks is None:
            return self.classes
        return self.classes[self.class_ranks.argsort()]

    @property
    def positive(self) -> int:
        """Of two classes, the position in `classes` of the one that the raw score speaks of."""
        return 1 if self.class_ranks is None else int(self.class_ranks.argmax())


def output_names(model: Outputs, count: int) -> list[str]:
    """Return the names of so many raw scores or predictions."""
    if model.link.distribution is not None and count > 1:
        return list(model.link.distribution.output_names)
    if (classes := _classes(model, count)) is not None:
        if model.link.is_ordinal and count < len(classes):
            return ["score", *(f"log width of {label}" for label in classes[1:count])]
        return list(map(str, classes))
    if model.quantiles:
        return [f"quantile {level:g}" for level in model.quantiles]
    word = "output" if model.link.has_one_target else "target"
    return [f"{word} {number}" for number in range(count)]


def find_output(model: Outputs, output: Any, count: int) -> int:
    """Return the position of a class's label, of a target's name, or of a given position."""
    if output in (model.target_names or ())[:count]:
        return (model.target_names or ()).index(output)
    classes = _classes(model, count)
    known = classes.tolist() if classes is not None else list(range(count))
    if output not in known:
        raise ValueError(f"output must be one of {listing(known)}; got {output!r}")
    return known.index(output)


def _classes(model: Outputs, count: int) -> Array | None:
    """Return the classes in the order of so many values: fewer than the classes are raw scores."""
    is_raw = model.classes is not None and count < len(model.classes)
    return model.ranked_classes if is_raw else model.classes
