"""How a parameter is declared: its default, the values that it allows, and its description.

    max_bins: int = parameter(255, allowed.whole(2))
    '''The most histogram bins for a numeric column.'''

The signature, the checks before a fit, the class's docstring and the manual's reference all follow
from that one declaration.
"""

import ast
import dataclasses
import inspect
import itertools
import re
import textwrap
from typing import Any, NamedTuple, TypeVar, dataclass_transform

from anyboost.estimators.allowed import Allowed, one_of

Class = TypeVar("Class", bound=type[Any])


class Parameter(NamedTuple):
    default: Any
    allowed: Allowed
    doc: str = ""


def parameter(default: Any, allowed: Allowed) -> Any:
    """Declare a parameter in the body of an `estimator_class`. Its docstring follows it.

    A default of "auto" or None is allowed too, without being listed.
    """
    return Parameter(default, allowed if allowed.holds(default) else one_of(default) | allowed)


def like(other: type, name: str, *, default: Any) -> Any:
    """Declare a parameter as another class does, but for its default and any new docstring."""
    return declarations(other)[name]._replace(default=default)


def declarations(cls: type) -> dict[str, Parameter]:
    """Return a class's parameters by name, including those of its bases."""
    bodies = (vars(base).get("_declared", {}) for base in reversed(cls.__mro__))
    return {name: declared for body in bodies for name, declared in body.items()}


@dataclass_transform(kw_only_default=True, eq_default=False)
def estimator_class(cls: Class) -> Class:
    """Make a dataclass of the declared parameters, and describe them in its docstring.

    The docstring also gains the Attributes of the class's bases.
    """
    cls._declared, docs = {}, _attribute_docstrings(cls)
    for name, declared in vars(cls).copy().items():
        if isinstance(declared, Parameter):
            cls._declared[name] = declared._replace(doc=docs.get(name, declared.doc))
            setattr(cls, name, declared.default)
    dataclasses.dataclass(cls, kw_only=True, repr=False, eq=False)

    summary, sections = _sections(cls)
    entries = (_entry(name, declared) for name, declared in declarations(cls).items())
    sections = {"Parameters": "\n".join(entries), "Attributes": ""} | sections
    sections["Attributes"] = "\n".join(_attribute_entries(cls))
    parts = (f"{title}\n{'-' * len(title)}\n{text}" for title, text in sections.items())
    cls.__doc__ = "\n\n".join([summary, *parts])
    return cls


def _attribute_docstrings(cls: type) -> dict[str, str]:
    """Read the strings that follow a class's attributes, which Python itself discards."""
    definition: Any = ast.parse(inspect.getsource(cls)).body[0]
    return {
        ast.unparse(attribute.target): " ".join(ast.literal_eval(following.value).split())
        for attribute, following in itertools.pairwise(definition.body)
        if isinstance(attribute, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def _entry(name: str, declared: Parameter) -> str:
    heading = f"{name} : {declared.allowed.words}, default={declared.default!r}"
    heading = re.sub(r"'(\w+)'", r'"\1"', heading)
    lines = textwrap.wrap(declared.doc, 88, break_on_hyphens=False)
    return "\n    ".join([heading, *lines])


def _sections(cls: type) -> tuple[str, dict[str, str]]:
    """Split a NumPy-style docstring into its summary and its sections by title."""
    summary, *rest = re.split(r"\n\n(\w+)\n-+\n", inspect.cleandoc(cls.__doc__ or ""))
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))


def _attribute_entries(cls: type) -> list[str]:
    entries = {}
    for base in reversed(cls.__mro__):
        if "_declared" in vars(base):
            section = _sections(base)[1].get("Attributes", "")
            for entry in re.findall(r"^\w.*(?:\n .*)*", section, re.MULTILINE):
                entries[entry.partition(" ")[0]] = entry
    return list(entries.values())
