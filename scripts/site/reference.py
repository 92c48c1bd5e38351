"""The API reference, as Markdown.

It is read from the imported objects, as `help` does, because the estimators put their docstrings
and methods together when they are imported.
"""

import html
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import typer

import anyboost
from anyboost.cli import _app

_NOT_PUBLIC = "They are not public."  # the comment above a class's methods for internal use


def reference_pages() -> dict[str, str]:
    """Return a page for each of the package's own names, each public module and the command."""
    pages = {
        f"anyboost.{name}": [*_describe(f"anyboost.{name}", getattr(anyboost, name), 1)]
        for name in anyboost.__all__
    }
    for path in _public_modules():
        module = pkgutil.resolve_name(path)
        if not hasattr(module, "__all__"):  # a private helper of the modules beside it
            continue
        pages[path] = [f"# {path}", *_docstring(module)]
        for name in module.__all__:
            pages[path] += _describe(name, getattr(module, name), 2)
    pages["command"] = [*_commands()]
    return {name: "\n\n".join(blocks) for name, blocks in pages.items()}


def _commands() -> Iterator[str]:
    """Describe each command with its arguments and flags, as `--help` does."""
    yield "# The command's flags"
    for name, command in typer.main.get_command(_app).commands.items():
        yield f"## anyboost {name}"
        yield _prose(command.help)
        for one in command.params:
            is_option = one.param_type_name == "option"
            usage = f"{', '.join(one.opts) * is_option} {one.metavar or ''}".strip()
            if not one.hidden:
                yield f"`{usage or one.name.upper()}`\n:   {_prose(one.help or '') or '&nbsp;'}"


def _public_modules() -> Iterator[str]:
    """Those that the package offers as attributes, or their own modules if they list no names."""
    for name in anyboost._MODULES:
        module = getattr(anyboost, name)
        if hasattr(module, "__all__"):
            yield module.__name__
        else:
            inside = pkgutil.iter_modules(module.__path__, f"{module.__name__}.")
            yield from (one.name for one in inside)


def _describe(name: str, thing: Any, level: int) -> Iterator[str]:
    yield f"{'#' * level} {name}"
    if callable(thing) and thing is not anyboost.Model:  # whose constructor is not public
        yield _signature(name, thing)
    yield from _docstring(thing)
    for member in _members(thing) if inspect.isclass(thing) else ():
        yield from _describe(member, getattr(thing, member), level + 1)


def _members(kind: type) -> list[str]:
    """Its public methods and properties, in the order of the source, without scikit-learn's."""
    public, hidden = {}, set()
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("anyboost."):
            hidden.update(
                re.findall(r"def (\w+)", inspect.getsource(base).partition(_NOT_PUBLIC)[2])
            )
            public |= {
                name: None
                for name, value in vars(base).items()
                if inspect.isroutine(value) or isinstance(value, property)
            }
    fields = getattr(kind, "__dataclass_fields__", {})
    return [
        name
        for name in public
        if name[0] != "_" and name not in {*hidden, *fields} and inspect.getdoc(getattr(kind, name))
    ]


def _signature(name: str, function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    plain = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    text = textwrap.fill(f"{name}{inspect.Signature(plain)}", 90, subsequent_indent="    ")
    return f"```python\n{text}\n```"


def _docstring(thing: Any) -> Iterator[str]:
    """A NumPy-style docstring."""
    summary, *sections = re.split(r"\n\n(\w[\w ]*)\n-+\n", inspect.getdoc(thing) or "")
    yield _prose(summary)
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        yield f"**{title}**"
        if title == "Examples":
            yield f"```pycon\n{text}\n```"
        elif title in ("Parameters", "Attributes", "Returns", "Raises"):
            for heading, body in re.findall(r"^(\S.*)((?:\n .*)*)", text, re.MULTILINE):
                name, _, kind = heading.partition(" : ")
                yield f"`{name}` {_prose(kind)}\n:   {_prose(' '.join(body.split())) or '&nbsp;'}"
        else:
            yield _prose(text)


def _prose(text: str) -> str:
    """With the manual's pages linked, and nothing outside backticks taken as markup."""
    parts = re.split(r"(`[^`]*`)", text)
    parts[::2] = [
        re.sub(r"([*\[])", r"\\\1", html.escape(part, quote=False)) for part in parts[::2]
    ]
    return re.sub(r"\bdocs/[\w/-]+\.md\b", r"[\g<0>](../\g<0>)", "".join(parts))
