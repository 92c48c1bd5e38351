"""Rows as an estimator takes them, and the reading of the columns that are not features."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from anyboost.cli.cells.categories import Levels
from anyboost.cli.cells.column import Cells, Reading
from anyboost.cli.cells.interpreter import Interpreter
from anyboost.cli.cells.text import MISSING, any_of, without
from anyboost.cli.messages import counted, listing


@dataclass(frozen=True)
class Rows:
    X: Any
    target: Any = None
    weight: Any = None
    offset: Any = None
    qid: Any = None
    groups: Any = None
    #: Columns carried through as they were written.
    kept: pa.Table | None = None

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def queries(self) -> int | None:
        return None if self.qid is None else len(set(self.qid))

    def missing(self) -> dict[str, int] | None:
        """How many values each feature lacks, if the features have names."""
        if not isinstance(self.X, pa.Table):
            return None
        return {name: self.X[name].null_count for name in self.X.column_names}

    def offset_argument(self) -> dict[str, Any]:
        return {} if self.offset is None else {"offset": self.offset}

    def fit_arguments(self) -> dict[str, Any]:
        optional = {
            "sample_weight": self.weight,
            "offset": self.offset,
            "qid": self.qid,
            "groups": self.groups,
        }
        given = {name: values for name, values in optional.items() if values is not None}
        return {"X": self.X, "y": self.target} | given

    @staticmethod
    def joined(batches: "list[Rows]") -> "Rows":
        def join(parts: list[Any]) -> Any:
            if parts[0] is None:
                return None
            if isinstance(parts[0], pa.Table):
                return pa.concat_tables(parts, promote_options="permissive")
            if scipy.sparse.issparse(parts[0]):
                return scipy.sparse.vstack(parts, "csr")
            return np.concatenate(parts)

        return Rows(*(join([getattr(rows, one.name) for rows in batches]) for one in fields(Rows)))


def read_role(
    role: str, cells: Cells, interpreter: Interpreter, expected: Reading, gaps: bool = False
) -> np.ndarray:
    """Read any role but the class. Every row needs a value, unless `gaps` are allowed."""
    if role in ("qid", "groups"):
        text = cells.text()
        require_all(cells, text.is_null(), role)
        return text.to_numpy(zero_copy_only=False)
    values = interpreter.values(cells, expected).cast(pa.float64(), safe=False)
    if not gaps:
        require_all(cells, values.is_null(nan_is_null=True), role)
    if any_of(infinite := pc.is_inf(values)):
        raise ValueError(f"{cells.place.first(values, infinite)} is infinite; a {role} cannot be")
    if role == "weight" and any_of(negative := pc.less(values, 0)):
        raise ValueError(f"{cells.place.first(values, negative)} is negative; a weight cannot be")
    return values.to_numpy(zero_copy_only=False)


def read_known_classes(
    cells: Cells, interpreter: Interpreter, expected: Reading, classes: np.ndarray
) -> np.ndarray:
    """Read labels as the model's own classes."""
    if classes.dtype.kind in "iufb":
        reading = Reading("boolean") if classes.dtype.kind == "b" else expected
        values, known = interpreter.values(cells, reading), pa.array(classes)
        if pa.types.is_floating(values.type):
            known = known.cast(values.type, safe=False)
    else:
        names = [str(label) for label in classes]
        text = without(cells.text(), MISSING - set(names))
        values, known = Levels(names).match(text)[0], pa.array(names, text.type)
    require_all(cells, values.is_null(nan_is_null=True), "target")
    positions = pc.index_in(values, known)
    if positions.null_count:
        raise ValueError(
            f"{cells.place.first(cells.text(), positions.is_null())} is not among the classes of "
            f"the training data ({listing(classes)})"
        )
    return classes[positions.to_numpy()]


def require_all(cells: Cells, absent: pa.Array, role: str) -> None:
    if not any_of(absent):
        return
    row = pc.index(absent, True).as_py()
    others = pc.sum(absent).as_py() - 1
    written = str(cells.raw[row].as_py() or "").strip()
    details = f" ({written!r})" if written else ""
    details += f", as in {counted(others, 'later row')}" if others else ""
    raise ValueError(
        f"{cells.place}, row {cells.place.rows_before + row + 1}: the {role} is missing{details}; "
        "fill in or remove such rows"
    )
