"""What a file cannot say about itself. The command's `--help` loads this, so it imports little."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_format: Sequence[str] | None = None
    missing: Sequence[str] | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        from anyboost.data.spelling.times import is_date_format

        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {self.decimal!r}")
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"--separator must be one character or 'tab', not {self.separator!r}")
        for pattern in self.date_format or ():
            if not is_date_format(pattern):
                problem = f"--date-format {pattern!r} is not a valid format"
                raise ValueError(f"{problem}; write it like %d/%m/%Y")
