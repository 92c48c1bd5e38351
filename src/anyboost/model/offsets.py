"""Offsets and exposures: the one place where they become what is added to the raw scores."""

from collections.abc import Sequence
from typing import Any

from anyboost.losses.links import LINKS
from anyboost.parallel import portable
from anyboost.utils.arrays import Array


def total_offset(
    link_name: str, outputs: int, offset: Array | None, exposure: Array | None
) -> Array | None:
    """Return the offset plus the logarithm of the exposure, shaped (rows, 1) or (rows, outputs)."""
    link = LINKS[link_name]
    offset = None if offset is None else link.widen(offset, outputs)
    if exposure is None:
        return offset
    if not link.takes_exposure:
        raise ValueError(
            "exposure multiplies the prediction, so it needs a regressor whose loss has a log "
            'link: "poisson" for counts, "tweedie" for amounts that may be zero, or "gamma" for '
            "those that may not. Otherwise give it as sample_weight, or leave it in X as a feature"
        )
    logarithm = link.widen(portable.log(exposure)[:, None], outputs)
    return logarithm if offset is None else offset + logarithm


def lacking(fitted_with: Sequence[str], offset: Any, exposure: Any) -> str | None:
    """Return which of the two arguments a model was fitted with, but is not given now.

    A model that had only one takes either, since an offset may be the logarithm of an exposure.
    """
    given = {"offset": offset is not None, "exposure": exposure is not None}
    if sum(given.values()) >= len(fitted_with):
        return None
    return next(name for name in fitted_with if not given[name])
