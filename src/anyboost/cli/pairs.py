"""A file of preferences: on each row, the position of a winning row and of a losing one."""

import numpy as np
import pyarrow as pa

from anyboost.cli.cells.column import Reading
from anyboost.cli.cells.interpreter import Interpreter
from anyboost.cli.files import open_source
from anyboost.cli.options import FileOptions
from anyboost.cli.rows import read_role

_NAMES = ("winner", "loser")


def read_pairs(path: str, options: FileOptions, row_count: int) -> dict[str, np.ndarray]:
    """The arguments of `fit`: the pairs, and their margins if the file has a column of them."""
    with open_source(
        path, FileOptions(encoding=options.encoding, decimal=options.decimal), _NAMES
    ) as source:
        headerless = len(source.names) == 2 and all(name.isdigit() for name in source.names)
        if headerless:
            first = pa.table([[name] for name in source.names], _NAMES)
            table = pa.concat_tables(
                [first, *(one.table.rename_columns(_NAMES) for one in source.read())]
            )
            positions = [0, 1]
        else:
            positions = [source.position(name, "--pairs") for name in _NAMES]
            positions += source.find("margin")[:1]
            table = source.whole().table
        interpreter = Interpreter(source, options)
        columns = [
            read_role("value", interpreter.cells(table, position), interpreter, Reading("number"))
            for position in positions
        ]
    pairs = np.column_stack(columns[:2])
    wrong = (pairs != np.round(pairs)) | (pairs < 0) | (pairs >= row_count)
    if wrong.any():
        raise ValueError(
            f"{source.label}, row {wrong.any(axis=1).argmax() + 1}: {pairs[wrong][0]:.15g} is not "
            f"the position of a row of the data; these run from 0 to {row_count - 1}"
        )
    if (same := pairs[:, 0] == pairs[:, 1]).any():
        raise ValueError(f"{source.label}, row {same.argmax() + 1}: a row cannot beat itself")
    return {"pairs": pairs.astype(np.int64)} | ({"margins": columns[2]} if columns[2:] else {})
