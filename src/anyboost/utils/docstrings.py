"""Docstrings in NumPy's style, in which a parameter that many functions take is described once."""

import inspect
import re
from collections.abc import Callable
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., object])
_HEADING = "Parameters\n----------\n"


def completed_from(shared: str) -> Callable[[Function], Function]:
    """Return a decorator that gives a docstring the parameters and later sections that it lacks."""

    def complete(function: Function) -> Function:
        _, shared_entries, shared_ending = _parts(shared)
        summary, entries, ending = _parts(inspect.getdoc(function) or "")
        entries = shared_entries | entries
        listed = "\n".join(filter(None, map(entries.get, inspect.signature(function).parameters)))
        function.__doc__ = f"{summary}\n\n{_HEADING}{listed}\n\n{ending or shared_ending}".strip()
        return function

    return complete


def _parts(docstring: str) -> tuple[str, dict[str, str], str]:
    """Return the summary, each parameter's entry by name, and the sections after those."""
    opening, *later = re.split(r"\n\n(?!Parameters)(?=.+\n---)", docstring)
    summary, _, parameters = opening.partition(_HEADING)
    entries = re.finditer(r"^(\w+) : .*(\n .*)*", parameters, re.MULTILINE)
    return summary.strip(), {entry[1]: entry[0] for entry in entries}, "\n\n".join(later)
