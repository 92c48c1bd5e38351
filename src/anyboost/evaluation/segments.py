"""Cutting rows into segments by the columns of `by`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from anyboost.data.binning.bands import Bands
from anyboost.data.schema import find_column
from anyboost.data.sources import arrow
from anyboost.data.sources.source import Source, read
from anyboost.data.sources.values import level_text
from anyboost.explain.wording import MISSING, number_text
from anyboost.utils.arrays import Array, commonest

_MOST_NUMBERS, _BANDS, _MOST_LEVELS = 12, 5, 100


def columns_of(by: Any, X: Source) -> dict[str, Any]:
    """Return the values of `by` under their names. A list with an entry for each row is values."""
    names = [*map(str, X.names or map("x{}".format, range(X.width)))]
    if isinstance(by, Mapping) or len(getattr(by, "shape", ())) == 2:
        table = read(by)
        return columns_of([*map(str, table.names)] if table.names else range(table.width), table)
    if not isinstance(by, list | tuple | range) or (len(by) == X.rows and str(by[0]) not in names):
        by = [] if by is None else [by]
    columns = {}
    for number, one in enumerate(by, 1):
        if np.isscalar(one):
            position = find_column(names, one, "by")
            columns[names[position]] = X.column(position) if X.names else X.values(position)
        else:
            name = str(getattr(one, "name", None) or "by")
            columns[f"{name} {number}" if name in columns else name] = one
    return columns


def cut(
    name: str, values: Any, kept: Array, has_levels: bool, own: Bands | None
) -> tuple[list[str], Array]:
    """Return the names of a column's segments in order, and the segment of each `kept` row.

    Many different numbers or dates form bands of about equal size, unless the column `has_levels`.
    A glass box's `own` bands serve if they are few, and its special values always stand apart.
    """
    cells = arrow.to_arrow(read({name: values}).column(0), name, as_levels=has_levels).take(kept)
    if is_sortable := arrow.kind_of(cells) in ("number", "datetime", "duration"):
        levels = cells.filter(pc.invert(cells.is_null(nan_is_null=True))).unique().sort()
        codes = pc.index_in(cells, levels).fill_null(len(levels)).to_numpy()
    else:
        texts, places = arrow.to_levels(cells)
        levels = arrow.level_order(cells) or sorted({*filter(None, texts)})
        numbers = {level: number for number, level in enumerate(levels)}
        codes = np.array([numbers.get(text or "", len(levels)) for text in texts])[places]

    def text(at: int) -> str:
        value = levels[at].as_py() if is_sortable else levels[at]
        return number_text(value, 6) if isinstance(value, float) else str(level_text(value))

    counts = np.bincount(codes, minlength=len(levels))[: len(levels)]
    if is_sortable and len(levels) > _MOST_NUMBERS and not has_levels:
        bands = np.zeros(len(levels), int)
        if own is not None and arrow.kind_of(cells) == "number":
            bands = own.locate(levels.to_numpy().astype(float))
        if not bands.any() or (own and not 1 < own.ranges <= _MOST_NUMBERS):
            rows = counts * (bands < (own.ranges if own else 1))
            even = (_BANDS * (rows.cumsum() - rows / 2) / max(1, rows.sum())).astype(int)
            bands = np.where(rows, even, bands + _BANDS)
        _, merged = np.unique(bands, return_inverse=True)
        ends = (np.flatnonzero(merged == band)[[0, -1]] for band in range(merged.max() + 1))
        names = [" to ".join(dict.fromkeys(map(text, pair.tolist()))) for pair in ends]
    else:
        shown = np.sort(commonest(counts, _MOST_LEVELS))
        names, merged = [*map(text, shown), "(others)"], np.full(len(levels), len(shown))
        merged[shown] = range(len(shown))
    present, codes = np.unique(np.append(merged, len(names))[codes], return_inverse=True)
    return [[*names, MISSING][at] for at in present], codes
