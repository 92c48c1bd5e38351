"""What a model's several predictions for a row are called, and how a user picks one."""

from typing import Any, Protocol

from anyboost.losses.links import Link
from anyboost.utils.arrays import Array
from anyboost.utils.text import listing


class HasOutputs(Protocol):
    classes: Array | None
    quantiles: tuple[float, ...]
    target_names: tuple[str, ...] | None

    @property
    def ranked_classes(self) -> Array | None: ...

    @property
    def positive(self) -> int: ...

    @property
    def task(self) -> str: ...

    @property
    def link(self) -> Link: ...


def output_names(model: HasOutputs, count: int) -> list[str]:
    """The names of so many raw scores or predictions."""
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


def find_output(model: HasOutputs, output: Any, count: int) -> int:
    """A class is given by its label, a quantile by its position, and a target by either."""
    if output in (model.target_names or ())[:count]:
        return (model.target_names or ()).index(output)
    classes = _classes(model, count)
    known = classes.tolist() if classes is not None else list(range(count))
    if output not in known:
        raise ValueError(f"output must be one of {listing(known)}; got {output!r}")
    return known.index(output)


def _classes(model: HasOutputs, count: int) -> Array | None:
    """Return the classes in the order of so many values: fewer than the classes are raw scores."""
    is_raw = model.classes is not None and count < len(model.classes)
    return model.ranked_classes if is_raw else model.classes
