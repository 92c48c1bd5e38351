"""Tables of results, in the kind of frame that the user works with."""

import importlib.util
from collections.abc import Mapping
from typing import Any

LIBRARIES = ("pandas", "polars", "pyarrow")


def library_of(X: Any) -> str | None:
    """Return which of `LIBRARIES` a table comes from; None for an array, a dict or a path."""
    homes = (kind.__module__.partition(".")[0] for kind in type(X).__mro__)
    return next((home for home in homes if home in LIBRARIES), None)


def to_frame(columns: Mapping[str, Any], library: str | None, index: Any = None) -> Any:
    """Put named lists or arrays in that library's frame, or else in a `pyarrow.Table`.

    Only pandas has an `index`.
    """
    import pyarrow as pa

    table = pa.table(dict(columns))
    if library is None or not importlib.util.find_spec(library):  # as where a model is served
        return table
    if library == "polars":
        return importlib.import_module(library).from_arrow(table)
    if library == "pandas":
        frame = table.to_pandas()
        return frame if index is None else frame.set_axis(index)
    return table
