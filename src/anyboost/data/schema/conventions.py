"""How the library that an imported model came from reads its input, where we would not."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from anyboost.data.schema.column import Column
from anyboost.data.sources.source import Source, is_sparse
from anyboost.data.spelling import Spelling
from anyboost.utils.checks import require


@dataclass(frozen=True)
class Conventions:
    """The defaults are anyboost's own."""

    underscored: bool = False  # each space in a column's name became an underscore
    sparse_fill: str | None = None  # "zero" or "missing": a sparse X is made dense, with this
    coded: tuple[int, ...] = ()  # the columns whose levels an array of numbers gives by their codes
    code_spelling: Spelling | None = None  # how those codes are read

    def spell(self, name: Any) -> str:
        return str(name).replace(" ", "_") if self.underscored else str(name)

    def adapt(
        self, source: Source, columns: tuple[Column, ...]
    ) -> tuple[Source, tuple[Column, ...]]:
        """The source, and the columns by which to encode it."""
        if self.sparse_fill and is_sparse(source.matrix):
            source = source.made_dense(np.nan if self.sparse_fill == "missing" else 0.0)
        if not self.coded or source.names is not None or source.matrix is None:
            return source, columns
        return source, tuple(
            replace(
                own, levels=tuple(map(str, range(len(own.levels)))), spelling=self.code_spelling
            )
            if place in self.coded
            else own
            for place, own in enumerate(columns)
        )

    def to_json(self) -> dict[str, Any]:
        fields = vars(self) | {"code_spelling": self.code_spelling and self.code_spelling.to_json()}
        return {name: value for name, value in fields.items() if value}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        fill, coded = fields.get("sparse_fill"), tuple(fields.get("coded", ()))
        require(fill in (None, "zero", "missing"), "conventions")
        spelling = (
            Spelling.from_json(fields["code_spelling"]) if "code_spelling" in fields else None
        )
        return cls(bool(fields.get("underscored")), fill, coded, spelling)


OUR_CONVENTIONS = Conventions()
